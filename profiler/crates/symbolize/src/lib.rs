//! Giving addresses their names: during a recording, and in a report for whatever is left.

mod debuginfod;
mod dwarf;
mod ima;
mod inlined;
mod kernel;
pub mod lookup;
mod native;
mod offline;
mod plt;
mod pool;
mod search;
mod symbol_dirs;
mod tables;

pub use kernel::{KernelCode, KernelSymbols};
#[cfg(fuzzing)]
pub use native::name;
pub use offline::complete;
pub use pool::{Pool, STACK_BYTES};
pub use search::{Origin, SearchPaths};

use hotwait_binary::elf::Architecture;
use hotwait_capture::schema::{LocationKind, Search, Symbol};
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

/// Of one recording or report. `--view modules` has the rest.
pub const MAX_WARNINGS: usize = 10;

/// An address that wants a name.
#[derive(Clone, Copy)]
pub struct Query {
    pub location: u32,
    pub address: u64,
    pub is_variable: bool,
    /// Where it is known already.
    pub function_start: Option<u64>,
}

impl Query {
    /// `None` for a location that lies in no module.
    pub fn of(location: u32, kind: LocationKind, address: u64) -> Option<Self> {
        let is_variable = kind == LocationKind::Variable;
        (is_variable || kind == LocationKind::Native).then_some(Self {
            location,
            address,
            is_variable,
            function_start: None,
        })
    }
}

/// One module's addresses.
pub struct Job {
    /// In the capture.
    pub module: u32,
    pub architecture: Architecture,
    pub path: PathBuf,
    pub build_id: Vec<u8>,
    /// The program itself, where it is at hand.
    pub file: Option<Arc<File>>,
    /// That of its container.
    pub root: Option<Arc<File>>,
    pub looks_on_host: bool,
    pub asks_servers: bool,
    /// Symbol tables alone are far quicker to read, but have no lines and no inlined functions.
    pub reads_dwarf: bool,
    /// The addresses are offsets in the program's file.
    pub has_offsets: bool,
    pub locations: Vec<Query>,
}

pub struct Named {
    pub symbols: Vec<Symbol>,
    /// Without DWARF: the stretches of code in which all addresses have one of those.
    pub functions: Vec<(std::ops::Range<u64>, Symbol)>,
    pub search: Search,
    pub warning: Option<String>,
}

impl SearchPaths {
    pub fn new(symbol_dirs: &[PathBuf]) -> anyhow::Result<Self> {
        Ok(Self {
            symbol_dirs: (!symbol_dirs.is_empty())
                .then(|| symbol_dirs::SymbolDirs::read(symbol_dirs))
                .transpose()?,
            debuginfod: debuginfod::Debuginfod::from_environment(),
        })
    }
}

/// A runtime's frame, as a capture keeps it.
pub fn stored(frame: hotwait_runtimes::SourceFrame) -> hotwait_capture::schema::SourceFrame {
    hotwait_capture::schema::SourceFrame { name: frame.name, file: frame.file, line: frame.line }
}
