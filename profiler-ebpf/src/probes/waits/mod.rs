//! The scheduler's tracepoints, which account for each thread's time off the CPU; and those that are
//! attached on demand, to tell more of its causes.

mod migrate;
mod packets;
mod polls;
mod resume;
mod switch;
mod waking;
