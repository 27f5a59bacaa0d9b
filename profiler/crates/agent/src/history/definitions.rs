//! The stacks and threads that the agent's events refer to.

use super::ids::IdMap;
use super::stacks::Stacks;
use super::threads::Threads;
use hotwait_capture::{LocationId, StackId, ThreadId};

#[derive(Default)]
pub struct Definitions {
    pub stacks: Stacks,
    pub threads: Threads,
}

/// From the recorder's ids.
impl IdMap for Definitions {
    fn thread(&mut self, id: ThreadId) -> ThreadId {
        self.threads.resolve(id)
    }

    fn stack(&mut self, id: StackId) -> StackId {
        self.stacks.stack(id)
    }

    fn location(&mut self, id: LocationId) -> LocationId {
        self.stacks.location(id)
    }
}
