//! `--sudo`: the recorder runs as root, and the command stays a child of the user's own hotwait,
//! with all of the user's environment, groups and descriptors.

use super::jit::JitFlags;
use super::record::wait_for;
use crate::failure::OWN_FAILURE;
use crate::kernel::launch;
use crate::kernel::signals::Signals;
use crate::process::needed::find_program;
use crate::record;
use anyhow::{Context, Result, anyhow, bail};
use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

/// `command` is empty where the target is running already. With `leaves_it_to_root`, the raised
/// hotwait starts it.
pub fn raise(command: &[OsString], leaves_it_to_root: bool, jit: &JitFlags) -> Result<u8> {
    let mut sudo = Command::new("sudo");
    sudo.arg("--").arg(std::env::current_exe().context("can't find hotwait's own program")?);
    // The command is all that follows the options.
    let mut options: Vec<OsString> = std::env::args_os().skip(1).collect();
    options.truncate(options.len() - command.len());
    options.pop_if(|last| last == "--");
    sudo.args(options);
    let Some((program, rest)) = command.split_first() else {
        return Err(cannot_raise(sudo.exec()));
    };
    // Root has another PATH.
    let found = find_program(program).map_or(program.clone(), OsString::from);
    if leaves_it_to_root {
        return Err(cannot_raise(sudo.arg("--").arg(found).args(rest).exec()));
    }
    let (pid, gate) = launch::hold(command, None, launch::Streams::Inherited, jit.environment())?;
    // The command's arguments stay out of sudo's log.
    sudo.arg(format!("--held={pid}")).arg("--").arg(found).stdin(gate.verdict).stdout(gate.release);
    let recorder = sudo.spawn();
    // The command gives up once every copy of its gate is closed.
    drop(sudo);
    let mut recorder = recorder.map_err(cannot_raise)?;
    let status =
        record::runtime()?.block_on(async { wait_for(pid, &Signals::take_over()?).await })?;
    match recorder.wait()?.code().and_then(|code| u8::try_from(code).ok()) {
        Some(0) => Ok(status),
        Some(1) => {
            bail!("sudo did not start the recorder\n  Ask for the right to run hotwait with sudo.")
        }
        // The recorder has said why.
        failed => Ok(failed.unwrap_or(OWN_FAILURE)),
    }
}

fn cannot_raise(error: io::Error) -> anyhow::Error {
    anyhow!(
        "can't run sudo: {error}\n  Install it, or run hotwait as root, or with CAP_BPF and CAP_PERFMON."
    )
}
