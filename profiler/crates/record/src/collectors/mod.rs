//! One collector for each kind of thing that is recorded.

pub mod commands;
pub mod events;
pub mod samples;
pub mod threshold;
pub mod totals;
pub mod waits;
