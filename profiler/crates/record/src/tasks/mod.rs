//! Sampling parked tasks, on a thread of its own: a target's memory may be slow to come.
//!
//! Each task's time is cut into *windows*. The task is read at one random instant in each, and what it is
//! doing then stands for the whole window. A window's length is fixed before it begins, so every sum is right
//! on average however the lengths are chosen. They are short for tasks that move, and as long for the others
//! as the budget makes them.

mod budget;
mod chains;
mod holders;
mod pace;
mod process;
mod sampler;
mod schedule;
mod sighting;
mod tally;
mod task;

pub use chains::{Moment, Next};
pub use pace::{Pace, TICK_NS};
pub use sampler::{Command, NewProcess, Output, Sampler};
pub use sighting::{File, Sighting, SocketKey};
pub use tally::{Sum, SumKey};
