//! Passing signals on to a command, so that each reaches it once, as if hotwait were not there.

use crate::fd::checked_pid;
use crate::group_monitor::{GroupMonitor, SignalId, signal_id};
use anyhow::{Context, Result};
use nix::sys::signal::{SigSet, Signal, raise};
use nix::sys::signalfd::{SignalFd, siginfo};
use nix::unistd;
use rustix::process::{Pid, PidfdFlags, WaitId, WaitIdOptions, pidfd_open, waitid};
use std::collections::VecDeque;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::{Duration, Instant};

/// A service manager signals a cgroup's processes one by one, and hotwait first.
const GROUP_SIGNAL_DELAY: Duration = Duration::from_millis(10);
/// A signal of the monitor's that has no match for this long was not sent to hotwait at all.
const MATCH_TIMEOUT: Duration = Duration::from_secs(1);
/// A command may tidy the terminal before it stops. One that doesn't stop keeps hotwait running.
const STOP_TIMEOUT: Duration = Duration::from_secs(2);
pub const STOPS: [Signal; 3] = [Signal::SIGTSTP, Signal::SIGTTIN, Signal::SIGTTOU];

pub struct Relay {
    pid: Pid,
    /// Unlike its number, this can't come to mean another process.
    pidfd: OwnedFd,
    monitor: GroupMonitor,
    group_signals: Vec<(SignalId, Instant)>,
    undecided: VecDeque<(siginfo, Instant)>,
    stop: Option<(Signal, Instant)>,
}

impl Relay {
    /// The command is a child of this process, which has no other thread yet.
    pub fn new(pid: u32, queue: &SignalFd) -> Result<Self> {
        let pid = checked_pid(pid)?;
        Ok(Self {
            pid,
            pidfd: pidfd_open(pid, PidfdFlags::empty()).context("can't watch the command")?,
            monitor: GroupMonitor::start(queue)?,
            group_signals: Vec::new(),
            undecided: VecDeque::new(),
            stop: None,
        })
    }

    /// How soon [`Self::pass_on`] must be called again, even if no signal comes.
    pub fn timeout(&self) -> Option<Duration> {
        (!self.undecided.is_empty() || self.stop.is_some()).then_some(GROUP_SIGNAL_DELAY)
    }

    /// Gives the signals that it is done with, each with whether it was sent to the whole group.
    pub fn pass_on(
        &mut self,
        mut take_pending: impl FnMut() -> Vec<siginfo>,
    ) -> Vec<(siginfo, bool)> {
        let now = Instant::now();
        self.add(take_pending(), now);
        self.group_signals.retain(|(_, seen)| now - *seen < MATCH_TIMEOUT);
        self.group_signals.extend(self.monitor.take_signals().into_iter().map(|it| (it, now)));
        // Whatever the monitor has just told of is here by now.
        self.add(take_pending(), Instant::now());
        let mut done = Vec::new();
        while let Some((signal, arrived)) = self.undecided.front().copied() {
            let seen = self.group_signals.iter().position(|(it, _)| *it == signal_id(&signal));
            let is_for_group = seen.map(|at| self.group_signals.swap_remove(at)).is_some();
            if !is_for_group && now < arrived + GROUP_SIGNAL_DELAY {
                break;
            }
            // What the command sends to its parent is not for itself.
            let is_its_own = signal.ssi_pid == self.pid.as_raw_pid() as u32;
            if !is_its_own && (!is_for_group || self.would_lead_group()) {
                self.send(&signal);
            }
            self.undecided.pop_front();
            // `timeout` signals its child and then the group. The kernel would have merged the two.
            if is_for_group && Signal::try_from(signal.ssi_signo as i32).is_ok() {
                self.undecided.retain(|(it, _)| signal_id(it) != signal_id(&signal));
                self.group_signals.retain(|(it, _)| *it != signal_id(&signal));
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
        self.stop.take_if(|(_, asked)| asked.elapsed() > STOP_TIMEOUT);
        let flags = WaitIdOptions::STOPPED | WaitIdOptions::EXITED;
        let flags = flags | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let runs = || matches!(waitid(WaitId::Pid(self.pid), flags), Ok(None));
        if let Some((stop, _)) = self.stop.take_if(|_| self.undecided.is_empty() && !runs()) {
            let set = SigSet::from(stop);
            let _ = raise(stop).and_then(|()| set.thread_unblock());
            let _ = set.thread_block();
        }
    }

    /// Whether it has made a group of its own, which in hotwait's place would have been this one.
    fn would_lead_group(&self) -> bool {
        // A group from outside our PID namespace is 0, which rustix can't represent.
        let pid = unistd::Pid::from_raw(self.pid.as_raw_pid());
        unistd::getpgrp() == unistd::Pid::this() && unistd::getpgid(Some(pid)) == Ok(pid)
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
        // It may have ended meanwhile. rustix's call takes no details.
        // SAFETY: the details are null, or have the size of a `siginfo_t`.
        unsafe { libc::syscall(libc::SYS_pidfd_send_signal, pidfd, signal.ssi_signo, details, 0) };
    }
}
