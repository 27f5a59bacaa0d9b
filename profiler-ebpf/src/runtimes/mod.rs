//! Interpreters, whose frames live on their heaps. Each is one folder behind [`Interpreter`], and one
//! entry in the list at the end of this file.

mod code;
mod fields;
mod interpreter;
mod native;
mod python;

use crate::kernel::source::{Current, StackSource};
use crate::kernel::task::Task;
use crate::maps::scratch::Scratch;
use interpreter::Interpreter;

/// BPF has no indirect calls, so each function compares the process's kind with each interpreter's.
macro_rules! interpreters {
    ($($interpreter:ty),+) => {
        #[inline(always)]
        pub fn add_frames<S: StackSource>(source: S, scratch: &mut Scratch) {
            $(if <$interpreter>::runs_in(scratch) {
                return <$interpreter>::add_frames(source, scratch);
            })+
        }

        #[inline(always)]
        pub fn find_lock_holder(source: Current, scratch: &mut Scratch) -> Option<Task> {
            $(if <$interpreter>::runs_in(scratch) {
                return <$interpreter>::find_lock_holder(source, scratch);
            })+
            None
        }

        #[inline(always)]
        pub fn add_lock_holder_frames(source: Current, scratch: &mut Scratch) {
            $(if <$interpreter>::runs_in(scratch) {
                return <$interpreter>::add_lock_holder_frames(source, scratch);
            })+
        }
    };
}

interpreters!(python::Python);
