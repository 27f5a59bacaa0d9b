//! What is recorded beside the clock and the waits. Segments, allocations and timers are numbered from 0,
//! in the order in which the chunks define them.

use prost::{Enumeration, Message};

#[derive(Clone, PartialEq, Message)]
pub struct Measured {
    #[prost(message, repeated, tag = "1")]
    pub overflows: Vec<Overflow>,
    #[prost(message, repeated, tag = "2")]
    pub segments: Vec<Segment>,
    #[prost(message, repeated, tag = "3")]
    pub faults: Vec<Fault>,
    #[prost(message, repeated, tag = "4")]
    pub allocations: Vec<Allocation>,
    #[prost(message, repeated, tag = "5")]
    pub releases: Vec<Release>,
    #[prost(message, repeated, tag = "6")]
    pub collections: Vec<Collection>,
    #[prost(message, repeated, tag = "7")]
    pub timers: Vec<Timer>,
    #[prost(message, repeated, tag = "8")]
    pub calls: Vec<Calls>,
    #[prost(message, repeated, tag = "9")]
    pub untimed: Vec<Untimed>,
    #[prost(message, repeated, tag = "10")]
    pub gaps: Vec<Gap>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Counter {
    /// As the user gave it, and its view is called.
    #[prost(string, tag = "1")]
    pub name: String,
    /// perf's generic name, where it has one.
    #[prost(string, tag = "2")]
    pub event: String,
    #[prost(uint64, tag = "3")]
    pub period: u64,
}

/// Some samples of a counter, within a hundredth of a second.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Overflow {
    #[prost(uint32, tag = "1")]
    pub thread: u32,
    #[prost(uint32, tag = "2")]
    pub stack: u32,
    #[prost(uint64, tag = "3")]
    pub time_ns: u64,
    /// Among those of the recording.
    #[prost(uint32, tag = "4")]
    pub counter: u32,
    #[prost(uint64, tag = "5")]
    pub samples: u64,
    /// The events that they stand for, scaled up where counters took turns.
    #[prost(uint64, tag = "6")]
    pub count: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Enumeration)]
#[repr(i32)]
pub enum SegmentKind {
    Unknown = 0,
    Anonymous = 1,
    Heap = 2,
    Stack = 3,
    File = 4,
}

/// A mapping, as it was at a page fault.
#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Segment {
    #[prost(enumeration = "SegmentKind", tag = "1")]
    pub kind: i32,
    #[prost(uint64, tag = "2")]
    pub start: u64,
    #[prost(uint64, tag = "3")]
    pub end: u64,
    /// A file's, without its folder.
    #[prost(bytes, tag = "4")]
    pub name: Vec<u8>,
}

/// A fault in each of some pages that follow one another, within a hundredth of a second.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Fault {
    #[prost(uint32, tag = "1")]
    pub thread: u32,
    #[prost(uint32, tag = "2")]
    pub stack: u32,
    #[prost(uint64, tag = "3")]
    pub time_ns: u64,
    #[prost(uint32, tag = "4")]
    pub segment: u32,
    /// That of the first fault.
    #[prost(uint64, tag = "5")]
    pub address: u64,
    #[prost(uint64, tag = "6")]
    pub pages: u64,
    #[prost(bool, tag = "7")]
    pub is_major: bool,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Allocation {
    #[prost(uint32, tag = "1")]
    pub thread: u32,
    #[prost(uint32, tag = "2")]
    pub stack: u32,
    #[prost(uint64, tag = "3")]
    pub time_ns: u64,
    /// The block's own; 0 for a sample of a collected heap.
    #[prost(uint64, tag = "4")]
    pub bytes: u64,
    /// The bytes that it stands for.
    #[prost(uint64, tag = "5")]
    pub weight: u64,
    /// Its release would not have been seen.
    #[prost(bool, tag = "6")]
    pub is_unfollowed: bool,
    #[prost(bool, tag = "7")]
    pub is_sampled: bool,
}

/// A block is freed, or a part of a mapping.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Release {
    #[prost(uint64, tag = "1")]
    pub allocation: u64,
    #[prost(uint64, tag = "2")]
    pub time_ns: u64,
    #[prost(uint64, tag = "3")]
    pub weight: u64,
    /// It was lost sight of then, and is known neither as freed nor as unfreed.
    #[prost(bool, tag = "4")]
    pub is_unseen: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Enumeration)]
#[repr(i32)]
pub enum GapCause {
    /// The process had just begun, or loaded a file.
    Late = 0,
    Traced = 1,
    /// Another process was traced.
    Paused = 2,
    LeaderEnded = 3,
    Refused = 4,
}

/// A time in which a process lacked some of its uprobes. It may have ended before `end_ns`.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Gap {
    #[prost(uint32, tag = "1")]
    pub pid: u32,
    #[prost(uint64, tag = "2")]
    pub start_ns: u64,
    #[prost(uint64, tag = "3")]
    pub end_ns: u64,
    #[prost(enumeration = "GapCause", tag = "4")]
    pub cause: i32,
    #[prost(bool, tag = "5")]
    pub lacks_allocations: bool,
    #[prost(bool, tag = "6")]
    pub lacks_calls: bool,
}

/// A garbage collection.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Collection {
    /// One of its process.
    #[prost(uint32, tag = "1")]
    pub thread: u32,
    #[prost(uint64, tag = "2")]
    pub time_ns: u64,
    /// The oldest that it looked at, from 0.
    #[prost(uint32, tag = "3")]
    pub generation: u32,
    /// Of that generation.
    #[prost(uint64, tag = "4")]
    pub survived_bytes: u64,
    /// Of generation 0.
    #[prost(uint64, tag = "5")]
    pub young_survived_bytes: u64,
}

/// A function whose calls are timed.
#[derive(Clone, PartialEq, Message)]
pub struct Timer {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(bytes, tag = "2")]
    pub file: Vec<u8>,
}

/// Calls whose lengths are within about 3% of one another, and that ended in the quarter of a second up to
/// `time_ns`. The stack's leaf is the function.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct Calls {
    #[prost(uint32, tag = "1")]
    pub thread: u32,
    #[prost(uint32, tag = "2")]
    pub stack: u32,
    #[prost(uint64, tag = "3")]
    pub time_ns: u64,
    #[prost(uint32, tag = "4")]
    pub timer: u32,
    #[prost(uint64, tag = "5")]
    pub calls: u64,
    /// Less the uprobes' cost, as are the other times.
    #[prost(uint64, tag = "6")]
    pub total_ns: u64,
    /// Less the timed calls inside them.
    #[prost(uint64, tag = "7")]
    pub own_ns: u64,
    /// Absent without the waits.
    #[prost(uint64, optional, tag = "8")]
    pub cpu_ns: Option<u64>,
    #[prost(uint64, tag = "9")]
    pub longest_ns: u64,
    /// What has been taken off.
    #[prost(uint64, tag = "10")]
    pub cost_ns: u64,
    /// Those of the same function inside them.
    #[prost(uint64, tag = "11")]
    pub recursive_calls: u64,
    /// Their ends were not seen, so they have no times.
    #[prost(bool, tag = "12")]
    pub is_unfinished: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
#[repr(i32)]
pub enum UntimedReason {
    NotFound = 0,
    Inlined = 1,
    /// Its other calls are timed.
    PartlyInlined = 2,
    OptimizedAway = 3,
    Indirect = 4,
    InGo = 5,
    Undecodable = 6,
}

impl UntimedReason {
    pub fn explanation(self) -> &'static str {
        match self {
            Self::NotFound => {
                "no file that the target ran has a function of that name. Try a glob, such as '*name*'. If it was inlined, only a build with -g says so"
            }
            Self::Inlined => "it has no code of its own, as it was inlined",
            Self::PartlyInlined => "some of its calls are not counted, as it was also inlined",
            Self::OptimizedAway => {
                "it was optimized away: the source defines it, but no code is left of it"
            }
            Self::Indirect => {
                "it is an indirect function (IFUNC), which only picks an implementation. Time that one: `--view functions` names it"
            }
            Self::InGo => {
                "it is in a Go program, whose stacks move, and whose calls change threads"
            }
            Self::Undecodable => {
                "its code can't be decoded with certainty, so no probe is put into it"
            }
        }
    }
}

/// A function that `--time-calls` asked for, and whose calls are not all timed.
#[derive(Clone, PartialEq, Message)]
pub struct Untimed {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(bytes, tag = "2")]
    pub file: Vec<u8>,
    #[prost(enumeration = "UntimedReason", tag = "3")]
    pub fate: i32,
    #[prost(string, repeated, tag = "4")]
    pub inlined_into: Vec<String>,
}

impl Untimed {
    pub fn why(&self) -> String {
        const MAX_LISTED: usize = 5;
        let more = self
            .inlined_into
            .len()
            .checked_sub(MAX_LISTED)
            .filter(|it| *it > 0)
            .map(|it| format!("{it} more"));
        let hosts: Vec<String> =
            self.inlined_into.iter().take(MAX_LISTED).cloned().chain(more).collect();
        let places =
            if hosts.is_empty() { String::new() } else { format!(" into {}", hosts.join(", ")) };
        format!("{}{places}", self.fate().explanation())
    }
}
