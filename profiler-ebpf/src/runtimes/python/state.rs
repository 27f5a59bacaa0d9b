//! What the walker keeps in the scratch.

use crate::maps::scratch::Scratch;
use crate::runtimes::fields::Fields;
use bytemuck::{Pod, Zeroable};
use hotwait_common::frame::Frame;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct State {
    /// The marker that ends the frames; 0 once they are whole.
    pub cut: Frame,
    /// The thread that is looked for: its thread pointer, or for the GIL's holder its `pthread_t`.
    pub wanted: u64,
    /// The next to be searched.
    pub interpreter: u64,
    /// 0 in a process that has only one.
    pub second_interpreter: u64,
    pub thread: u64,
    /// The thread's state in that one.
    pub found: u64,
    pub c_frame: u64,
    pub frame: u64,
    /// Those of the frame in hand; 0 where it has none.
    pub code: u64,
    pub instruction: u64,
    /// In the search for the GIL's holder: a node of the list of threads, and the task that is found.
    pub sibling: u64,
    pub holder: u64,
    pub fields: Fields,
}

#[inline(always)]
pub fn state_of(scratch: &mut Scratch) -> &mut State {
    scratch.walker.view()
}

/// A macro, so that the rest of the scratch stays free to be borrowed.
macro_rules! state_and_layout {
    ($scratch:ident) => {
        (
            $scratch.walker.view::<$crate::runtimes::python::state::State>(),
            $scratch.space.interpreter.layout::<hotwait_common::runtimes::python::Layout>(),
        )
    };
}
pub(super) use state_and_layout;
