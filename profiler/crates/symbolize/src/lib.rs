//! Symbolizing: from an address to its function, inlined frames and line, and from a name to its code.
//!
//! This process only finds and checks files (`search`). It hands them to a sandboxed `worker`, which
//! parses their symbol tables and debug information, and `symbolizer` checks what comes back.

mod bounds;
mod demangle;
mod elf_symbol;
mod job;
mod kernel;
mod links;
mod lookup;
mod offline;
mod pattern;
mod pool;
mod protocol;
mod search;
mod symbolizer;
pub mod worker;

pub use elf_symbol::ElfSymbol;
pub use job::{Job, MAX_WARNINGS, Query, Symbolized};
pub use kernel::{KernelCode, KernelSymbols};
pub use lookup::Lookup;
pub use offline::{symbolize_capture, symbolize_history};
pub use pattern::Pattern;
pub use pool::Pool;
pub use protocol::{InlinedFunction, WORKER_COMMAND};
pub use search::{Origin, SearchPaths};
pub use symbolizer::Symbolizer;

/// A runtime's frame, as a capture keeps it.
pub fn stored(frame: hotwait_runtimes::SourceFrame) -> hotwait_capture::schema::SourceFrame {
    hotwait_capture::schema::SourceFrame { name: frame.name, file: frame.file, line: frame.line }
}
