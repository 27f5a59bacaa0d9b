//! Pairing the starts of calls with their ends.
//!
//! A frame is known by its stack pointer and its return address, which a tail call keeps. A call that an
//! exception or `longjmp` has left is found out when its thread is next seen above it: it is counted, and
//! gets no time. One whose end may have been missed is left out. Times come from a clock that stands still in the thread's uprobes.

use crate::collectors::events::Event;
use crate::collectors::threads::ThreadKey;
use hotwait_capture::schema::{Calls, Measured};
use hotwait_capture::{StackId, ThreadId};
use hotwait_common::arch::CALL_BYTES;
use hotwait_common::event::{Call, Site};
use rustc_hash::FxHashMap;

/// The bits of a length, after its highest, that tell its rows apart.
const PRECISION_BITS: u32 = 5;
/// Deeper calls are only counted.
const MAX_OPEN: usize = 1 << 16;

/// What is known of a call's function and of its stack.
pub trait Callee {
    fn reenters(&self, timer: u32) -> bool;
    /// Whether the function may be among the stack's callers.
    fn may_be_in(&self, timer: u32, stack: StackId) -> bool;
}

struct OpenCall {
    timer: u32,
    event: Event,
    start: Call,
    /// The index of the outermost open call of the same function, if this is not it.
    inside: Option<usize>,
    inner_ns: u64,
    recursive_calls: u64,
}

#[derive(Default)]
struct CallStack {
    /// Outermost first.
    open: Vec<OpenCall>,
    serial: u64,
}

pub struct CallStacks {
    threads: FxHashMap<ThreadKey, CallStack>,
    rows: Rows,
}

struct Rows {
    has_cpu_time: bool,
    /// By thread, stack, timer and class of length.
    sums: FxHashMap<(ThreadId, StackId, u32, Option<u64>), Calls>,
}

impl CallStacks {
    pub fn new(has_cpu_time: bool) -> Self {
        Self {
            threads: FxHashMap::default(),
            rows: Rows { has_cpu_time, sums: FxHashMap::default() },
        }
    }

    pub fn add(&mut self, key: ThreadKey, event: Event, call: Call, callee: &impl Callee) {
        let (thread, rows) = (self.threads.entry(key).or_default(), &mut self.rows);
        // An end and the next start may both have been lost.
        if std::mem::replace(&mut thread.serial, call.serial) + 1 != call.serial {
            thread.open.clear();
        }
        if call.site.has_any(Site::FOLLOWS_CALL) {
            let stack_pointer = call.stack_pointer.wrapping_sub(CALL_BYTES as u64);
            thread.leave(event, Call { stack_pointer, ..call }, rows);
            // The instruction may also return, to wherever its own frame does.
            let returns_to =
                thread.open.last().filter(|it| it.start.stack_pointer == call.stack_pointer);
            if let Some(open) = returns_to.filter(|_| call.site.has_any(Site::ENDS_CALL)) {
                thread.leave(
                    event,
                    Call { return_address: open.start.return_address, ..call },
                    rows,
                );
            }
            return;
        }
        if let Some(timer) = call.site.timer() {
            thread.enter(timer, event, call, callee, rows);
        }
        if call.site.has_any(Site::ENDS_CALL) {
            thread.leave(event, call, rows);
        }
    }

    pub fn end_threads(&mut self, ended: impl Iterator<Item = ThreadKey>) {
        let ended = ended.filter_map(|key| self.threads.remove(&key));
        ended.for_each(|mut it| it.abandon_from(0, &mut self.rows));
    }

    pub fn end_all_threads(&mut self) {
        self.threads.drain().for_each(|(_, mut it)| it.abandon_from(0, &mut self.rows));
    }

    /// For processes that have lost their probes.
    pub fn drop_open_calls(&mut self, is_affected: impl Fn(u32) -> bool) {
        for thread in self.threads.values_mut() {
            thread.open.retain(|it| !is_affected(it.event.pid));
        }
    }

    pub fn flush(&mut self, into: &mut Measured) {
        into.calls.extend(self.rows.sums.drain().map(|(_, row)| row));
    }
}

impl CallStack {
    /// Drops the calls that can't be running if the thread is in this frame.
    fn unwind_to(&mut self, frame: &Call, rows: &mut Rows) {
        let is_gone = |it: &&OpenCall| {
            it.start.stack_pointer < frame.stack_pointer
                || it.start.stack_pointer == frame.stack_pointer
                    && it.start.return_address != frame.return_address
        };
        self.abandon_from(
            self.open.len() - self.open.iter().rev().take_while(is_gone).count(),
            rows,
        );
    }

    fn enter(
        &mut self,
        timer: u32,
        event: Event,
        start: Call,
        callee: &impl Callee,
        rows: &mut Rows,
    ) {
        self.unwind_to(&start, rows);
        let mut inside = None;
        if let Some(same) = self.open.iter().rposition(|it| it.timer == timer) {
            let is_same_frame = self.open[same].start.stack_pointer == start.stack_pointer;
            if is_same_frame && callee.reenters(timer) {
                return;
            }
            let outermost = self.open[same].inside.unwrap_or(same);
            if is_same_frame {
                inside = self.open[same].inside;
                self.abandon_from(same, rows);
            } else if callee.may_be_in(timer, event.stack) {
                inside = Some(outermost);
            } else {
                self.abandon_from(outermost, rows);
            }
        }
        inside.into_iter().for_each(|outermost| self.open[outermost].recursive_calls += 1);
        self.open.push(OpenCall { timer, event, start, inside, inner_ns: 0, recursive_calls: 0 });
        self.abandon_from(MAX_OPEN, rows);
    }

    fn leave(&mut self, event: Event, end: Call, rows: &mut Rows) {
        self.unwind_to(&end, rows);
        while let Some(open) = self.open.pop_if(|it| it.start.stack_pointer == end.stack_pointer) {
            let cost_ns = end.cost_ns.saturating_sub(open.start.cost_ns);
            let total_ns = event.time_ns.saturating_sub(open.event.time_ns).saturating_sub(cost_ns);
            if let Some(caller) = self.open.last_mut() {
                caller.inner_ns += if open.inside.is_some() { open.inner_ns } else { total_ns };
            }
            if open.inside.is_none() {
                let cpu_ns = end
                    .running_ns
                    .saturating_sub(open.start.running_ns)
                    .saturating_sub(cost_ns)
                    .min(total_ns);
                let has_cpu_time = rows.has_cpu_time;
                let row = rows.count(&open, Some(total_ns));
                (row.time_ns, row.longest_ns) =
                    (row.time_ns.max(event.time_ns), row.longest_ns.max(total_ns));
                row.total_ns += total_ns;
                row.own_ns += total_ns.saturating_sub(open.inner_ns);
                row.cost_ns += cost_ns;
                row.cpu_ns = has_cpu_time.then(|| row.cpu_ns.unwrap_or(0) + cpu_ns);
            }
        }
    }

    fn abandon_from(&mut self, first: usize, rows: &mut Rows) {
        let abandoned = self.open.drain(first.min(self.open.len())..);
        abandoned.filter(|it| it.inside.is_none()).for_each(|open| _ = rows.count(&open, None));
    }
}

impl Rows {
    fn count(&mut self, open: &OpenCall, length_ns: Option<u64>) -> &mut Calls {
        let class = length_ns.map(|ns| {
            let dropped_bits = ns.max(1).ilog2().saturating_sub(PRECISION_BITS);
            ns >> dropped_bits << dropped_bits
        });
        let (Event { thread, stack, time_ns, .. }, timer) = (open.event, open.timer);
        let new = Calls {
            thread: thread.0,
            stack: stack.0,
            time_ns,
            timer,
            is_unfinished: class.is_none(),
            ..Calls::default()
        };
        let row = self.sums.entry((thread, stack, timer, class)).or_insert(new);
        row.calls += 1;
        row.recursive_calls += open.recursive_calls;
        row
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Stack 1 is one that has the function among its callers.
    struct Plain;

    impl Callee for Plain {
        fn reenters(&self, _: u32) -> bool {
            false
        }

        fn may_be_in(&self, _: u32, stack: StackId) -> bool {
            stack == StackId(1)
        }
    }

    const START: Site = Site::of_timer(0);
    const END: Site = Site::ENDS_CALL;

    /// Each event is a time, a site, a stack pointer and a stack, and costs 1 ns. One with no site is lost.
    /// Gives the finished calls, the unfinished and the recursive ones, and the total and own time.
    fn timed(events: &[(u64, Site, u64, u32)]) -> [u64; 5] {
        let (mut stacks, mut out) = (CallStacks::new(false), Measured::default());
        for (serial, &(time_ns, site, stack_pointer, stack)) in
            (1..).zip(events).filter(|(_, it)| it.1 != Site::default())
        {
            let call = Call {
                site,
                stack_pointer,
                return_address: 7,
                running_ns: 0,
                cost_ns: serial,
                serial,
            };
            let event = Event { time_ns, stack: StackId(stack), ..Event::default() };
            stacks.add(ThreadKey::default(), event, call, &Plain);
        }
        stacks.end_all_threads();
        stacks.flush(&mut out);
        let sum = |field: fn(&Calls) -> u64| out.calls.iter().map(field).sum();
        [
            sum(|it| it.calls * u64::from(!it.is_unfinished)),
            sum(|it| it.calls * u64::from(it.is_unfinished)),
            sum(|it| it.recursive_calls),
            sum(|it| it.total_ns),
            sum(|it| it.own_ns),
        ]
    }

    #[test]
    fn recursion_counts_once_and_each_probe_is_taken_off() {
        assert_eq!(
            timed(&[(0, START, 90, 0), (10, START, 80, 1), (20, END, 80, 0), (100, END, 90, 0)]),
            [1, 0, 1, 97, 97]
        );
    }

    #[test]
    fn a_tail_call_ends_with_its_caller() {
        assert_eq!(
            timed(&[(0, START, 90, 0), (30, Site::of_timer(1), 90, 0), (102, END, 90, 0)]),
            [2, 0, 0, 171, 100]
        );
    }

    #[test]
    fn a_call_that_was_left_lends_its_start_to_no_other() {
        for (stack_pointer, stack) in [(90, 0), (99, 0), (80, 2)] {
            let events =
                [(0, START, 90, 0), (50, START, stack_pointer, stack), (61, END, stack_pointer, 0)];
            assert_eq!(timed(&events), [1, 1, 0, 10, 10]);
        }
        let lost = (0, Site::default(), 0, 0);
        assert_eq!(timed(&[(0, START, 90, 0), lost, lost, (500, END, 90, 0)]), [0; 5]);
    }
}
