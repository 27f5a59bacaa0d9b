//! The names of locations, and where they were looked for.

use prost::{Enumeration, Message};

/// What a location outside the kernel is called.
#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Symbol {
    #[prost(uint32, tag = "1")]
    pub location: u32,
    /// The function, then those inlined into it, outermost first. Empty where it has no name.
    #[prost(message, repeated, tag = "2")]
    pub frames: Vec<SourceFrame>,
    /// Where unwind data gives it.
    #[prost(uint64, optional, tag = "3")]
    pub function_start: Option<u64>,
    /// For the C library's waiting functions: the exported one that hands over to this one.
    #[prost(string, tag = "4")]
    pub entered_through: String,
    /// For code that no ELF file backs. A frame with a file is shown with that, and with its line.
    #[prost(bool, tag = "5")]
    pub is_interpreted: bool,
    /// Its frames' files and lines are then only for the views of lines.
    #[prost(bool, tag = "6")]
    pub is_shown_by_name: bool,
}

#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct SourceFrame {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(bytes, tag = "2")]
    pub file: Vec<u8>,
    #[prost(uint32, tag = "3")]
    pub line: u32,
}

/// Where a module's names were looked for. Its last one counts.
#[derive(Clone, PartialEq, Message)]
pub struct Search {
    #[prost(uint32, tag = "1")]
    pub module: u32,
    #[prost(message, repeated, tag = "2")]
    pub candidates: Vec<Candidate>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
#[repr(i32)]
pub enum Verdict {
    Missing = 0,
    Refused = 1,
    Used = 2,
}

#[derive(Clone, PartialEq, Message)]
pub struct Candidate {
    /// A path, or a URL.
    #[prost(bytes, tag = "1")]
    pub place: Vec<u8>,
    /// `mapped file`, `container`, `host`, `symbol dir` or `debuginfod`.
    #[prost(string, tag = "2")]
    pub origin: String,
    #[prost(enumeration = "Verdict", tag = "3")]
    pub verdict: i32,
    /// What it gave, or why it was refused.
    #[prost(string, tag = "4")]
    pub detail: String,
}
