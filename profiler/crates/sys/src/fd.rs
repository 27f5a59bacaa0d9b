//! File descriptors.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use tokio::io::{Interest, unix::AsyncFd};

/// Lets the runtime wait for a descriptor to become readable.
pub fn watch(descriptor: BorrowedFd) -> io::Result<AsyncFd<OwnedFd>> {
    let own = descriptor.try_clone_to_owned()?;
    // SAFETY: an `OwnedFd` stays open, and the same, for as long as it is owned.
    Ok(unsafe { AsyncFd::register_with_interest(own, Interest::READABLE) }?)
}

/// Becomes readable when the process has ended.
pub fn pidfd(pid: u32) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: the call takes no pointers, and returns a new descriptor.
    watch(unsafe { own_descriptor(libc::syscall(libc::SYS_pidfd_open, pid, 0) as i32) }?.as_fd())
}

/// # Safety
/// `result` must come straight from a system call that returns a new descriptor.
pub unsafe fn own_descriptor(result: i32) -> io::Result<OwnedFd> {
    if result < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: nothing else owns it yet.
    Ok(unsafe { OwnedFd::from_raw_fd(result) })
}

/// A file's size and time of change, without a word to its file system's server.
pub fn cached_status(file: BorrowedFd) -> io::Result<libc::statx> {
    let flags = libc::AT_EMPTY_PATH | libc::AT_STATX_DONT_SYNC;
    // SAFETY: `statx` is plain data, which the call fills.
    unsafe {
        let mut found: libc::statx = std::mem::zeroed();
        let result = libc::statx(
            file.as_raw_fd(),
            c"".as_ptr(),
            flags,
            libc::STATX_SIZE | libc::STATX_MTIME | libc::STATX_NLINK,
            &mut found,
        );
        if result < 0 { Err(io::Error::last_os_error()) } else { Ok(found) }
    }
}
