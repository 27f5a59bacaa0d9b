//! Removing the files that a runtime wrote only because hotwait wanted them.

use super::ProcessRoot;
use hotwait_sys::files;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

#[derive(Clone)]
pub enum TempFile {
    /// Inside the process's root.
    File(PathBuf),
    /// Wherever the process has mapped it from.
    Jitdump,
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
    };
    remove_own(&process.handle(path.parent()?).ok()?, path.file_name()?.as_ref(), process)
}

/// The folder is held, so no link that appears meanwhile can lead elsewhere.
fn remove_own(folder: &File, name: &Path, process: &ProcessRoot) -> Option<()> {
    let path = files::path_of(folder).join(name);
    let found = fs::symlink_metadata(&path).ok()?;
    (found.is_file() && found.uid() == process.user && process.may_have_changed(&found))
        .then(|| fs::remove_file(path).ok())?
}
