//! From the probes' stacks to the capture's, and the tables and mappings that the probes unwind by.

mod copy;
mod interleave;
mod interpreted;
mod jit;
mod kernel;
mod locations;
mod managed;
mod resolver;
mod spaces;
mod store;
mod tables;
mod tracker;
mod unfinished;
mod unwinding;
mod warnings;

pub use copy::StackCopy;
pub use jit::frame_of;
pub use resolver::{Stack, StackResolver};
pub use tables::BuiltTable;
pub use tracker::ProcessTracker;

/// A process whose memory could not be read is left alone for this long.
const AFTER_FAILURE: std::time::Duration = std::time::Duration::from_secs(300);
