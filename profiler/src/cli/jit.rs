//! The flags that say whether a runtime may be asked for its allocations.

use hotwait_record::Target;

#[derive(clap::Args)]
#[command(next_help_heading = ".NET")]
pub struct JitFlags {
    /// With --alloc, don't ask a command's .NET processes for their objects
    #[arg(long)]
    no_jit_env: bool,
    /// With --alloc, ask a running .NET process for its objects, through its own diagnostics socket
    #[arg(long)]
    jit_attach: bool,
}

impl JitFlags {
    pub fn may_ask(&self, target: &Target) -> bool {
        self.jit_attach || matches!(target, Target::Command { .. }) && !self.no_jit_env
    }
}
