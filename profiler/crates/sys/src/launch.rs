//! Starting a command, held back before its `exec` until the probes are ready.
//!
//! It is forked first of all, so it has none of the recorder's descriptors, limits or signal mask.

use crate::inherited;
use anyhow::{Context, Result};
use hotwait_text::failure;
use hotwait_text::failure::Failure;
use hotwait_text::quoted;
use nix::unistd::{self, ForkResult, Gid, Uid, User};
use std::ffi::{CString, OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};

/// The two pipes to a held command. Under `record --sudo` they are the recorder's stdout and stdin.
pub struct Gate {
    /// One byte lets the command run; closing it without one makes it give up.
    pub release: OwnedFd,
    /// Closes at `exec`, or gives the number of its error.
    pub verdict: OwnedFd,
}

impl Gate {
    pub fn from_standard_streams() -> Result<Self> {
        let release = io::stdout().as_fd().try_clone_to_owned()?;
        let verdict = io::stdin().as_fd().try_clone_to_owned()?;
        Ok(Self { release, verdict })
    }

    /// Where root can open the two pipes, for as long as this is kept.
    pub fn paths(&self) -> [String; 2] {
        [&self.release, &self.verdict]
            .map(|pipe| format!("/proc/{}/fd/{}", std::process::id(), pipe.as_raw_fd()))
    }

    pub fn from_paths(release: &Path, verdict: &Path) -> Result<Self> {
        let open = |path: &Path, writes: bool| -> Result<OwnedFd> {
            let handle = crate::files::handle(path)?;
            anyhow::ensure!(handle.metadata()?.file_type().is_fifo(), "it is no pipe");
            let path = crate::files::path_of(&handle);
            Ok(File::options().read(!writes).write(writes).open(path)?.into())
        };
        let both = || Ok(Self { release: open(release, true)?, verdict: open(verdict, false)? });
        both()
            .map_err(|error: anyhow::Error| error.context("can't reach the command through /proc"))
    }

    pub fn open(self, program: &OsStr) -> Result<()> {
        File::from(self.release).write_all(b"\n").context("the command ended before it started")?;
        let mut number = [0; 4];
        match File::from(self.verdict).read_exact(&mut number) {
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
pub fn hold(
    arguments: &[OsString],
    user: Option<(Uid, Gid)>,
    streams: Streams,
    environment: Vec<(&str, OsString)>,
) -> Result<(u32, Gate)> {
    let (program, arguments) = arguments.split_first().context("there is no command")?;
    let (mut wait_here, release) = io::pipe()?;
    let (verdict, mut tell) = io::pipe()?;
    // An inherited SIG_IGN would have the kernel discard the command's status.
    // SAFETY: the default action runs no code of ours.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
    // SAFETY: the process has one thread, so the child may do anything.
    if let ForkResult::Parent { child } = unsafe { unistd::fork() }.context("can't fork")? {
        return Ok((
            child.as_raw() as u32,
            Gate { release: release.into(), verdict: verdict.into() },
        ));
    }
    drop((release, verdict));
    let mut command = Command::new(program);
    command.args(arguments).envs(environment);
    inherited::hand_on(&mut command);
    match streams {
        Streams::Inherited => inherited::hand_on_closed_streams(),
        Streams::Null => {
            _ = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null())
        }
    }
    let prepared = give_up_privileges(user, &mut command);
    let mut status = failure::OWN_FAILURE;
    if wait_here.read_exact(&mut [0]).is_ok() {
        let error = prepared.err().unwrap_or_else(|| command.exec());
        let _ = tell.write_all(&error.raw_os_error().unwrap_or(libc::EINVAL).to_ne_bytes());
        status = failure::status_of(&cannot_run(program, &error));
    }
    // SAFETY: this ends the child without running the parent's destructors.
    unsafe { libc::_exit(status.into()) }
}

fn give_up_privileges(user: Option<(Uid, Gid)>, command: &mut Command) -> io::Result<()> {
    if let Some((uid, gid)) = user {
        match User::from_uid(uid)? {
            Some(account) => {
                unistd::initgroups(&CString::new(account.name.as_str())?, gid)?;
                command
                    .env("HOME", account.dir)
                    .env("USER", &account.name)
                    .env("LOGNAME", account.name);
            }
            None => unistd::setgroups(&[gid])?,
        }
        unistd::setresgid(gid, gid, gid)?;
        unistd::setresuid(uid, uid, uid)?;
    }
    if !unistd::geteuid().is_root() {
        const CAPABILITY_VERSION_3: u32 = 0x2008_0522;
        let (header, nothing) = ([CAPABILITY_VERSION_3, 0], [0u32; 6]);
        // Emptying the inheritable set empties the ambient one too.
        // SAFETY: the arrays have the layout of the call's header and of its two sets.
        if unsafe { libc::syscall(libc::SYS_capset, header.as_ptr(), nothing.as_ptr()) } < 0 {
            return Err(io::Error::last_os_error());
        }
    }
    Ok(())
}

/// Waits for the command's end, and returns its status as a shell would.
pub fn reap(pid: u32) -> Result<u8> {
    let mut status = 0;
    // nix's own call fails on a real-time signal.
    // SAFETY: the call writes one integer.
    if unsafe { libc::waitpid(pid as i32, &mut status, 0) } < 0 {
        return Err(io::Error::last_os_error()).context("can't wait for the command");
    }
    let status = ExitStatus::from_raw(status);
    Ok(status
        .code()
        .or(status.signal().map(|signal| 128 + signal))
        .map_or(failure::OWN_FAILURE, |it| it as u8))
}
