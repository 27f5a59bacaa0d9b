//! What the probes ask of an interpreter's walker.

use crate::kernel::source::{Current, StackSource};
use crate::kernel::task::Task;
use crate::maps::scratch::Scratch;

pub trait Interpreter {
    /// One of [`hotwait_common::runtimes::kind`].
    const KIND: u32;

    /// Adds the source's interpreted frames behind its native ones.
    fn add_frames<S: StackSource>(source: S, scratch: &mut Scratch);

    /// The thread that holds the interpreter's global lock, if the scratch's wait was for that.
    #[inline(always)]
    fn find_lock_holder(_source: Current, _scratch: &mut Scratch) -> Option<Task> {
        None
    }

    /// Adds the frames of the thread that [`Self::find_lock_holder`] has just found.
    #[inline(always)]
    fn add_lock_holder_frames(_source: Current, _scratch: &mut Scratch) {}

    #[inline(always)]
    fn runs_in(scratch: &Scratch) -> bool {
        scratch.space.interpreter.is(Self::KIND)
    }
}
