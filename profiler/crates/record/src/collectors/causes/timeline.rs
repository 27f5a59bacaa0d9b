//! What each thread did, for as long as a wait that has not ended may need it. Times are the capture's.

use super::instants::WholeInstants;
use crate::capture::InUse;
use hotwait_capture::schema::Wait;
use hotwait_capture::{StackId, ThreadId};
use hotwait_common::futex::Awaited;
use hotwait_common::handover::{Handover, Turn, Wakeup, wakeup_kind};
use hotwait_common::message::ThreadInfo;
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::rc::Rc;

const MOST_RESUMED: usize = 64;
const RESUMED_WITHIN_NS: u64 = 1_000_000;

/// One wait, with a stack or without.
#[derive(Clone, Default)]
pub struct Span {
    pub times: Range<u64>,
    pub site: u32,
    pub is_runnable: bool,
    pub is_poll: bool,
    pub place: u32,
    pub wakeup: Wakeup,
    pub futex: u64,
    /// Its waker's, and those that led to that; none if it began before this wait did.
    pub turns: Option<Rc<[Turn]>>,
    /// `None` if it was thinned.
    pub wait: Option<Rc<Wait>>,
}

impl Span {
    /// `time` leads from the probes' clock to the capture's.
    pub fn blocked(times: Range<u64>, handover: &Handover, time: impl Fn(u64) -> u64) -> Self {
        let Handover { wakeup, place, futex, turns, .. } = *handover;
        let turn = |it: &Turn| Turn {
            began_ns: time(it.began_ns),
            looping_since_ns: time(it.looping_since_ns),
            ..*it
        };
        let turns = (time(turns[0].began_ns) > times.start)
            .then(|| turns.iter().take_while(|it| it.began_ns != 0).map(turn).collect());
        let is_poll = handover.is_poll != 0;
        Self { times, is_poll, place, wakeup, futex, turns, ..Self::default() }
    }

    /// As the probes count instants.
    pub fn covers(&self, time_ns: u64) -> bool {
        self.times.start < time_ns && time_ns <= self.times.end
    }

    pub fn mark(&self, in_use: &mut InUse) {
        self.wait.iter().for_each(|wait| in_use.add_wait(**wait));
    }

    pub fn is_open(&self) -> bool {
        self.times.end == u64::MAX
    }
}

#[derive(Clone, Copy)]
pub struct Sample {
    pub time_ns: u64,
    pub thread: ThreadId,
    pub stack: StackId,
}

#[derive(Default)]
pub struct Timeline {
    /// Under its latest names.
    pub info: Option<ThreadInfo>,
    pub born_ns: u64,
    /// The time of its last snapshot, or of its birth.
    pub seen_ns: u64,
    pub ended_ns: Option<u64>,
    pub creator_tid: u32,
    pub parent_pid: u32,
    /// Its PID namespace, and its tid there.
    pub inner_id: (u32, u32),
    /// What its futex named at the last sweep.
    pub awaited: Awaited,
    /// The wait that has not ended, and the thread that it is known to be for.
    pub open: Option<Span>,
    pub owner_tid: Option<u32>,
    spans: Vec<Span>,
    samples: Vec<Sample>,
}

impl Timeline {
    /// Those with stacks come a little late.
    pub fn add_span(&mut self, span: Span) {
        if self.open.as_ref().is_some_and(|open| open.times.start <= span.times.start) {
            (self.open, self.owner_tid) = (None, None);
        }
        let later = self.spans.iter().rev().take_while(|it| it.times.start >= span.times.start);
        let at = self.spans.len() - later.count();
        if !span.is_open() {
            self.spans.insert(at, span);
        } else if at == self.spans.len() {
            self.open = Some(span);
        }
    }

    pub fn replace_span(&mut self, span: &Span) {
        let at = self.spans.partition_point(|it| it.times.start < span.times.start);
        let mut alike =
            self.spans[at..].iter_mut().take_while(|it| it.times.start == span.times.start);
        if let Some(kept) = alike.find(|it| it.times == span.times) {
            kept.clone_from(span);
        }
    }

    pub fn add_sample(&mut self, sample: Sample) {
        let later = self.samples.iter().rev().take_while(|it| it.time_ns > sample.time_ns);
        self.samples.insert(self.samples.len() - later.count(), sample);
    }

    /// Those that began before the time, the last first.
    pub fn spans_before(&self, time_ns: u64) -> impl Iterator<Item = &Span> {
        let begun = self.spans.partition_point(|it| it.times.start < time_ns);
        let open = self.open.iter().filter(move |it| it.times.start < time_ns);
        open.chain(self.spans[..begun].iter().rev())
    }

    /// A wait that a timeout or a signal interrupts goes on if its thread is at once back in the same place.
    /// Gives the last of such a row that has ended by `until_ns`.
    pub fn resumed<'a>(&'a self, mut span: &'a Span, until_ns: u64) -> &'a Span {
        let later =
            &self.spans[self.spans.partition_point(|it| it.times.start <= span.times.start)..];
        let mut since_ns = span.times.end;
        for next in later.iter().take(MOST_RESUMED).take_while(|it| it.times.end <= until_ns) {
            let is_interrupted = !span.is_runnable && span.wakeup.kind == wakeup_kind::INTERRUPT;
            if !is_interrupted || next.times.start > since_ns.saturating_add(RESUMED_WITHIN_NS) {
                break;
            }
            match next.is_runnable {
                false if next.place != span.place => break,
                false => span = next,
                true => {}
            }
            since_ns = next.times.end;
        }
        span
    }

    /// At a whole instant, `None` means that it was running.
    pub fn span_at(&self, time_ns: u64) -> Option<&Span> {
        self.spans_before(time_ns).next().filter(|it| it.covers(time_ns))
    }

    pub fn samples_in(&self, times: &Range<u64>) -> &[Sample] {
        let [start, end] =
            [times.start, times.end].map(|ns| self.samples.partition_point(|it| it.time_ns < ns));
        self.samples.get(start..end).unwrap_or_default()
    }

    pub fn nearest_sample(&self, time_ns: u64, within: &Range<u64>) -> Option<Sample> {
        let samples = self.samples_in(within);
        let next = samples.partition_point(|it| it.time_ns < time_ns);
        let around = samples[next.saturating_sub(1)..].iter().take(2);
        around.min_by_key(|it| it.time_ns.abs_diff(time_ns)).copied()
    }

    pub fn mark(&self, in_use: &mut InUse) {
        self.spans.iter().chain(&self.open).for_each(|it| it.mark(in_use));
        in_use.stacks.extend(self.samples.iter().map(|it| it.stack));
        in_use.threads.extend(self.samples.iter().map(|it| it.thread));
    }

    fn thin(&mut self, instants: &WholeInstants) {
        self.spans.retain(|it| instants.any_in(&it.times));
        self.samples.dedup_by(|next, kept| {
            let [instant_ns, kept_ns] = [next.time_ns, kept.time_ns].map(|ns| instants.nearest(ns));
            if instant_ns == kept_ns
                && next.time_ns.abs_diff(instant_ns) < kept.time_ns.abs_diff(instant_ns)
            {
                *kept = *next;
            }
            instant_ns == kept_ns
        });
        self.spans.shrink_to(2 * self.spans.len());
        self.samples.shrink_to(2 * self.samples.len());
    }
}

/// A wait on a futex that a thread has ended.
struct Release {
    times: Range<u64>,
    tid: u32,
}

#[derive(Default)]
pub struct Timelines {
    pub threads: FxHashMap<u32, Timeline>,
    /// By pid and address, in the order of their ends.
    releases: FxHashMap<(u32, u64), Vec<Release>>,
}

impl Timelines {
    pub fn of(&mut self, tid: u32) -> &mut Timeline {
        self.threads.entry(tid).or_default()
    }

    /// Notes its names. A tid's earlier user is forgotten.
    pub fn named(&mut self, info: &ThreadInfo, born_ns: u64) -> Option<&mut Timeline> {
        let timeline = self.of(info.tid);
        match timeline.info.map(|it| it.began_ns.cmp(&info.began_ns)) {
            Some(std::cmp::Ordering::Greater) => return None,
            Some(std::cmp::Ordering::Less) => *timeline = Timeline::default(),
            _ => {}
        }
        (timeline.info, timeline.born_ns) = (Some(*info), born_ns);
        timeline.seen_ns = timeline.seen_ns.max(born_ns);
        Some(timeline)
    }

    pub fn info(&self, tid: u32) -> Option<&ThreadInfo> {
        self.threads.get(&tid)?.info.as_ref()
    }

    pub fn add_release(&mut self, waiter_tid: u32, span: &Span) {
        let Some(pid) = self.info(waiter_tid).map(|it| it.pid) else { return };
        let releases = self.releases.entry((pid, span.futex)).or_default();
        let later = releases.iter().rev().take_while(|it| it.times.end > span.times.end).count();
        let release = Release { times: span.times.clone(), tid: span.wakeup.tid };
        releases.insert(releases.len() - later, release);
    }

    /// The thread that held a lock at some time is the next to release it. Also gives the times of the
    /// release before, and of its own.
    pub fn holder(&self, waiter_tid: u32, futex: u64, time_ns: u64) -> Option<(u32, Range<u64>)> {
        let releases = self.releases.get(&(self.info(waiter_tid)?.pid, futex))?;
        let (before, after) =
            releases.split_at(releases.partition_point(|it| it.times.end < time_ns));
        let since_ns = before.last().map_or(0, |it| it.times.end);
        after.first().map(|it| (it.tid, since_ns..it.times.end))
    }

    /// Keeps what the whole instants need, and the threads that ended after `recent_ns`. Returns how much
    /// is left.
    pub fn thin(&mut self, instants: &WholeInstants, recent_ns: u64) -> usize {
        self.threads.retain(|_, it| {
            it.thin(instants);
            let is_needed = |end_ns| end_ns > recent_ns || instants.any_in(&(it.born_ns..end_ns));
            it.ended_ns.map_or(it.info.is_some() || !it.spans.is_empty(), is_needed)
        });
        self.releases.retain(|_, releases| {
            releases.retain(|it| instants.any_in(&it.times));
            !releases.is_empty()
        });
        self.threads.values().map(|it| it.spans.len() + it.samples.len()).sum()
    }
}
