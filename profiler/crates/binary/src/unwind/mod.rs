//! Unwind tables, from `.eh_frame` or else from what the instructions do to the stack.

pub mod analysis;
mod arm64;
pub mod eh_frame;
mod fibers;
mod gaps;
mod known;
pub mod table;
mod x86_64;
