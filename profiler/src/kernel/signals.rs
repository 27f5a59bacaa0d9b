//! SIGINT, SIGTERM and SIGHUP, as something to wait for.

use anyhow::{Context, Result};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;
use std::os::fd::{AsFd, OwnedFd};
use tokio::io::unix::AsyncFd;

#[derive(Clone, Copy)]
pub struct Request {
    signal: Signal,
    is_from_terminal: bool,
}

impl Request {
    /// A terminal signals its whole foreground group, so the command has had that one already.
    pub fn pass_on(self, pid: u32) {
        if !self.is_from_terminal {
            // It may have ended meanwhile.
            let _ = kill(Pid::from_raw(pid as i32), self.signal);
        }
    }
}

pub struct Signals {
    queue: SignalFd,
    watched: AsyncFd<OwnedFd>,
}

impl Signals {
    /// Call this before any thread starts: each inherits the mask.
    pub fn take_over() -> Result<Self> {
        let mut set = SigSet::from(Signal::SIGINT) | Signal::SIGTERM;
        if !is_ignored(Signal::SIGHUP) {
            set.add(Signal::SIGHUP);
        }
        set.thread_block()?;
        let queue = SignalFd::with_flags(&set, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
        Ok(Self { watched: super::watch(queue.as_fd())?, queue })
    }

    pub async fn next(&self) -> Result<Request> {
        loop {
            let mut ready = self.watched.readable().await?;
            match self.queue.read_signal().context("can't read a signal")? {
                Some(found) => {
                    let signal = Signal::try_from(found.ssi_signo as i32)?;
                    return Ok(Request {
                        signal,
                        is_from_terminal: found.ssi_code == libc::SI_KERNEL,
                    });
                }
                None => ready.clear_ready(),
            }
        }
    }
}

/// As under `nohup`. A blocked signal would be delivered all the same.
fn is_ignored(signal: Signal) -> bool {
    crate::process::procfs::has_signal("self", "SigIgn", signal)
}
