//! Passing signals on to a command, so that each reaches it once, as if hotwait were not there.

use crate::fd::own_descriptor;
use crate::witness::{Sighting, Witness, sighting};
use anyhow::{Context, Result};
use nix::sys::signal::{SigSet, Signal, raise};
use nix::sys::signalfd::{SignalFd, siginfo};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::{Pid, getpgid, getpgrp};
use std::collections::VecDeque;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::{Duration, Instant};

/// A service manager signals a cgroup's processes one by one, and hotwait first.
const WITNESS_WITHIN: Duration = Duration::from_millis(10);
/// A sighting that has no match for this long was not sent to hotwait at all.
const SIGHTING_LASTS: Duration = Duration::from_secs(1);
/// A command may tidy the terminal before it stops. One that doesn't stop keeps hotwait running.
const STOP_WITHIN: Duration = Duration::from_secs(2);
pub const STOPS: [Signal; 3] = [Signal::SIGTSTP, Signal::SIGTTIN, Signal::SIGTTOU];

pub struct Relay {
    pid: Pid,
    /// Unlike its number, this can't come to mean another process.
    pidfd: OwnedFd,
    witness: Witness,
    sightings: Vec<(Sighting, Instant)>,
    undecided: VecDeque<(siginfo, Instant)>,
    stop: Option<(Signal, Instant)>,
}

impl Relay {
    /// The command is a child of this process, which has no other thread yet.
    pub fn new(pid: u32, queue: &SignalFd) -> Result<Self> {
        // SAFETY: the call takes no pointers, and returns a new descriptor.
        let pidfd = unsafe { own_descriptor(libc::syscall(libc::SYS_pidfd_open, pid, 0) as i32) };
        Ok(Self {
            pid: Pid::from_raw(pid as i32),
            pidfd: pidfd.context("can't watch the command")?,
            witness: Witness::start(queue)?,
            sightings: Vec::new(),
            undecided: VecDeque::new(),
            stop: None,
        })
    }

    /// How soon [`Self::pass_on`] must be called again, even if no signal comes.
    pub fn timeout(&self) -> Option<Duration> {
        (!self.undecided.is_empty() || self.stop.is_some()).then_some(WITNESS_WITHIN)
    }

    /// Gives the signals that it is done with, each with whether it was sent to the whole group.
    pub fn pass_on(
        &mut self,
        mut take_pending: impl FnMut() -> Vec<siginfo>,
    ) -> Vec<(siginfo, bool)> {
        let now = Instant::now();
        self.add(take_pending(), now);
        self.sightings.retain(|(_, seen)| now - *seen < SIGHTING_LASTS);
        self.sightings.extend(self.witness.ask().into_iter().map(|it| (it, now)));
        // Whatever the witness has just told of is here by now.
        self.add(take_pending(), Instant::now());
        let mut done = Vec::new();
        while let Some((signal, arrived)) = self.undecided.front().copied() {
            let seen = self.sightings.iter().position(|(it, _)| *it == sighting(&signal));
            let is_for_group = seen.map(|at| self.sightings.swap_remove(at)).is_some();
            if !is_for_group && now < arrived + WITNESS_WITHIN {
                break;
            }
            // What the command sends to its parent is not for itself.
            let is_its_own = signal.ssi_pid == self.pid.as_raw() as u32;
            if !is_its_own && (!is_for_group || self.would_lead_group()) {
                self.send(&signal);
            }
            self.undecided.pop_front();
            // `timeout` signals its child and then the group. The kernel would have merged the two.
            if is_for_group && Signal::try_from(signal.ssi_signo as i32).is_ok() {
                self.undecided.retain(|(it, _)| sighting(it) != sighting(&signal));
                self.sightings.retain(|(it, _)| *it != sighting(&signal));
            }
            done.push((signal, is_for_group));
        }
        done
    }

    fn add(&mut self, signals: Vec<siginfo>, arrived: Instant) {
        for signal in signals {
            match Signal::try_from(signal.ssi_signo as i32) {
                Ok(Signal::SIGCONT) => self.stop = None,
                Ok(stop) if STOPS.contains(&stop) => self.stop = Some((stop, arrived)),
                _ => {}
            }
            self.undecided.push_back((signal, arrived));
        }
    }

    /// A shell sees only hotwait, which must therefore stop when job control stops the command.
    pub fn follow_into_stop(&mut self) {
        self.stop.take_if(|(_, asked)| asked.elapsed() > STOP_WITHIN);
        let flags = WaitPidFlag::WSTOPPED | WaitPidFlag::WEXITED;
        let flags = flags | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
        let runs = || waitid(Id::Pid(self.pid), flags) == Ok(WaitStatus::StillAlive);
        if let Some((stop, _)) = self.stop.take_if(|_| self.undecided.is_empty() && !runs()) {
            let set = SigSet::from(stop);
            let _ = raise(stop).and_then(|()| set.thread_unblock());
            let _ = set.thread_block();
        }
    }

    /// Whether it has made a group of its own, which in hotwait's place would have been this one.
    fn would_lead_group(&self) -> bool {
        getpgrp() == Pid::this() && getpgid(Some(self.pid)) == Ok(self.pid)
    }

    fn send(&self, signal: &siginfo) {
        // `siginfo_t` as sigqueue(3) fills it. The kernel lets no other kind keep its sender.
        let mut queued = [0u32; 32];
        queued[..3].copy_from_slice(&[signal.ssi_signo, 0, signal.ssi_code as u32]);
        queued[4..6].copy_from_slice(&[signal.ssi_pid, signal.ssi_uid]);
        queued[6..8].copy_from_slice(&bytemuck::cast::<u64, [u32; 2]>(signal.ssi_ptr));
        let details =
            if signal.ssi_code == libc::SI_QUEUE { queued.as_ptr() } else { std::ptr::null() };
        let pidfd = self.pidfd.as_raw_fd();
        // It may have ended meanwhile.
        // SAFETY: the details are null, or have the size of a `siginfo_t`.
        unsafe { libc::syscall(libc::SYS_pidfd_send_signal, pidfd, signal.ssi_signo, details, 0) };
    }
}
