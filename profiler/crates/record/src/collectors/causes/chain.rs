//! Following one moment of a wait: its cause is what its waker was doing at that moment, and so on.
//!
//! Three things make the waker another than the thread that called the scheduler. Behind a futex it is
//! the next thread to release it, and not a waiter that passes it on. Behind an event loop it is the one
//! that began the turn in which the loop answered. And before a thread's birth it is its creator.

use super::lenders::{Lenders, Likeness, Traits};
use super::timeline::{Span, Timeline, Timelines};
use crate::capture::CaptureBuilder;
use hotwait_capture::StackId;
use hotwait_capture::schema::{Futex, Link, LinkState, MAX_LINKS, Wait, Waker, WakerKind};
use hotwait_common::handover::{TURNS, Turn, Wakeup, wakeup_kind};
use hotwait_common::message::ThreadInfo;
use std::ops::Range;

/// Threads that only pass a lock on leave no link, so there may be more of these.
const MAX_HOPS: usize = 256;

pub struct Follower<'a> {
    pub timelines: &'a Timelines,
    pub lenders: &'a Lenders,
    pub capture: &'a mut CaptureBuilder,
    /// Under a fixed threshold a thread that is in no known wait may be in a short one. It is taken to
    /// be running only with a sample within this time.
    pub proof_of_running_ns: Option<u64>,
    /// An agent forgets the threads that ended before this time, so their links name only their program.
    pub remembered_from_ns: u64,
}

/// The step from a wait to the thread that it is for.
#[derive(Clone)]
struct Hop<'a> {
    tid: u32,
    /// For all of this time, the chain leads to that thread.
    times: Range<u64>,
    /// `None` where the probes could carry no more of them.
    turns: Option<&'a [Turn]>,
    turns_taken: usize,
    /// The wait has not ended.
    is_open: bool,
    likenesses: [Option<Likeness>; 3],
}

/// A thread's state, and where it leads.
enum Step<'a> {
    Last(Link),
    Next(Wait, Result<Hop<'a>, LinkState>),
}

impl<'a> Follower<'a> {
    /// For a span that lives less long than the timelines.
    pub fn reborrow(&mut self) -> Follower<'_> {
        Follower { capture: &mut *self.capture, ..*self }
    }

    /// From the waker on. Empty if the wait was not for a thread that is recorded.
    pub fn follow(&mut self, tid: u32, span: &'a Span, time_ns: u64, links: &mut Vec<Link>) {
        links.clear();
        let stack = span.wait.as_ref().map(|it| it.stack);
        let Some(mut hop) = self.hop_from(tid, span, stack, time_ns) else { return };
        // Each with the count of links before its own.
        let (mut visited, mut is_all_open) = (Vec::<(u32, usize)>::new(), true);
        let last = 'chain: {
            for _ in 0..MAX_HOPS {
                let Some(timeline) = self.alive_at(&mut hop, time_ns) else {
                    break 'chain ending(LinkState::Unseen);
                };
                is_all_open &= hop.is_open;
                let earlier = visited.iter().position(|it| it.0 == hop.tid);
                let closes_cycle = is_all_open && (earlier.is_some() || hop.tid == tid);
                if let Some(wait) = timeline
                    .open
                    .as_ref()
                    .and_then(|it| it.wait.as_deref())
                    .filter(|_| closes_cycle)
                {
                    break 'chain link(LinkState::Deadlock, *wait);
                }
                // It had not yet asked the threads in between.
                if let Some(at) = earlier {
                    links.truncate(visited[at].1);
                    visited.truncate(at);
                }
                visited.push((hop.tid, links.len()));
                let (wait, next) = match self.step(timeline, &hop, time_ns) {
                    Step::Last(link) => break 'chain link,
                    Step::Next(wait, next) => (wait, next),
                };
                let before = links.last().map_or(stack, |it| Some(it.wait.stack));
                if wait.is_open || before != Some(wait.stack) || next.is_err() {
                    let wait = Wait { socket: None, ..wait };
                    links.push(Link { state: LinkState::Waiting.into(), wait });
                }
                match next {
                    Err(state) => break 'chain ending(state),
                    Ok(_) if links.len() == MAX_LINKS => break,
                    Ok(next) => {
                        let start_ns = next.times.start.max(hop.times.start);
                        hop = Hop { times: start_ns..next.times.end.min(hop.times.end), ..next };
                    }
                }
            }
            ending(LinkState::TooDeep)
        };
        links.push(last);
    }

    pub fn wakeup(&self, place: u32, wakeup: Wakeup) -> Wakeup {
        self.lenders.settle(place, wakeup, |tid| Some(self.timelines.info(tid)?.process_name))
    }

    fn hop_from(
        &self,
        tid: u32,
        span: &'a Span,
        stack: Option<u32>,
        time_ns: u64,
    ) -> Option<Hop<'a>> {
        let waker_tid = if span.is_open() {
            self.timelines.threads.get(&tid)?.owner_tid?
        } else {
            Some(self.wakeup(span.place, span.wakeup).tid).filter(|it| *it != 0 && *it != tid)?
        };
        let is_mixed = self.lenders.only_stack(span.site).is_none();
        let hop = Hop {
            tid: waker_tid,
            times: span.times.clone(),
            turns: Some(span.turns.as_deref().unwrap_or_default()),
            turns_taken: 0,
            is_open: span.is_open(),
            likenesses: [
                stack.filter(|_| is_mixed).map(Likeness::Stack),
                (span.site != 0).then_some(Likeness::Site(span.site)),
                Some(Likeness::Place(span.place)),
            ],
        };
        Some(match self.timelines.holder(tid, span.futex, time_ns) {
            Some((holder_tid, held)) if held.end < hop.times.end && holder_tid != tid => {
                let times = held.start.max(hop.times.start)..held.end;
                Hop { tid: holder_tid, times, turns: Some(&[]), is_open: false, ..hop }
            }
            Some((_, held)) if held.end == hop.times.end => {
                Hop { times: held.start.max(hop.times.start)..held.end, ..hop }
            }
            _ => hop,
        })
    }

    /// Moves on to the creator of a thread that was not born yet.
    fn alive_at(&self, hop: &mut Hop, time_ns: u64) -> Option<&'a Timeline> {
        loop {
            let timeline = self.timelines.threads.get(&hop.tid).filter(|it| it.info.is_some())?;
            if timeline.born_ns < time_ns {
                return Some(timeline);
            }
            // Its tid has gone to another thread since.
            if timeline.born_ns >= hop.times.end {
                return None;
            }
            (hop.tid, hop.times.end) = (timeline.creator_tid, timeline.born_ns);
            (hop.turns, hop.is_open) = (None, false);
        }
    }

    fn step(&mut self, timeline: &'a Timeline, hop: &Hop<'a>, time_ns: u64) -> Step<'a> {
        let span = timeline.span_at(time_ns);
        let turn = hop.turns.and_then(<[Turn]>::first);
        if let Some(turn) =
            turn.filter(|it| it.looping_since_ns < time_ns && time_ns <= it.began_ns)
        {
            let is_that_wait = span.is_some_and(|it| it.times.end == turn.began_ns);
            if !is_that_wait || turn.is_busy != 0 {
                return self.step_over_turn(timeline, hop, turn, time_ns);
            }
        }
        let polled = hop.turns.is_none().then(|| last_poll(timeline, time_ns, hop.times.end));
        match polled.flatten().or(span.map(|it| timeline.resumed(it, hop.times.end))) {
            Some(span) => self.step_over_wait(timeline, hop.tid, span, time_ns),
            None => Step::Last(self.running(timeline, hop, time_ns)),
        }
    }

    fn step_over_wait(
        &mut self,
        timeline: &'a Timeline,
        tid: u32,
        span: &'a Span,
        time_ns: u64,
    ) -> Step<'a> {
        let Some(wait) = self.wait_of(timeline, tid, span, time_ns) else {
            return Step::Last(ending(LinkState::Unseen));
        };
        let link = link(LinkState::Waiting, wait);
        match self.hop_from(tid, span, Some(wait.stack), time_ns) {
            Some(hop) if span.covers(time_ns) => Step::Next(link.wait, Ok(hop)),
            Some(hop) => Step::Next(link.wait, Ok(Hop { times: 0..hop.times.end, ..hop })),
            None => Step::Last(link),
        }
    }

    fn step_over_turn(
        &mut self,
        timeline: &'a Timeline,
        hop: &Hop<'a>,
        turn: &Turn,
        time_ns: u64,
    ) -> Step<'a> {
        let (place, wakeup) = (Likeness::Place(turn.place), self.wakeup(turn.place, turn.wakeup));
        let own = timeline.span_at(turn.began_ns).and_then(|it| it.wait.as_deref());
        let own = own.map(|it| Wait { thread: self.own_thread(timeline, it.thread), ..*it });
        let Some(wait) = own.or_else(|| self.borrow(timeline, place, hop.tid, wakeup, time_ns))
        else {
            return Step::Last(ending(LinkState::Unseen));
        };
        let link = link(LinkState::Waiting, wait);
        if turn.is_busy != 0 {
            return Step::Next(link.wait, Err(LinkState::BusyLoop));
        }
        if wakeup.tid == 0 || wakeup.tid == hop.tid {
            return Step::Last(link);
        }
        let turns_taken = hop.turns_taken + 1;
        let next = Hop {
            tid: wakeup.tid,
            times: 0..turn.began_ns,
            turns: hop.turns.and_then(|it| it.get(1..)).filter(|_| turns_taken < TURNS),
            turns_taken,
            is_open: false,
            likenesses: [None, None, Some(place)],
        };
        Step::Next(link.wait, Ok(next))
    }

    fn wait_of(
        &mut self,
        timeline: &Timeline,
        tid: u32,
        span: &Span,
        time_ns: u64,
    ) -> Option<Wait> {
        if let Some(wait) = &span.wait {
            return Some(Wait { thread: self.own_thread(timeline, wait.thread), ..**wait });
        }
        // A thread that has just been woken is still where it slept.
        let slept =
            timeline.span_at(span.times.start).filter(|it| span.is_runnable && !it.is_runnable);
        if let Some(wait) = slept.and_then(|it| self.wait_of(timeline, tid, it, it.times.end)) {
            return Some(Wait {
                thread: wait.thread,
                stack: wait.stack,
                is_runnable: true,
                ..Wait::default()
            });
        }
        self.borrow(
            timeline,
            Likeness::Site(span.site),
            tid,
            self.wakeup(span.place, span.wakeup),
            time_ns,
        )
    }

    fn borrow(
        &mut self,
        timeline: &Timeline,
        likeness: Likeness,
        tid: u32,
        wakeup: Wakeup,
        time_ns: u64,
    ) -> Option<Wait> {
        let wanted = traits(self.timelines, tid, wakeup, time_ns);
        let (found, wait) = self.lenders.wait(likeness, wanted)?;
        let interrupt = Waker { kind: WakerKind::Interrupt.into(), thread: None, stack: 0 };
        let waker = match found.ends_like(&wanted) {
            true => wait.waker,
            false => (wakeup.kind == wakeup_kind::INTERRUPT).then_some(interrupt),
        };
        Some(Wait { thread: self.thread(timeline), waker, ..**wait })
    }

    fn running(&mut self, timeline: &Timeline, hop: &Hop, time_ns: u64) -> Link {
        if let Some(near_ns) = self.proof_of_running_ns
            && timeline.samples_in(&(time_ns.saturating_sub(near_ns)..time_ns + near_ns)).is_empty()
        {
            return ending(LinkState::ShortWaits);
        }
        let (thread, stack) = match timeline.nearest_sample(time_ns, &hop.times) {
            Some(own) => (self.own_thread(timeline, own.thread.0), own.stack.0),
            None => {
                let program = timeline.info.map(|it| it.process_name).unwrap_or_default();
                let stack = hop
                    .likenesses
                    .iter()
                    .flatten()
                    .find_map(|it| self.lenders.sample(*it, program));
                (self.thread(timeline), stack.unwrap_or(StackId::EMPTY).0)
            }
        };
        link(LinkState::Running, Wait { thread, stack, ..Wait::default() })
    }

    fn thread(&mut self, timeline: &Timeline) -> u32 {
        let info = timeline.info.map(|it| match self.is_forgotten(timeline) {
            true => ThreadInfo { pid: 0, tid: 0, began_ns: 1, thread_name: it.process_name, ..it },
            false => it,
        });
        info.map_or(0, |info| self.capture.thread(&info).0)
    }

    /// `own` has the names that the thread had then.
    fn own_thread(&mut self, timeline: &Timeline, own: u32) -> u32 {
        if self.is_forgotten(timeline) { self.thread(timeline) } else { own }
    }

    fn is_forgotten(&self, timeline: &Timeline) -> bool {
        timeline.ended_ns.is_some_and(|it| it < self.remembered_from_ns)
    }
}

/// Keeps only what a report needs, so that many links are equal.
pub fn link(state: LinkState, wait: Wait) -> Link {
    let variable = wait.futex.and_then(|it| it.variable);
    let wait = Wait {
        futex: variable.map(|_| Futex { variable, ..Futex::default() }),
        start_ns: 0,
        length_ns: 0,
        sampled_weight_ns: 0,
        site: 0,
        holder: None,
        ..wait
    };
    Link { state: state.into(), wait }
}

pub fn traits(timelines: &Timelines, tid: u32, wakeup: Wakeup, time_ns: u64) -> Traits {
    let next = timelines.threads.get(&wakeup.tid).and_then(|it| it.span_at(time_ns));
    Traits { tid, wakeup, next_place: next.map_or(0, |it| it.place) }
}

/// Where the turn in which a loop answered is not known: the last of its recorded polls, if it has gone
/// round since that time.
fn last_poll(timeline: &Timeline, time_ns: u64, answered_ns: u64) -> Option<&Span> {
    let last_sleep = |ns| timeline.spans_before(ns).find(|it| !it.is_runnable);
    let (last, then) = (last_sleep(answered_ns)?, last_sleep(time_ns)?);
    (last.is_poll && last.place == then.place && last.times.start >= time_ns && !last.is_open())
        .then_some(last)
}

pub fn ending(state: LinkState) -> Link {
    link(state, Wait::default())
}
