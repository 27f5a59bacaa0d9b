//! Opening other people's files, and writing our own, as a program that may be root.

mod new;

pub use new::NewFile;

use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::unistd::{Gid, Uid, geteuid};
use std::fs::{File, OpenOptions};
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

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
pub const TIMEOUT: Duration = Duration::from_secs(2);

/// Does work on files that may lie on a FUSE or network mount that hangs. `None` if it is not done
/// in time: its thread is then left behind.
pub fn with_timeout<T: Send + 'static>(
    timeout: Duration,
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    let (sender, result) = mpsc::channel();
    std::thread::Builder::new().spawn(move || _ = sender.send(work())).ok()?;
    result.recv_timeout(timeout).ok()
}

pub fn open_regular(handle: &File) -> io::Result<File> {
    if !handle.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    File::open(path_of(handle))
}

/// Tells whether a file has been written to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FileVersion {
    pub bytes: u64,
    pub modified_ns: i64,
}

impl FileVersion {
    pub fn of(file: &File) -> io::Result<Self> {
        let found = file.metadata()?;
        Ok(Self::new(found.len(), found.mtime(), found.mtime_nsec()))
    }

    /// As the kernel last saw it, which asks no server.
    pub fn cached(file: &File) -> io::Result<Self> {
        let found = crate::fd::cached_status(file.as_fd())?;
        Ok(Self::new(found.stx_size, found.stx_mtime.tv_sec, found.stx_mtime.tv_nsec.into()))
    }

    fn new(bytes: u64, seconds: i64, nanoseconds: i64) -> Self {
        Self { bytes, modified_ns: seconds.wrapping_mul(1_000_000_000).wrapping_add(nanoseconds) }
    }
}

/// As the kernel last saw it, which asks no server.
pub fn is_deleted(file: &File) -> bool {
    crate::fd::cached_status(file.as_fd())
        .is_ok_and(|found| found.stx_mask & libc::STATX_NLINK != 0 && found.stx_nlink == 0)
}
