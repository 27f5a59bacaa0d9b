//! From `.eh_frame` to tables in the kernel, and finishing the stacks that were copied out of it.

pub mod analysis;
pub mod arm64;
pub mod builder;
pub mod copy;
pub mod eh_frame;
mod fibers;
mod gaps;
pub mod spaces;
pub mod store;
pub mod table;
mod x86_64;
