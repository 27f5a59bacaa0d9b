//! Removing the files that a runtime wrote only because hotwait wanted them.

use super::ProcessRoot;
use hotwait_sys::files;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// A folder with more files than this is not searched to its end.
const MAX_LISTED: usize = 1 << 18;
const MAX_LOG_BYTES: u64 = 64 << 20;

#[derive(Clone)]
pub enum TempFile {
    /// Inside the process's root.
    File(PathBuf),
    /// Wherever the process has mapped it from.
    Jitdump,
    /// In its working folder. One with a line that starts otherwise holds what the user asked for.
    Log { prefix: &'static str, suffix: String, lines: &'static [&'static str] },
}

/// They go when this is dropped.
pub struct TempFiles {
    pub process: ProcessRoot,
    pub files: Vec<TempFile>,
    pub jitdump: Option<PathBuf>,
}

impl Drop for TempFiles {
    fn drop(&mut self) {
        self.remove();
    }
}

impl TempFiles {
    pub fn remove(&self) {
        let (process, jitdump, files) =
            (self.process.clone(), self.jitdump.clone(), self.files.clone());
        // Those on a file system that hangs stay.
        files::with_timeout(files::TIMEOUT, move || {
            for file in &files {
                remove(file, jitdump.as_deref(), &process);
            }
        });
    }
}

fn remove(file: &TempFile, jitdump: Option<&Path>, process: &ProcessRoot) -> Option<()> {
    let path = match file {
        TempFile::File(path) => path,
        TempFile::Jitdump => jitdump?,
        TempFile::Log { prefix, suffix, lines } => {
            let all = fs::read_dir(files::path_of(&process.cwd)).ok()?;
            for name in all.take(MAX_LISTED).flatten().map(|entry| entry.file_name()) {
                let bytes = name.as_encoded_bytes();
                if bytes.starts_with(prefix.as_bytes())
                    && bytes.ends_with(suffix.as_bytes())
                    && is_bare(name.as_ref(), lines, process).unwrap_or(false)
                {
                    remove_own(&process.cwd, name.as_ref(), process);
                }
            }
            return Some(());
        }
    };
    remove_own(&process.handle(path.parent()?).ok()?, path.file_name()?.as_ref(), process)
}

fn is_bare(name: &Path, starts: &[&str], process: &ProcessRoot) -> std::io::Result<bool> {
    let log = files::read_at_most(&files::open_path_in(&process.cwd, name)?, MAX_LOG_BYTES)?;
    let mut lines = log.split_inclusive(|byte| *byte == b'\n').filter(|it| it.ends_with(b"\n"));
    // A process that still runs may not have flushed anything yet.
    Ok(!(log.is_empty() && process.is_alive())
        && lines.all(|line| starts.iter().any(|start| line.starts_with(start.as_bytes()))))
}

/// The folder is held, so no link that appears meanwhile can lead elsewhere.
fn remove_own(folder: &File, name: &Path, process: &ProcessRoot) -> Option<()> {
    let path = files::path_of(folder).join(name);
    let found = fs::symlink_metadata(&path).ok()?;
    (found.is_file() && found.uid() == process.user && process.may_have_changed(&found))
        .then(|| fs::remove_file(path).ok())?
}
