//! The flags that say how runtimes are asked for the names of their compiled code.

use hotwait_record::{JitPermissions, Target};
use std::ffi::OsString;

#[derive(clap::Args)]
#[command(next_help_heading = ".NET")]
pub struct JitFlags {
    /// Leave a command's environment as it is, though .NET's compiled code then has no names
    #[arg(long)]
    no_jit_env: bool,
    /// Ask a running .NET process for the names of its code, through its own diagnostics socket
    #[arg(long)]
    jit_attach: bool,
}

impl JitFlags {
    /// The variables that a launched command gets.
    pub fn environment(&self) -> Vec<(&'static str, OsString)> {
        if self.no_jit_env { Vec::new() } else { hotwait_runtimes::jit_environment() }
    }

    pub fn permissions(&self, target: &Target) -> JitPermissions {
        let launched = match target {
            Target::Command { pid, .. } if !self.no_jit_env => Some(*pid),
            _ => None,
        };
        JitPermissions { launched, may_attach: self.jit_attach }
    }
}
