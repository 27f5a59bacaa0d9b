//! Opening a path that someone else controls: first with `O_PATH`, and for reading only once it has
//! proved to be a regular file.

use rustix::fs::{MemfdFlags, Mode, OFlags, memfd_create, open};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

pub(super) const PATH_ONLY: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// A path that leads to an open file, even after it was deleted or replaced.
pub fn path_of(file: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd()).into()
}

/// An `O_PATH` descriptor. Really opening a device or a FIFO could act or block.
pub fn open_path(path: &Path) -> io::Result<File> {
    Ok(open(path, PATH_ONLY, Mode::empty())?.into())
}

/// As [`open_path`], but of a final symbolic link itself.
pub(super) fn open_path_nofollow(path: &Path) -> io::Result<File> {
    Ok(open(path, PATH_ONLY | OFlags::NOFOLLOW, Mode::empty())?.into())
}

pub fn read_at_most(path_fd: &File, bytes: u64) -> io::Result<Vec<u8>> {
    let mut content = Vec::new();
    open_regular(path_fd)?.take(bytes + 1).read_to_end(&mut content)?;
    if content.len() as u64 > bytes { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(content) }
}

pub fn in_memory(content: &[u8]) -> io::Result<File> {
    let file = File::from(memfd_create("hotwait", MemfdFlags::CLOEXEC)?);
    file.write_all_at(content, 0)?;
    Ok(file)
}

pub fn open_regular(path_fd: &File) -> io::Result<File> {
    if !path_fd.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    File::open(path_of(path_fd))
}
