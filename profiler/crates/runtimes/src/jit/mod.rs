//! Code that a JIT compiler has published the names of, in a perf map or a jitdump.

mod code_map;
mod jitdump;
mod perf_map;
mod symbol_files;

pub use code_map::JitSymbol;
pub use symbol_files::SymbolFiles;

use std::path::Path;

/// A runtime maps its jitdump as code, so that profilers see it.
pub fn is_jitdump(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    name.starts_with(b"jit-") && name.ends_with(b".dump")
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
