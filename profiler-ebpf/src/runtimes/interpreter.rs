//! What the probes ask of an interpreter's walker.

use crate::kernel::source::{Current, StackSource};
use crate::kernel::task::Task;
use crate::maps::scratch::Scratch;
use bytemuck::Pod;
use hotwait_common::interpreter::LAYOUT_WORDS;
use hotwait_common::table::AddressSpace;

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
        scratch.space.interpreter.kind == Self::KIND.into()
    }
}

/// The addresses and offsets that the recorder has published for this process's interpreter.
#[inline(always)]
pub fn layout<Layout: Pod>(space: &AddressSpace) -> &Layout {
    const { assert!(size_of::<Layout>() <= 8 * LAYOUT_WORDS && align_of::<Layout>() <= 8) };
    // SAFETY: it fits, it is aligned, and any bytes are a valid `Layout`.
    unsafe { &*space.interpreter.layout.as_ptr().cast() }
}
