//! The scheduler's tracepoints, which account for each thread's time off the CPU.

mod migrate;
mod resume;
mod switch;
mod waking;
