//! Checking, joining and renumbering what is recorded beside the clock and the waits.

use crate::ids::{StackId, ThreadId};
use crate::schema::Measured;

/// A larger amount in one row is not believed, so that it can be counted in thousandths.
const MAX_AMOUNT: u64 = 1 << 52;

impl Measured {
    pub(super) fn append(&mut self, mut other: Self) {
        self.overflows.append(&mut other.overflows);
        self.segments.append(&mut other.segments);
        self.faults.append(&mut other.faults);
        self.allocations.append(&mut other.allocations);
        self.releases.append(&mut other.releases);
        self.collections.append(&mut other.collections);
        self.timers.append(&mut other.timers);
        self.calls.append(&mut other.calls);
        self.untimed.append(&mut other.untimed);
        self.gaps.append(&mut other.gaps);
    }

    /// Whether all that it refers to is in itself, or in what came before it.
    pub(super) fn is_consistent(
        &self,
        before: &Self,
        counters: usize,
        is_event: impl Fn(ThreadId, StackId, u64) -> bool,
    ) -> bool {
        let segments = before.segments.len() + self.segments.len();
        let allocations = before.allocations.len() + self.allocations.len();
        let timers = before.timers.len() + self.timers.len();
        self.overflows.iter().all(|it| {
            is_event(it.thread_id(), it.stack_id(), it.time_ns)
                && (it.counter as usize) < counters
                && it.count < MAX_AMOUNT
        }) && self.faults.iter().all(|it| {
            is_event(it.thread_id(), it.stack_id(), it.time_ns)
                && (it.segment as usize) < segments
                && it.pages <= u32::MAX.into()
        }) && self.allocations.iter().all(|it| is_event(it.thread_id(), it.stack_id(), it.time_ns))
            && self.releases.iter().all(|it| it.allocation < allocations as u64)
            && self
                .collections
                .iter()
                .all(|it| is_event(it.thread_id(), StackId::EMPTY, it.time_ns))
            && self.calls.iter().all(|it| {
                is_event(it.thread_id(), it.stack_id(), it.time_ns) && (it.timer as usize) < timers
            })
    }

    /// Makes it fit to follow another. `move_event` is given each thread, stack and time.
    pub(super) fn renumber(
        &mut self,
        before: &Self,
        move_event: impl Fn(&mut u32, &mut u32, &mut u64),
    ) {
        self.overflows
            .iter_mut()
            .for_each(|it| move_event(&mut it.thread, &mut it.stack, &mut it.time_ns));
        self.allocations
            .iter_mut()
            .for_each(|it| move_event(&mut it.thread, &mut it.stack, &mut it.time_ns));
        self.collections
            .iter_mut()
            .for_each(|it| move_event(&mut it.thread, &mut 0, &mut it.time_ns));
        for it in &mut self.faults {
            move_event(&mut it.thread, &mut it.stack, &mut it.time_ns);
            it.segment += before.segments.len() as u32;
        }
        for it in &mut self.releases {
            move_event(&mut 0, &mut 0, &mut it.time_ns);
            it.allocation += before.allocations.len() as u64;
        }
        for it in &mut self.gaps {
            move_event(&mut 0, &mut 0, &mut it.start_ns);
            move_event(&mut 0, &mut 0, &mut it.end_ns);
        }
        for it in &mut self.calls {
            move_event(&mut it.thread, &mut it.stack, &mut it.time_ns);
            it.timer += before.timers.len() as u32;
        }
    }
}
