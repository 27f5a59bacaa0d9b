//! Taking a stack. [`stack::take`] is the way in for every probe.

mod cache;
mod copy;
mod managed;
mod memory;
mod signal_stack;
pub mod stack;
mod tables;
pub mod trap;
mod walk;
