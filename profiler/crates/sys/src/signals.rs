//! Every signal that could kill the recorder: which of them end a recording, and which are a
//! command's. A thread of their own takes them, so none waits while the recorder is busy.

use crate::inherited;
use crate::relay::{Relay, STOPS};
use anyhow::Result;
use libc::{SIGHUP, SIGINT, SIGPIPE, SIGTERM, SIGXCPU};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd, siginfo};
use rustix::event::{PollFd, PollFlags, poll};
use std::io::{self, PipeReader, PipeWriter};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::JoinHandle;
use tokio::sync::Notify;

/// With [`STOPS`], those that don't end a process.
const HARMLESS: [Signal; 4] = [Signal::SIGCHLD, Signal::SIGCONT, Signal::SIGURG, Signal::SIGWINCH];

/// What this process is to a launched command.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    NoCommand,
    Parent(u32),
    /// The command's parent is the hotwait that ran sudo, and that one passes signals on.
    UnderSudo,
}

/// Whose the terminal is, and so the signals for its size, its hang-up and job control.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Terminal {
    Commands,
    Ours,
}

#[derive(Default)]
struct Shared {
    end: Notify,
    has_had_sigterm: AtomicBool,
}

pub struct Signals {
    shared: Arc<Shared>,
    /// It ends when the pipe closes.
    thread: Option<(PipeWriter, JoinHandle<()>)>,
}

impl Signals {
    /// Call this after a command is forked and before any thread starts: both inherit the mask.
    pub fn take_over(role: Role, terminal: Terminal) -> Result<Self> {
        let mut set = SigSet::all();
        set.remove(Signal::SIGCHLD);
        // Under sudo the recorder must not stop with its job: sudo would stop too, and then take the
        // terminal's input from the command as it continues.
        if role == Role::NoCommand || terminal == Terminal::Ours {
            STOPS.into_iter().chain(HARMLESS).for_each(|signal| set.remove(signal));
        }
        set.thread_block()?;
        let flags = SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC;
        let queue = SignalFd::with_flags(&set, flags).map_err(io::Error::from)?;
        let relay = match role {
            Role::Parent(pid) => Some(Relay::new(pid, &queue)?),
            _ => None,
        };
        let (shared, (closing, open)) = (Arc::<Shared>::default(), io::pipe()?);
        let listener = Listener { role, terminal, queue, relay, shared: Arc::clone(&shared) };
        let thread = std::thread::Builder::new().spawn(move || listener.run(&closing))?;
        Ok(Self { shared, thread: Some((open, thread)) })
    }

    /// Returns once a signal has asked for the recording's end.
    pub async fn end(&self) {
        self.shared.end.notified().await;
    }

    /// Whether one has come from outside, which the command then has had too.
    pub fn has_had_sigterm(&self) -> bool {
        self.shared.has_had_sigterm.load(SeqCst)
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        if let Some((open, thread)) = self.thread.take() {
            drop(open);
            let _ = thread.join();
        }
    }
}

struct Listener {
    role: Role,
    terminal: Terminal,
    queue: SignalFd,
    relay: Option<Relay>,
    shared: Arc<Shared>,
}

impl Listener {
    fn run(mut self, closing: &PipeReader) {
        while self.wait(closing) {
            let mut has_used_up_cpu = false;
            let mut take_pending = || {
                let pending = std::iter::from_fn(|| self.queue.read_signal().ok()?);
                let pending = pending.inspect(|it| has_used_up_cpu |= is_cpu_limit(it));
                // A write to a closed pipe, or past `ulimit -f`, is signalled in the writer's own name.
                pending.filter(|it| it.ssi_pid != std::process::id() && !is_cpu_limit(it)).collect()
            };
            let done: Vec<_> = match &mut self.relay {
                Some(relay) => relay.pass_on(take_pending),
                None => Vec::into_iter(take_pending()).map(|it| (it, false)).collect(),
            };
            if done.iter().any(|(it, _)| it.ssi_signo as i32 == SIGTERM && !self.is_commands(it)) {
                self.shared.has_had_sigterm.store(true, SeqCst);
            }
            if has_used_up_cpu || done.iter().any(|it| self.ends_recording(it)) {
                self.shared.end.notify_one();
            }
            self.relay.iter_mut().for_each(Relay::follow_into_stop);
        }
    }

    /// Returns whether to go on.
    fn wait(&self, closing: &PipeReader) -> bool {
        let timeout = self.relay.as_ref().and_then(Relay::timeout);
        let timeout = timeout.and_then(|it| it.try_into().ok());
        let mut watched =
            [PollFd::new(&self.queue, PollFlags::IN), PollFd::new(closing, PollFlags::IN)];
        // It fails while the loader has `ulimit -n` at 0.
        if poll(&mut watched, timeout.as_ref()).is_err() {
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        watched[1].revents().is_empty()
    }

    fn is_commands(&self, signal: &siginfo) -> bool {
        self.role == Role::Parent(signal.ssi_pid)
    }

    fn ends_recording(&self, (signal, is_for_group): &(siginfo, bool)) -> bool {
        match signal.ssi_signo as i32 {
            SIGTERM => true,
            // A script's `hotwait record &` ignores Ctrl-C, and is still stopped by `kill -INT $!`.
            SIGINT if inherited::is_ignored(SIGINT) => {
                !is_for_group && signal.ssi_code != libc::SI_KERNEL && self.role != Role::UnderSudo
            }
            SIGINT => true,
            number if number == SIGPIPE || inherited::is_ignored(number) => false,
            SIGHUP if self.terminal == Terminal::Ours => true,
            // If it ends a command, that ends the recording.
            _ => self.role == Role::NoCommand,
        }
    }
}

/// The recorder has used up its own `ulimit -t`, and will soon be killed.
fn is_cpu_limit(signal: &siginfo) -> bool {
    signal.ssi_signo as i32 == SIGXCPU && signal.ssi_code == libc::SI_KERNEL
}

/// sudo shares a command's process group. It must outlive the signals that are sent there for the
/// command, and it catches only a few of them.
pub fn ignore_commands_signals(sudo: &mut Command) {
    let is_kept = |number: &i32| {
        let mut harmless = STOPS.into_iter().chain(HARMLESS);
        [SIGINT, SIGTERM, SIGHUP].contains(number) || harmless.any(|it| it as i32 == *number)
    };
    let ignored: Vec<i32> = (1..=libc::SIGRTMAX()).filter(|it| !is_kept(it)).collect();
    // SAFETY: it only makes system calls, and ignoring a signal runs no code.
    unsafe {
        sudo.pre_exec(move || {
            ignored.iter().for_each(|number| _ = libc::signal(*number, libc::SIG_IGN));
            Ok(())
        })
    };
}
