//! The command that hotwait has launched.

use anyhow::Result;
use hotwait_record::Target;
use hotwait_sys::launch;
use hotwait_sys::signals::{Role, Signals};
use rustix::process::{Pid, Signal, kill_process};

pub fn role(target: &Target) -> Role {
    match *target {
        Target::Command { pid, is_child: true, .. } => Role::Parent(pid),
        Target::Command { .. } => Role::UnderSudo,
        _ => Role::NoCommand,
    }
}

/// Asks a command to end, unless someone else has, and returns its status.
pub fn end_command(pid: u32, signals: &Signals) -> Result<u8> {
    if !signals.has_had_sigterm() {
        // It is not reaped yet, so the number is still its own.
        let _ = Pid::from_raw(pid as i32).map(|pid| kill_process(pid, Signal::TERM));
    }
    launch::reap(pid)
}
