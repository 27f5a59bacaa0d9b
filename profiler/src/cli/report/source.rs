//! Finding and reading the source files that `--source` quotes.

use hotwait_report::views::SourceFile;
use hotwait_sys::files::{self, FileVersion};
use hotwait_text::quoted;
use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

const MAX_FILE_BYTES: u64 = 64 << 20;

/// From one of the directories, under as much of its path as is there; or else where it was built.
pub fn read(built_at: &Path, directories: &[PathBuf]) -> Result<SourceFile, String> {
    let names: Vec<&OsStr> =
        built_at.iter().filter(|name| !["/", ".", ".."].iter().any(|it| name == it)).collect();
    let tails = (0..names.len()).map(|start| names[start..].iter().collect::<PathBuf>());
    let mut candidates = tails.flat_map(|tail| directories.iter().map(move |it| it.join(&tail)));
    let moved = candidates.find(|path| path.is_file());
    let path = moved.as_deref().unwrap_or(built_at);
    let read = || -> io::Result<SourceFile> {
        let handle = files::open_path(path)?;
        // Such as those of /proc, which may never end.
        if handle.metadata()?.len() == 0 {
            return Err(io::Error::other("it is empty"));
        }
        Ok(SourceFile {
            path: path.to_owned(),
            bytes: files::read_at_most(&handle, MAX_FILE_BYTES)?,
            // A fresh checkout is newer than any build, so only the original's time says anything.
            modified_unix_ns: moved.is_none().then_some(FileVersion::of(&handle)?.modified_ns),
        })
    };
    read().map_err(|error| {
        format!("can't read {}: {error}. Give its directory with --source-dir", quoted(path))
    })
}
