//! Following a task's wait for a socket into its peer.
//!
//! No thread sleeps on that socket, but the runtime's poller is woken by the answer. That wake-up names the thread
//! that has answered, which is then followed at each instant at which the task was seen to wait.

use super::chain::{Follower, ending, link};
use super::groups::Groups;
use super::instants::WholeInstants;
use super::timeline::Span;
use crate::capture::InUse;
use crate::collectors::SECOND_NS;
use crate::collectors::collector::TaskMoment;
use crate::tasks::{Next, SocketKey};
use hotwait_capture::schema::{CauseGroup, Causes, Link, LinkState, MAX_LINKS, Wait};
use rustc_hash::FxHashMap;

/// A moment waits this long for its answer, unless there are too many.
const LONGEST_REQUEST_NS: u64 = 30 * SECOND_NS;
const MAX_MOMENTS: usize = 1 << 14;
/// Moments come this much later than answers may.
const ANSWERS_KEPT_NS: u64 = 2 * SECOND_NS;
const MAX_ANSWERS: usize = 1 << 15;
/// The sampler reads a task this long after the instant, at most, if it is on time.
const LATENESS_NS: u64 = 300_000;

#[derive(Default)]
pub struct TaskCauses {
    moments: Vec<TaskMoment>,
    /// The poller's waits, each with its tid, in order.
    answers: FxHashMap<SocketKey, Vec<(u32, Span)>>,
    /// Those that have tasks, and when that was last seen.
    pids: FxHashMap<u32, u64>,
}

impl TaskCauses {
    pub fn add_moment(&mut self, moment: &TaskMoment) {
        self.moments.push(moment.clone());
    }

    pub fn note_process(&mut self, pid: u32, time_ns: u64) {
        self.pids.insert(pid, time_ns);
    }

    pub fn add_answer(&mut self, request: SocketKey, tid: u32, span: &Span) {
        if self.answers.len() < MAX_ANSWERS {
            self.answers.entry(request).or_default().push((tid, span.clone()));
        }
    }

    pub fn mark(&self, in_use: &mut InUse) {
        self.answers.values().flatten().for_each(|it| it.1.mark(in_use));
        for moment in &self.moments {
            moment
                .links
                .iter()
                .map(|it| it.wait)
                .chain([moment.wait])
                .for_each(|it| in_use.add_wait(it));
        }
    }

    /// With `is_last`, no more answers will come.
    pub fn follow(
        &mut self,
        follower: &mut Follower,
        instants: &WholeInstants,
        now_ns: u64,
        is_last: bool,
    ) -> Option<Causes> {
        let (mut groups, moments) = (Groups::default(), std::mem::take(&mut self.moments));
        let excess = moments.len().saturating_sub(MAX_MOMENTS);
        for (nth, moment) in moments.into_iter().enumerate() {
            let rest = match moment.next {
                Next::Nothing => Some(Vec::new()),
                Next::Unseen => Some(vec![ending(LinkState::Unseen)]),
                Next::Answer(request, since_ns) => match self.answer_to(request, moment.time_ns) {
                    Some(answer) => {
                        self.behind(answer, since_ns..moment.time_ns, follower, instants)
                    }
                    None if is_last
                        || nth < excess
                        || now_ns > moment.time_ns + LONGEST_REQUEST_NS =>
                    {
                        Some(Vec::new())
                    }
                    None => {
                        self.moments.push(moment);
                        continue;
                    }
                },
            };
            let mut chain = [moment.links, rest.clone().unwrap_or_default()].concat();
            chain.truncate(MAX_LINKS + 1);
            let (Wait { thread, site, stack, .. }, times) =
                (moment.wait, moment.time_ns..moment.time_ns + 1);
            if rest.is_some() && !chain.is_empty() {
                groups.add_to_sum((thread, site, stack), &times, &chain, moment.weight_ns);
            }
        }
        self.answers.retain(|_, all| {
            all.retain(|it| now_ns < it.1.times.end + ANSWERS_KEPT_NS);
            !all.is_empty()
        });
        self.pids.retain(|_, seen_ns| now_ns < *seen_ns + LONGEST_REQUEST_NS);
        let Causes { links, groups } = groups.into_causes()?;
        Some(Causes {
            links,
            groups: groups.into_iter().map(|it| CauseGroup { is_of_tasks: true, ..it }).collect(),
        })
    }

    fn answer_to(&self, request: SocketKey, time_ns: u64) -> Option<&(u32, Span)> {
        self.answers.get(&request)?.iter().find(|it| it.1.times.end + LATENESS_NS >= time_ns)
    }

    /// The task was seen to wait for all of `seen`. `None` if no instant then is whole.
    fn behind(
        &self,
        (tid, answer): &(u32, Span),
        seen: std::ops::Range<u64>,
        follower: &mut Follower,
        instants: &WholeInstants,
    ) -> Option<Vec<Link>> {
        if answer.wakeup.tid == 0 {
            // The poller's own wait names a process that is not recorded.
            let wait =
                answer.wait.as_deref().filter(|it| it.waker.is_some_and(|it| it.thread.is_some()));
            return Some(Vec::from_iter(wait.map(|it| link(LinkState::Waiting, *it))));
        }
        let start_ns = seen.start.saturating_sub(LATENESS_NS);
        let time_ns = Some(instants.nearest(seen.end))
            .filter(|it| (start_ns..=answer.times.end).contains(it))?;
        let span =
            Span { times: start_ns.min(answer.times.start)..answer.times.end, ..answer.clone() };
        let (mut links, mut follower) = (Vec::new(), follower.reborrow());
        follower.follow(*tid, &span, time_ns, &mut links);
        // A thread of a runtime with tasks was idle then, or busy with another of them.
        let has_tasks = follower
            .timelines
            .info(answer.wakeup.tid)
            .is_some_and(|it| self.pids.contains_key(&it.pid));
        let is_parked = links
            .first()
            .is_some_and(|it| it.state() == LinkState::Waiting && !it.wait.is_runnable);
        Some(if has_tasks && is_parked { vec![ending(LinkState::Unseen)] } else { links })
    }
}
