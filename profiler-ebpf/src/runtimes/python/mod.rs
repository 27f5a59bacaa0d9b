//! CPython. [`hotwait_common::runtimes::python`] has a sketch of its frames.

mod code;
mod frames;
mod gil;
mod state;

use super::interpreter::Interpreter;
use crate::kernel::source::{Current, StackSource};
use crate::kernel::task::Task;
use crate::maps::scratch::Scratch;
use hotwait_common::runtimes::kind;

pub struct Python;

impl Interpreter for Python {
    const KIND: u32 = kind::PYTHON;

    #[inline(always)]
    fn add_frames<S: StackSource>(source: S, scratch: &mut Scratch) {
        frames::add_own_frames(source, scratch);
    }

    #[inline(always)]
    fn find_lock_holder(source: Current, scratch: &mut Scratch) -> Option<Task> {
        gil::find_holder(source, scratch)
    }

    #[inline(always)]
    fn add_lock_holder_frames(source: Current, scratch: &mut Scratch) {
        gil::add_holder_frames(source, scratch);
    }
}
