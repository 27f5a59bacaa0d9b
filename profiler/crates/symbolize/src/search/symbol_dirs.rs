//! The files under `--symbol-dir`, by build id.

use anyhow::Result;
use hotwait_binary::elf;
use hotwait_binary::elf::Reader;
use hotwait_sys::files;
use hotwait_text::failure::wrong_call;
use hotwait_text::{quoted, thousands};
use object::ReadRef;
use rustc_hash::FxHashMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

const MAX_ENTRIES: u64 = 1_000_000;

#[derive(Default)]
pub struct SymbolDirs {
    by_build_id: FxHashMap<Vec<u8>, Vec<PathBuf>>,
    /// Every ELF file, whatever it is for.
    by_name: FxHashMap<OsString, Vec<PathBuf>>,
}

impl SymbolDirs {
    pub fn read(folders: &[PathBuf]) -> Result<Self> {
        let mut index = Self::default();
        for folder in folders {
            let readable = if folder.is_dir() {
                folder.read_dir().map(drop)
            } else {
                folder.metadata().map(drop)
            };
            readable.map_err(|error| wrong_call(format!("can't read --symbol-dir {}: {error}\n  Name a folder that holds programs or their debug files.", quoted(folder))))?;
            for (count, entry) in
                (1..).zip(walkdir::WalkDir::new(folder).follow_links(true).sort_by_file_name())
            {
                if count > MAX_ENTRIES {
                    return Err(wrong_call(format!(
                        "--symbol-dir {} holds over {} files\n  Name a folder further down.",
                        quoted(folder),
                        thousands(MAX_ENTRIES)
                    )));
                }
                if let Some(entry) = entry.ok().filter(|entry| entry.file_type().is_file()) {
                    index.add(entry.path());
                }
            }
        }
        Ok(index)
    }

    pub fn with_build_id(&self, build_id: &[u8]) -> &[PathBuf] {
        self.by_build_id.get(build_id).map_or(&[], Vec::as_slice)
    }

    pub fn named(&self, name: &OsStr) -> &[PathBuf] {
        self.by_name.get(name).map_or(&[], Vec::as_slice)
    }

    pub fn all(&self) -> Vec<&PathBuf> {
        let mut all: Vec<_> = self.by_name.values().flatten().collect();
        all.sort();
        all
    }

    fn add(&mut self, path: &Path) -> Option<()> {
        let file = files::open_regular(&files::open_path(path).ok()?).ok()?;
        let data = Reader::cached(&file);
        (&data).read_bytes_at(0, 4).ok().filter(|magic| *magic == object::elf::ELFMAG)?;
        self.by_name.entry(path.file_name()?.into()).or_default().push(path.into());
        let build_id = elf::any_build_id(&data).filter(|it| !it.is_empty())?;
        self.by_build_id.entry(build_id).or_default().push(path.into());
        Some(())
    }
}
