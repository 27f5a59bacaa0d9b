//! Taking a stack. [`stack::take`] is the way in for every probe.

mod copy;
mod managed;
mod memory;
mod signal_stack;
pub mod stack;
pub mod trap;
mod walk;
