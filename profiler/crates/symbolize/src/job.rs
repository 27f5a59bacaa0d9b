//! The addresses of one module, and their symbols.

use hotwait_binary::elf::Architecture;
use hotwait_capture::schema::{LocationKind, Search, Symbol};
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

/// Of one recording or report. `--view modules` has the rest.
pub const MAX_WARNINGS: usize = 10;

/// An address to symbolize.
#[derive(Clone, Copy, Serialize, Deserialize)]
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

pub struct Symbolized {
    pub symbols: Vec<Symbol>,
    /// For a job that reads no DWARF: the ranges in which all addresses have one of those symbols.
    pub functions: Vec<(Range<u64>, Symbol)>,
    pub search: Search,
    pub warning: Option<String>,
}

impl Symbolized {
    pub fn failed(search: Search, warning: String) -> Self {
        Self { symbols: Vec::new(), functions: Vec::new(), search, warning: Some(warning) }
    }
}
