//! The capture's ids that later chunks may still refer to. A recording that is left running forgets the
//! others, and so does its sink. What comes again is defined again.

use hotwait_capture::schema::Wait;
use hotwait_capture::{LocationId, StackId, ThreadId};
use rustc_hash::FxHashSet;

#[derive(Default)]
pub struct InUse {
    /// All from here on, beside the older ones in `stacks`.
    pub stacks_from: StackId,
    pub stacks: FxHashSet<StackId>,
    /// Those that later stacks and waits may name. The callers in an old stack need not be among them.
    pub locations: FxHashSet<LocationId>,
    pub modules: FxHashSet<u32>,
    pub threads: FxHashSet<ThreadId>,
    pub cgroups: FxHashSet<u32>,
}

impl InUse {
    pub fn has_stack(&self, stack: StackId) -> bool {
        stack >= self.stacks_from || self.stacks.contains(&stack)
    }

    pub fn add_wait(&mut self, mut wait: Wait) {
        self.stacks.extend([wait.stack_id(), wait.waker_stack()]);
        self.threads.extend(wait.threads_mut().map(|it| ThreadId(*it)));
        self.locations.extend(wait.locations_mut().map(|it| LocationId(*it)));
    }
}
