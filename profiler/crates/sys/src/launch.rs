//! Starting a command, paused before its `exec` until the probes are ready.
//!
//! It is forked first of all, so it has none of the recorder's descriptors, limits or signal mask.

use crate::fd::checked_pid;
use crate::inherited;
use crate::users::{self, User};
use anyhow::{Context, Result};
use hotwait_text::failure::{self, Failure};
use hotwait_text::quoted;
use nix::unistd::{ForkResult, fork};
use rustix::process::{WaitOptions, waitpid};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

/// The two pipes to a paused command. Under `record --sudo` they are the recorder's stdout and stdin.
pub struct ExecBarrier {
    /// One byte lets the command run; closing it without one makes it give up.
    pub release: OwnedFd,
    /// Closes at `exec`, or gives the number of its error.
    pub exec_error: OwnedFd,
}

impl ExecBarrier {
    pub fn from_standard_streams() -> Result<Self> {
        let release = io::stdout().as_fd().try_clone_to_owned()?;
        let exec_error = io::stdin().as_fd().try_clone_to_owned()?;
        Ok(Self { release, exec_error })
    }

    /// Where root can open the two pipes, for as long as this is kept.
    pub fn paths(&self) -> [String; 2] {
        [&self.release, &self.exec_error]
            .map(|pipe| format!("/proc/{}/fd/{}", std::process::id(), pipe.as_raw_fd()))
    }

    pub fn from_paths(release: &Path, exec_error: &Path) -> Result<Self> {
        let open = |path: &Path, writes: bool| -> Result<OwnedFd> {
            let path_fd = crate::files::open_path(path)?;
            anyhow::ensure!(path_fd.metadata()?.file_type().is_fifo(), "it is not a pipe");
            let path = crate::files::path_of(&path_fd);
            Ok(File::options().read(!writes).write(writes).open(path)?.into())
        };
        let both =
            || Ok(Self { release: open(release, true)?, exec_error: open(exec_error, false)? });
        both()
            .map_err(|error: anyhow::Error| error.context("can't reach the command through /proc"))
    }

    pub fn open(self, program: &OsStr) -> Result<()> {
        File::from(self.release).write_all(b"\n").context("the command ended before it started")?;
        let mut number = [0; 4];
        match File::from(self.exec_error).read_exact(&mut number) {
            Ok(()) => {
                Err(cannot_run(program, &io::Error::from_raw_os_error(i32::from_ne_bytes(number))))
            }
            Err(_) => Ok(()),
        }
    }
}

pub fn cannot_run(program: &OsStr, error: &io::Error) -> anyhow::Error {
    let (status, cure) = match error.kind() {
        io::ErrorKind::NotFound => (failure::NOT_FOUND, "Check its name, PATH, and any #! line."),
        _ => (failure::CANNOT_RUN, "Check that it is a program that its user may execute."),
    };
    Failure { status, message: format!("can't run {}: {error}\n  {cure}", quoted(program)) }.into()
}

/// A command's stdin, stdout and stderr.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Streams {
    Inherited,
    Null,
}

/// Forks the command, to run as `user` if one is given. No other thread may exist yet.
pub fn fork_paused(
    arguments: &[OsString],
    user: Option<User>,
    streams: Streams,
) -> Result<(u32, ExecBarrier)> {
    let (program, arguments) = arguments.split_first().context("there is no command")?;
    let (mut wait_here, release) = io::pipe()?;
    let (exec_error, mut tell) = io::pipe()?;
    // An inherited SIG_IGN would have the kernel discard the command's status.
    // SAFETY: the default action runs no code of ours.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
    // SAFETY: the process has one thread, so the child may do anything.
    if let ForkResult::Parent { child } = unsafe { fork() }.context("can't fork")? {
        return Ok((
            child.as_raw() as u32,
            ExecBarrier { release: release.into(), exec_error: exec_error.into() },
        ));
    }
    drop((release, exec_error));
    let mut command = Command::new(program);
    command.args(arguments);
    inherited::restore_for(&mut command);
    match streams {
        Streams::Inherited => inherited::restore_closed_streams(),
        Streams::Null => {
            _ = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null())
        }
    }
    let prepared = drop_privileges(user, &mut command);
    let mut status = failure::OWN_FAILURE;
    if wait_here.read_exact(&mut [0]).is_ok() {
        let error = prepared.err().unwrap_or_else(|| command.exec());
        let _ = tell.write_all(&error.raw_os_error().unwrap_or(libc::EINVAL).to_ne_bytes());
        status = failure::status_of(&cannot_run(program, &error));
    }
    // SAFETY: this ends the child without running the parent's destructors.
    unsafe { libc::_exit(status.into()) }
}

fn drop_privileges(user: Option<User>, command: &mut Command) -> io::Result<()> {
    if let Some(user) = user {
        let account = users::account(user.uid)?;
        users::switch_to(user, account.as_ref())?;
        if let Some(account) = account {
            command
                .env("HOME", account.home)
                .env("USER", &account.name)
                .env("LOGNAME", account.name);
        }
    }
    if users::is_root() { Ok(()) } else { users::drop_capabilities() }
}

/// Waits for the command's end, and returns its status as a shell would.
pub fn reap(pid: u32) -> Result<u8> {
    let ended = waitpid(Some(checked_pid(pid)?), WaitOptions::empty());
    let status = ended.context("can't wait for the command")?.and_then(|(_, status)| {
        status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal))
    });
    Ok(status.map_or(failure::OWN_FAILURE, |it| it as u8))
}
