//! The state that hotwait was started with, which a command is to start with too.
//!
//! Rust's runtime ignores SIGPIPE and fills closed standard streams before `main`, so the state is
//! read by a constructor, which runs earlier.

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::OnceLock;

struct Inherited {
    /// By the signal's number.
    is_ignored: [bool; 65],
    is_closed: [bool; 3],
    descriptor_limit: Option<(u64, u64)>,
}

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
    // SAFETY: the call takes no pointers, and changes nothing.
    let is_closed = |descriptor| unsafe { libc::fcntl(descriptor as i32, libc::F_GETFD) } < 0;
    let _ = INHERITED.set(Inherited {
        is_ignored: std::array::from_fn(is_ignored),
        is_closed: std::array::from_fn(is_closed),
        descriptor_limit: getrlimit(Resource::RLIMIT_NOFILE).ok(),
    });
}

/// As SIGHUP is under `nohup`, and SIGINT in a script's `command &`.
pub fn is_ignored(signal: i32) -> bool {
    INHERITED.get().is_some_and(|it| it.is_ignored.get(signal as usize) == Some(&true))
}

/// Has the command start with hotwait's own first signal actions and `ulimit -n`. The signal mask is
/// left alone: start the command before any signal is blocked.
pub fn hand_on(command: &mut Command) {
    let restore = || {
        for signal in [libc::SIGPIPE, libc::SIGCHLD].into_iter().filter(|it| is_ignored(*it)) {
            // SAFETY: ignoring a signal runs no code.
            unsafe { libc::signal(signal, libc::SIG_IGN) };
        }
        if let Some((soft, hard)) = INHERITED.get().and_then(|it| it.descriptor_limit) {
            setrlimit(Resource::RLIMIT_NOFILE, soft, hard)?;
        }
        Ok(())
    };
    // SAFETY: it only makes system calls.
    unsafe { command.pre_exec(restore) };
}

/// Has the standard streams that were closed at the start close again at `exec`.
pub fn hand_on_closed_streams() {
    for descriptor in (0..3).filter(|at| INHERITED.get().is_some_and(|it| it.is_closed[*at])) {
        // SAFETY: the call takes no pointers, and the descriptor stays open in this program.
        unsafe { libc::fcntl(descriptor as i32, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
}
