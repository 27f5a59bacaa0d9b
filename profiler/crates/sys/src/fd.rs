//! File descriptors.

use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use tokio::io::{Interest, unix::AsyncFd};

/// Lets the runtime wait for a descriptor to become readable.
pub fn watch(descriptor: BorrowedFd) -> io::Result<AsyncFd<OwnedFd>> {
    let own = descriptor.try_clone_to_owned()?;
    // SAFETY: an `OwnedFd` stays open, and the same, for as long as it is owned.
    Ok(unsafe { AsyncFd::register_with_interest(own, Interest::READABLE) }?)
}

/// Becomes readable when the process has ended.
pub fn pidfd(pid: u32) -> io::Result<AsyncFd<OwnedFd>> {
    watch(pidfd_open(checked_pid(pid)?, PidfdFlags::empty())?.as_fd())
}

/// To a system call, zero and negative numbers mean groups of processes.
pub(crate) fn checked_pid(pid: u32) -> io::Result<Pid> {
    Ok(pid.try_into().ok().and_then(Pid::from_raw).ok_or(Errno::INVAL)?)
}

/// The process at the other end. It is 0 outside our PID namespace, which rustix can't represent.
pub fn peer_pid(socket: &UnixStream) -> io::Result<u32> {
    Ok(getsockopt(socket, PeerCredentials)?.pid() as u32)
}
