//! Unwind tables, from `.eh_frame` or else from what the instructions do to the stack.

pub mod analysis;
pub mod arm64;
pub mod eh_frame;
mod fibers;
mod gaps;
pub mod table;
mod x86_64;
