//! The state that hotwait was started with, which a command is to start with too.
//!
//! Rust's runtime ignores SIGPIPE and fills closed standard streams before `main`, so the state is
//! read by a constructor, which runs earlier.

use rustix::io::{FdFlags, fcntl_getfd, fcntl_setfd};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::stdio::{stderr, stdin, stdout};
use std::os::fd::BorrowedFd;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::OnceLock;

struct Inherited {
    /// By the signal's number.
    is_ignored: [bool; 65],
    is_closed: [bool; 3],
    descriptor_limit: Rlimit,
}

const STREAMS: [BorrowedFd; 3] = [stdin(), stdout(), stderr()];

static INHERITED: OnceLock<Inherited> = OnceLock::new();

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = remember;

extern "C" fn remember() {
    // SAFETY: `sigaction` is plain data, which the call fills without changing the action.
    let is_ignored = |signal: usize| unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal as i32, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    };
    let _ = INHERITED.set(Inherited {
        is_ignored: std::array::from_fn(is_ignored),
        is_closed: STREAMS.map(|stream| fcntl_getfd(stream).is_err()),
        descriptor_limit: getrlimit(Resource::Nofile),
    });
}

/// As SIGHUP is under `nohup`, and SIGINT in a script's `command &`.
pub fn is_ignored(signal: i32) -> bool {
    INHERITED.get().is_some_and(|it| it.is_ignored.get(signal as usize) == Some(&true))
}

/// Has the command start with hotwait's own first signal actions and `ulimit -n`. The signal mask is
/// left alone: start the command before any signal is blocked.
pub fn restore_for(command: &mut Command) {
    let restore = || {
        for signal in [libc::SIGPIPE, libc::SIGCHLD].into_iter().filter(|it| is_ignored(*it)) {
            // SAFETY: ignoring a signal runs no code.
            unsafe { libc::signal(signal, libc::SIG_IGN) };
        }
        if let Some(inherited) = INHERITED.get() {
            setrlimit(Resource::Nofile, inherited.descriptor_limit)?;
        }
        Ok(())
    };
    // SAFETY: it only makes system calls.
    unsafe { command.pre_exec(restore) };
}

/// Has the standard streams that were closed at the start close again at `exec`.
pub(crate) fn restore_closed_streams() {
    let were_closed = INHERITED.get().map_or([false; 3], |it| it.is_closed);
    for (stream, _) in STREAMS.into_iter().zip(were_closed).filter(|(_, closed)| *closed) {
        let _ = fcntl_setfd(stream, FdFlags::CLOEXEC);
    }
}
