//! Writing a file, without losing an older one to a failure or another hotwait's to a race.
//!
//! A writer holds a lock on its file from the start. The file begins under a temporary name that
//! follows from the final one, and is then renamed. So a second writer finds the lock under one name
//! or the other, if it looks in that order.

use super::open::{open_path_nofollow, path_of};
use super::status::is_deleted;
use crate::users::{effective_uid, sudo_user};
use anyhow::{Context, Result, anyhow, bail, ensure};
use hotwait_text::quoted;
use rustix::fs::{major, minor};
use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};

/// A file being written: 0600, the invoking user's, and under a temporary name until it is
/// published, so that a failure leaves an older file as it was.
pub struct NewFile {
    pub file: File,
    path: PathBuf,
    temporary: Option<PathBuf>,
}

impl NewFile {
    pub fn create(path: &Path) -> Result<Self> {
        let name = quoted(path);
        match fs::symlink_metadata(path).map(|found| found.file_type()) {
            Ok(kind) if kind.is_symlink() => bail!(
                "{name} is a symbolic link, and hotwait never writes through one\n  \
                 Name the file itself with -o."
            ),
            Ok(kind) if kind.is_char_device() || kind.is_fifo() => {
                let file = open_stream(path).with_context(|| cannot_write(path))?;
                ensure!(kind.is_char_device() || lock(&file), in_use(path));
                return Ok(Self { file, path: path.into(), temporary: None });
            }
            Ok(kind) if !kind.is_file() => bail!("{name} is not a file\n  Name a file with -o."),
            _ => {}
        }
        let digest = crc32fast::hash(path.file_name().unwrap_or_default().as_bytes());
        let temporary = path.with_file_name(format!(".hotwait-{digest:08x}"));
        let file = create_locked(&temporary).with_context(|| cannot_write(path))?;
        let file = file.with_context(|| in_use(path))?;
        let new = Self { file, path: path.into(), temporary: Some(temporary) };
        ensure!(!is_being_written(path), in_use(path));
        if let Some(user) = sudo_user() {
            // Some file systems have no owners to change.
            let _ = fchown(&new.file, Some(user.uid), Some(user.gid));
        }
        Ok(new)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn lock(&self) -> Result<OutputLock> {
        Ok(OutputLock { file: self.file.try_clone()?, path: self.path.clone() })
    }

    /// Gives the file its name. Writing may go on.
    pub fn publish(&mut self) -> Result<()> {
        if let Some(temporary) = &self.temporary {
            fs::rename(temporary, &self.path).with_context(|| cannot_write(&self.path))?;
        }
        self.temporary = None;
        Ok(())
    }
}

impl Drop for NewFile {
    fn drop(&mut self) {
        if let Some(temporary) = self.temporary.as_ref().filter(|it| is_at(&self.file, it)) {
            let _ = fs::remove_file(temporary);
        }
    }
}

/// Keeps other writers from a file after its own is done.
pub struct OutputLock {
    file: File,
    path: PathBuf,
}

impl OutputLock {
    /// Other programs heed no lock, and may have moved or replaced the file since it was published.
    pub fn current_path(&self) -> Result<PathBuf> {
        if is_at(&self.file, &self.path) {
            return Ok(self.path.clone());
        }
        let moved = fs::read_link(path_of(&self.file)).ok().filter(|_| !is_deleted(&self.file));
        moved.with_context(|| {
            format!(
                "{} was removed or replaced while it was written, so this recording is lost\n  \
                 Record again, with an -o that nothing else uses.",
                quoted(&self.path)
            )
        })
    }
}

fn cannot_write(path: &Path) -> String {
    format!("can't write {}; choose another path with -o", quoted(path))
}

fn in_use(path: &Path) -> String {
    format!(
        "another hotwait is writing {}\n  Wait for it to end, or name another file with -o.",
        quoted(path)
    )
}

/// Fails only if another has the lock: some file systems have no locks.
fn lock(file: &File) -> bool {
    !matches!(file.try_lock(), Err(TryLockError::WouldBlock))
}

fn is_at(file: &File, path: &Path) -> bool {
    let identity = |found: io::Result<fs::Metadata>| found.ok().map(|it| (it.dev(), it.ino()));
    identity(file.metadata()).is_some_and(|it| Some(it) == identity(path.symlink_metadata()))
}

/// `None` if another writer has it. One that was killed has left its file, but no lock.
fn create_locked(path: &Path) -> Result<Option<File>> {
    const TRIES: usize = 8;
    for _ in 0..TRIES {
        match OpenOptions::new().read(true).write(true).create_new(true).mode(0o600).open(path) {
            // Until it is locked, another may take it for a leftover.
            Ok(file) if lock(&file) && is_at(&file, path) => return Ok(Some(file)),
            Ok(_) => continue,
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            Err(error) => return Err(error.into()),
        }
        let cleared = match open_existing(path, true) {
            Ok(other) if !lock(&other) => return Ok(None),
            Ok(other) if is_at(&other, path) => fs::remove_file(path),
            Err(_) if is_being_written(path) => return Ok(None),
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => Ok(()),
        };
        cleared.map_err(|error| anyhow!("{} is in the way: {error}", quoted(path)))?;
    }
    Ok(None)
}

/// NFS gives an exclusive lock only to a writer.
fn open_existing(path: &Path, for_writing: bool) -> io::Result<File> {
    let path_fd = open_path_nofollow(path)?;
    if !path_fd.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    OpenOptions::new().read(true).write(for_writing).open(path_of(&path_fd))
}

fn is_being_written(path: &Path) -> bool {
    if let Ok(file) = open_existing(path, false) {
        return matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
    }
    // Another user's file can't be opened, and yet could be replaced.
    path.symlink_metadata().is_ok_and(|found| {
        let (major, minor) = (major(found.dev()), minor(found.dev()));
        let identity = format!(" {major:02x}:{minor:02x}:{} ", found.ino());
        let locks = fs::read_to_string("/proc/locks").unwrap_or_default();
        locks.lines().any(|line| line.contains("FLOCK") && line.contains(&identity))
    })
}

/// A device or a FIFO. Whoever owns one reads what goes into it.
fn open_stream(path: &Path) -> io::Result<File> {
    let path_fd = open_path_nofollow(path)?;
    let found = path_fd.metadata()?;
    let owner = found.uid();
    let is_ours =
        owner == 0 || owner == effective_uid() || sudo_user().is_some_and(|user| user.uid == owner);
    if !is_ours || found.is_file() || found.is_symlink() {
        return Err(io::Error::other("it is another user's"));
    }
    OpenOptions::new().write(true).open(path_of(&path_fd))
}
