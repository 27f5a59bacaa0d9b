//! What hotwait and its worker say to each other, in postcard's encoding.
//!
//! hotwait sends a [`Request`], and then each file in an empty message. The worker sends any number of
//! [`Progress`] messages, the last of them `Done`, and then the answer that the [`Task`] names.

use crate::elf_symbol::ElfSymbol;
use crate::job::Query;
use hotwait_sys::sandbox::Channel;
use serde::{Deserialize, Serialize};
use std::io;
use std::ops::Range;

/// The hidden subcommand that runs a worker.
pub const WORKER_COMMAND: &str = "symbolize-worker";
/// Of one address. No compiler inlines nearly so deep.
pub const MAX_FRAMES: usize = 1000;
/// How `--view modules` says that a file gave lines.
pub const DWARF: &str = "DWARF";

#[derive(Serialize, Deserialize)]
pub struct Request {
    pub files: usize,
    pub reads_dwarf: bool,
}

/// It follows the files.
#[derive(Serialize, Deserialize)]
pub enum Task {
    /// Answered by [`Symbols`].
    Symbolize { queries: Vec<Query>, has_offsets: bool },
    /// Answered by [`Functions`].
    ListFunctions { patterns: Vec<String>, path: Vec<u8> },
    /// Answered by a list of [`InlinedFunction`].
    FindInlined { patterns: Vec<String> },
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum FileId {
    /// By its place among the files of the request.
    Handed(usize),
    /// The one inside the first file.
    MiniDebugInfo,
}

#[derive(Serialize, Deserialize)]
pub enum Progress {
    /// With what it gave.
    Used(FileId, String),
    /// With the reason.
    Refused(FileId, String),
    /// hotwait offers candidates, each in an empty message, until the worker replies `Checked(Ok)`. A
    /// message without a file says that there are no more.
    Find(FileId, Link),
    Checked(Result<(), String>),
    Done,
}

/// Another file that a file's DWARF refers to.
#[derive(Serialize, Deserialize)]
pub enum Link {
    /// The file into which dwz has moved what several debug files had in common.
    Supplement {
        path: Vec<u8>,
        build_id: Vec<u8>,
    },
    Dwp,
    Dwo {
        path: Vec<u8>,
        compiled_in: Vec<u8>,
    },
}

#[derive(Default, Serialize, Deserialize)]
pub struct Symbols {
    /// One for each query. `None` where the address lies in none of the files.
    pub all: Vec<Option<Resolved>>,
    pub has_dwarf: bool,
    /// Why some frames lack what DWARF should have given.
    pub dwarf_problem: Option<String>,
    pub used_runtime_table: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Resolved {
    /// The function, then those inlined into it.
    pub frames: Vec<Frame>,
    pub function_start: Option<u64>,
    pub entered_through: String,
    /// Without DWARF: the addresses that resolve to just the same.
    pub extent: Option<Range<u64>>,
}

#[derive(Default, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Frame {
    pub name: String,
    pub file: Vec<u8>,
    pub line: u32,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Functions<'a> {
    /// Both are sorted by address.
    #[serde(borrow)]
    pub global: Vec<ElfSymbol<'a>>,
    pub local: Vec<ElfSymbol<'a>>,
    pub matches: Vec<Match<'a>>,
}

#[derive(Serialize, Deserialize)]
pub struct Match<'a> {
    /// By its place in the task.
    pub pattern: usize,
    #[serde(borrow)]
    pub function: ElfSymbol<'a>,
    /// Demangled.
    pub name: String,
}

/// A function that the source defines, and that matches a pattern.
#[derive(Serialize, Deserialize)]
pub struct InlinedFunction {
    pub name: String,
    pub has_own_code: bool,
    pub inlined_into: Vec<String>,
}

pub fn send(channel: &Channel, message: &impl Serialize) -> io::Result<()> {
    channel.send(&postcard::to_stdvec(message).map_err(io::Error::other)?, None)
}

pub fn decode<'a, T: Deserialize<'a>>(message: &'a [u8]) -> io::Result<T> {
    postcard::from_bytes(message).map_err(|_| io::ErrorKind::InvalidData.into())
}
