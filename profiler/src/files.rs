//! Opening other people's files, and writing our own, as a program that may be root.

use crate::text::quoted;
use anyhow::{Context, Result, bail};
use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::unistd::{Gid, Uid, geteuid};
use std::fs::{self, File, OpenOptions};
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;
use tempfile::TempPath;

/// The user who ran sudo, where that is how we came to be root.
pub fn sudo_user() -> Option<(Uid, Gid)> {
    let id = |name| std::env::var(name).ok()?.parse().ok();
    let user = (Uid::from_raw(id("SUDO_UID")?), Gid::from_raw(id("SUDO_GID")?));
    (geteuid().is_root() && !user.0.is_root()).then_some(user)
}

/// A path that leads to an open file, even after it was deleted or replaced.
pub fn path_of(file: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd()).into()
}

/// Takes hold of a path without opening it, which for a device or a FIFO could act or block.
pub fn handle(path: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).custom_flags(libc::O_PATH).open(path)
}

/// As [`handle`], for a process whose root this is: no link leads out of it.
pub fn handle_in(root: &File, path: &Path) -> io::Result<File> {
    let resolve = ResolveFlag::RESOLVE_IN_ROOT | ResolveFlag::RESOLVE_NO_MAGICLINKS;
    let how = OpenHow::new().flags(OFlag::O_PATH | OFlag::O_CLOEXEC).resolve(resolve);
    // A mount or a rename anywhere on the host makes the kernel unsure of a `..`.
    let mut tries = std::iter::repeat_with(|| openat2(root, path, how)).take(8);
    let opened = tries.find(|opened| !matches!(opened, Err(Errno::EAGAIN)));
    Ok(File::from(opened.unwrap_or(Err(Errno::EAGAIN))?))
}

pub fn is_same(first: &File, second: &File) -> bool {
    let identity = |file: &File| file.metadata().ok().map(|found| (found.dev(), found.ino()));
    identity(first).is_some_and(|first| Some(first) == identity(second))
}

pub fn read_at_most(handle: &File, bytes: u64) -> io::Result<Vec<u8>> {
    let mut content = Vec::new();
    open_regular(handle)?.take(bytes + 1).read_to_end(&mut content)?;
    if content.len() as u64 > bytes { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(content) }
}

pub fn in_memory(content: &[u8]) -> io::Result<File> {
    let file = File::from(memfd_create("hotwait", MFdFlags::MFD_CLOEXEC)?);
    file.write_all_at(content, 0)?;
    Ok(file)
}

/// The longest that the recording stands still for a file system.
pub const PATIENCE: Duration = Duration::from_secs(2);

/// Does work on files that may lie on a FUSE or network mount that hangs. `None` if it is not done
/// in time: its thread is then left behind.
pub fn in_time<T: Send + 'static>(
    patience: Duration,
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    let (sender, result) = mpsc::channel();
    std::thread::Builder::new().spawn(move || _ = sender.send(work())).ok()?;
    result.recv_timeout(patience).ok()
}

pub fn open_regular(handle: &File) -> io::Result<File> {
    if !handle.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    File::open(path_of(handle))
}

/// Tells whether a file has been written to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stamp {
    pub bytes: u64,
    pub modified_ns: i64,
}

impl Stamp {
    pub fn of(file: &File) -> io::Result<Self> {
        let found = file.metadata()?;
        Ok(Self::new(found.len(), found.mtime(), found.mtime_nsec()))
    }

    /// As the kernel last saw it, which asks no server.
    pub fn cached(file: &File) -> io::Result<Self> {
        let found = crate::kernel::cached_status(file.as_fd())?;
        Ok(Self::new(found.stx_size, found.stx_mtime.tv_sec, found.stx_mtime.tv_nsec.into()))
    }

    fn new(bytes: u64, seconds: i64, nanoseconds: i64) -> Self {
        Self { bytes, modified_ns: seconds.wrapping_mul(1_000_000_000).wrapping_add(nanoseconds) }
    }
}

/// As the kernel last saw it, which asks no server.
pub fn is_deleted(file: &File) -> bool {
    crate::kernel::cached_status(file.as_fd())
        .is_ok_and(|found| found.stx_mask & libc::STATX_NLINK != 0 && found.stx_nlink == 0)
}

/// A device or a FIFO. Whoever owns one reads what goes into it.
fn open_stream(path: &Path) -> io::Result<File> {
    let handle =
        OpenOptions::new().read(true).custom_flags(libc::O_PATH | libc::O_NOFOLLOW).open(path)?;
    let found = handle.metadata()?;
    let owner = Uid::from_raw(found.uid());
    let is_ours =
        owner.is_root() || owner == geteuid() || sudo_user().is_some_and(|(user, _)| user == owner);
    if !is_ours || found.is_file() || found.is_symlink() {
        return Err(io::Error::other("it is another user's"));
    }
    OpenOptions::new().write(true).open(path_of(&handle))
}

/// A file being written: 0600, the invoking user's, and under a temporary name until it is
/// published, so that a failure leaves an older file as it was.
pub struct NewFile {
    pub file: File,
    path: PathBuf,
    temporary: Option<TempPath>,
}

impl NewFile {
    pub fn create(path: &Path) -> Result<Self> {
        let name = quoted(path);
        let cannot = || format!("can't write {name}; choose another place with -o");
        match fs::symlink_metadata(path).map(|found| found.file_type()) {
            Ok(kind) if kind.is_symlink() => bail!(
                "{name} is a symbolic link, and hotwait never writes through one\n  \
                 Name the file itself with -o."
            ),
            Ok(kind) if kind.is_char_device() || kind.is_fifo() => {
                let file = open_stream(path);
                return Ok(Self {
                    file: file.with_context(cannot)?,
                    path: path.into(),
                    temporary: None,
                });
            }
            Ok(kind) if !kind.is_file() => bail!("{name} is not a file\n  Name a file with -o."),
            _ => {}
        }
        let folder = path.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."));
        // The folder's own error is the one to show, not one about a temporary name.
        fs::metadata(folder).with_context(cannot)?;
        let temporary = tempfile::Builder::new().prefix(".hotwait-").tempfile_in(folder);
        let temporary = temporary.map_err(|error| io::Error::from(error.kind()));
        let (file, temporary) = temporary.with_context(cannot)?.into_parts();
        if let Some((user, group)) = sudo_user() {
            // Some file systems have no owners to change.
            let _ = fchown(&file, Some(user.as_raw()), Some(group.as_raw()));
        }
        Ok(Self { file, path: path.into(), temporary: Some(temporary) })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Gives the file its name. Writing may go on.
    pub fn publish(&mut self) -> Result<()> {
        let Some(temporary) = self.temporary.take() else { return Ok(()) };
        let renamed = temporary.persist(&self.path).map_err(|failure| failure.error);
        renamed.with_context(|| {
            format!("can't write {}; choose another place with -o", quoted(&self.path))
        })
    }
}
