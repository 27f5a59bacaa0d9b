//! Tells a signal that was sent to hotwait alone from one that was sent to its process group or its
//! cgroup, which the command has had too.
//!
//! Nothing in a signal says which it is. So a small child process stays in the group with the same
//! signals blocked: whatever it gets was not meant for hotwait alone. The kernel signals a group's
//! newest members first, so this monitor has a signal by the time that hotwait does.

use crate::fd::checked_pid;
use anyhow::{Context, Result};
use nix::sys::signalfd::{SignalFd, siginfo};
use nix::unistd::{ForkResult, fork};
use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, WaitOptions, kill_process, waitid, waitpid,
};
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

/// A signal's number, its code and its sender.
pub type SignalId = [u32; 3];
const END_OF_ANSWER: SignalId = [0; 3];

pub fn signal_id(signal: &siginfo) -> SignalId {
    [signal.ssi_signo, signal.ssi_code as u32, signal.ssi_pid]
}

pub struct GroupMonitor {
    pid: Pid,
    socket: UnixStream,
}

impl GroupMonitor {
    /// The signals of `queue` must be blocked, and no other thread may exist yet.
    pub fn start(queue: &SignalFd) -> Result<Self> {
        let (socket, its_end) = UnixStream::pair()?;
        socket.set_read_timeout(Some(ANSWER_TIMEOUT))?;
        // SAFETY: the process has one thread, so the child may do anything.
        if let ForkResult::Parent { child } = unsafe { fork() }.context("can't fork")? {
            return Ok(Self { pid: checked_pid(child.as_raw() as u32)?, socket });
        }
        close_all_but([queue.as_raw_fd(), its_end.as_raw_fd()]);
        let _ = rustix::thread::set_name(c"signal-witness");
        let serve = || {
            while answer(queue, &its_end).is_ok() {}
            // SAFETY: this ends the child without running the parent's destructors.
            unsafe { libc::_exit(0) }
        };
        // `pidof hotwait` and `pkill -f hotwait` must not find it, or their signals would pass for the
        // group's. A process whose first thread has ended shows neither a program nor arguments.
        std::thread::scope(|scope| {
            if std::thread::Builder::new().spawn_scoped(scope, serve).is_ok() {
                // SAFETY: this ends one thread, and leaves its stack in place for the other.
                unsafe { libc::syscall(libc::SYS_exit, 0) };
            }
        });
        serve()
    }

    /// What it has got since it was last asked. If it is gone, nothing.
    pub fn take_signals(&self) -> Vec<SignalId> {
        let stopped = waitid(WaitId::Pid(self.pid), WaitIdOptions::STOPPED | WaitIdOptions::NOHANG);
        if stopped.is_ok_and(|status| status.is_some_and(|it| it.stopped())) {
            let _ = kill_process(self.pid, Signal::CONT);
        }
        let next = || {
            let mut seen = END_OF_ANSWER;
            (&self.socket).read_exact(bytemuck::bytes_of_mut(&mut seen)).ok()?;
            (seen != END_OF_ANSWER).then_some(seen)
        };
        (&self.socket).write_all(&[0]).map_or(Vec::new(), |()| std::iter::from_fn(next).collect())
    }
}

impl Drop for GroupMonitor {
    fn drop(&mut self) {
        // It is not reaped yet, so the number is still its own.
        let _ = kill_process(self.pid, Signal::KILL);
        let _ = waitpid(Some(self.pid), WaitOptions::empty());
    }
}

fn answer(queue: &SignalFd, mut socket: &UnixStream) -> io::Result<()> {
    socket.read_exact(&mut [0])?;
    let pending = std::iter::from_fn(|| queue.read_signal().ok()?);
    let seen: Vec<SignalId> = pending.map(|it| signal_id(&it)).chain([END_OF_ANSWER]).collect();
    socket.write_all(bytemuck::cast_slice(&seen))
}

/// A copy of a pipe or a lock would keep that open.
fn close_all_but(kept: [RawFd; 2]) {
    let entries = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let open: Vec<RawFd> = entries.filter_map(|it| it.file_name().to_str()?.parse().ok()).collect();
    for descriptor in open.into_iter().filter(|it| !kept.contains(it)) {
        // SAFETY: their owners are never used or dropped in this process. libc's call, unlike
        // rustix's, may be given the listing's own descriptor, which is closed by now.
        unsafe { libc::close(descriptor) };
    }
}
