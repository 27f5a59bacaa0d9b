//! Code that a runtime compiles as it runs. It publishes the names in a perf map or a jitdump.

mod code_map;
mod compiler;
pub mod heap;
mod invocation;
mod jitdump;
mod perf_map;
mod process_root;
mod symbol_files;
mod temp_files;

pub use code_map::JitSymbol;
pub use compiler::{Caller, Compiler, Method};
pub use invocation::{EnvSetting, Invocation};
pub use process_root::ProcessRoot;
pub use symbol_files::SymbolFiles;
pub use temp_files::{TempFile, TempFiles};

use std::path::Path;

/// A runtime maps its jitdump as code, so that profilers see it.
pub fn is_jitdump(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    name.starts_with(b"jit-") && name.ends_with(b".dump")
}

#[cfg(test)]
pub(crate) fn symbol_named(name: &str) -> JitSymbol {
    JitSymbol { name: name.into(), seems_frameless: false }
}

#[cfg(fuzzing)]
pub(crate) fn fuzz(bytes: &[u8], take: impl Fn(&JitSymbol)) {
    let (mut map, mut entries) = (code_map::CodeMap::default(), Vec::new());
    perf_map::parse(bytes, true, &mut entries);
    let _ = jitdump::Jitdump::default().parse(bytes, bytes.len() as u64, &mut entries);
    for entry in entries {
        take(&entry.symbol);
        let address = entry.addresses.start;
        map.insert(entry, 0);
        assert!(map.at(address, 0).is_some());
    }
}
