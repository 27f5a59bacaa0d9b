//! The ids in the schema's rows, with their types.

use crate::ids::{LocationId, StackId, ThreadId};
use crate::schema::*;
use std::ops::Range;

macro_rules! id_accessor {
    ($method:ident: $field:ident as $id:ident in $($row:ident),*) => {$(
        impl $row {
            pub fn $method(&self) -> $id {
                $id(self.$field)
            }
        }
    )*};
}

id_accessor!(thread_id: thread as ThreadId in Wait, CauseGroup, PollGap, Run, Totals, Command, UnreadTasks, Overflow, Fault, Allocation, Collection, Calls);
id_accessor!(stack_id: stack as StackId in Wait, CauseGroup, Waker, Run, Overflow, Fault, Allocation, Calls);
id_accessor!(location_id: location as LocationId in Symbol);

impl Wait {
    /// Empty where there is no waker.
    pub fn waker_stack(&self) -> StackId {
        self.waker.map_or(StackId::EMPTY, |waker| waker.stack_id())
    }
}

impl Waker {
    pub fn thread_id(&self) -> Option<ThreadId> {
        self.thread.map(ThreadId)
    }
}

impl Holder {
    pub fn thread_id(&self) -> Option<ThreadId> {
        self.thread.map(ThreadId)
    }
}

impl Futex {
    pub fn variable_id(&self) -> Option<LocationId> {
        self.variable.map(LocationId)
    }
}

impl Socket {
    pub fn peer_id(&self) -> Option<LocationId> {
        self.peer.map(LocationId)
    }
}

impl Samples {
    /// The time over which each row is spread. It is empty, and starts at the sample, where that is known.
    pub fn times(&self) -> impl Iterator<Item = Range<u64>> {
        let mut time_ns = self.start_ns;
        (0..self.threads.len()).map(move |row| match self.gaps_us.get(row) {
            Some(gap_us) => {
                time_ns = time_ns.saturating_add(u64::from(*gap_us) * 1000).min(self.end_ns);
                time_ns..time_ns
            }
            None => self.start_ns..self.end_ns,
        })
    }

    /// Each thread and stack, with its count.
    pub fn rows(&self) -> impl Iterator<Item = (ThreadId, StackId, u64)> {
        let columns = self.threads.iter().zip(&self.stacks).zip(&self.counts);
        columns.map(|((thread, stack), count)| (ThreadId(*thread), StackId(*stack), *count))
    }
}
