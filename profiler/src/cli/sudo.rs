//! `--sudo`: the recorder runs as root, and the command stays a child of the user's own hotwait,
//! with all of the user's environment, groups and descriptors.

use super::command::end_command;
use anyhow::{Context, Result, anyhow, bail};
use hotwait_record::bpf::requirements;
use hotwait_record::process::needed::find_program;
use hotwait_sys::inherited;
use hotwait_sys::launch;
use hotwait_sys::launch::Streams;
use hotwait_sys::signals;
use hotwait_sys::signals::{Role, Signals, Terminal};
use hotwait_text::failure::OWN_FAILURE;
use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

pub fn is_needed() -> bool {
    !hotwait_sys::users::is_root() && requirements::privileges().is_err()
}

/// `command` is empty where the target is running already. With `as_root`, the hotwait under sudo starts it.
pub fn record(command: &[OsString], as_root: bool) -> Result<u8> {
    let mut sudo = same_invocation(command)?;
    if command.is_empty() || as_root {
        return Err(replace_with(sudo, command));
    }
    let (pid, barrier) = launch::fork_paused(command, None, Streams::Inherited)?;
    sudo.arg(format!("--held={pid}")).stdin(barrier.exec_error).stdout(barrier.release);
    let recorder = spawn(sudo, command)?;
    let _signals = Signals::take_over(Role::Parent(pid), Terminal::Commands)?;
    let status = launch::reap(pid)?;
    failure_of(recorder).map(|failure| failure.unwrap_or(status))
}

/// The hotwait under sudo needs its standard streams for the terminal, so it finds the gate in /proc.
pub fn top(command: &[OsString]) -> Result<u8> {
    let mut sudo = same_invocation(command)?;
    if command.is_empty() {
        return Err(replace_with(sudo, command));
    }
    let (pid, barrier) = launch::fork_paused(command, None, Streams::Null)?;
    sudo.arg(format!("--held={pid}")).args(barrier.paths().map(|path| format!("--gate={path}")));
    let recorder = spawn(sudo, command)?;
    let signals = Signals::take_over(Role::Parent(pid), Terminal::Ours)?;
    let failure = failure_of(recorder);
    drop(barrier);
    end_command(pid, &signals)?;
    failure.map(|failure| failure.unwrap_or(0))
}

/// This hotwait through sudo, with all that precedes the command.
fn same_invocation(command: &[OsString]) -> Result<Command> {
    let mut sudo = Command::new("sudo");
    sudo.arg("--").arg(std::env::current_exe().context("can't find hotwait's own program")?);
    let mut options: Vec<OsString> = std::env::args_os().skip(1).collect();
    options.truncate(options.len() - command.len());
    options.pop_if(|last| last == "--");
    sudo.args(options);
    Ok(sudo)
}

/// Root has another PATH.
fn add_program(sudo: &mut Command, command: &[OsString]) {
    if let Some(program) = command.first() {
        sudo.arg("--").arg(find_program(program).map_or(program.clone(), OsString::from));
    }
}

fn replace_with(mut sudo: Command, command: &[OsString]) -> anyhow::Error {
    add_program(&mut sudo, command);
    inherited::restore_for(&mut sudo);
    cannot_run_sudo(sudo.args(command.iter().skip(1)).exec())
}

/// It takes `sudo` and its copy of the gate with it: the command gives up once every copy is closed.
fn spawn(mut sudo: Command, command: &[OsString]) -> Result<Child> {
    // The command's arguments stay out of sudo's log.
    add_program(&mut sudo, command);
    signals::ignore_commands_signals(&mut sudo);
    sudo.spawn().map_err(cannot_run_sudo)
}

fn failure_of(mut recorder: Child) -> Result<Option<u8>> {
    match recorder.wait()?.code().and_then(|code| u8::try_from(code).ok()) {
        Some(0) => Ok(None),
        Some(1) => {
            bail!("sudo did not start the recorder\n  Ask for the right to run hotwait with sudo.")
        }
        // The recorder has said why.
        failed => Ok(Some(failed.unwrap_or(OWN_FAILURE))),
    }
}

fn cannot_run_sudo(error: io::Error) -> anyhow::Error {
    anyhow!(
        "can't run sudo: {error}\n  Install it, or run hotwait as root, or with CAP_BPF and CAP_PERFMON."
    )
}
