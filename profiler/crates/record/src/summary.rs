//! The outcome of a recording.

use hotwait_capture::schema::{Health, Recording};
use std::collections::BTreeMap;

#[derive(Default)]
pub struct Summary {
    pub recording: Recording,
    pub health: Health,
    pub elapsed_ns: u64,
    pub threads: u64,
    pub running_ns: u64,
    pub incomplete_samples: u64,
    pub wait_ns: u64,
    pub incomplete_wait_ns: u64,
    /// By view.
    pub events: BTreeMap<String, EventCounts>,
    pub bytes: u64,
    pub warnings: Vec<String>,
    pub ending: Ending,
    /// The target's processes that still ran at the end.
    pub survivors: Vec<u32>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Ending {
    #[default]
    TargetEnded,
    TimeIsUp,
    Signalled,
    /// The sink wants no more chunks.
    Unwanted,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EventCounts {
    /// Those that need a stack.
    pub events: u64,
    pub incomplete: u64,
    pub lost: u64,
}
