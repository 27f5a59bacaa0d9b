//! The flags that say what is recorded.

use anyhow::{Result, bail};
use hotwait_record::Target;
use hotwait_record::bpf::requirements;
use hotwait_record::container::{CgroupQuery, TargetCgroup};
use hotwait_sys::launch;
use hotwait_sys::launch::{ExecBarrier, Streams};
use hotwait_sys::procfs;
use hotwait_sys::users;
use hotwait_text::failure::wrong_call;
use std::ffi::OsString;
use std::path::PathBuf;

#[derive(clap::Args)]
#[command(next_help_heading = "Target")]
pub struct TargetFlags {
    /// This command and its descendants, from its exec until it exits
    #[arg(trailing_var_arg = true, group = "target")]
    pub command: Vec<OsString>,
    /// Running processes, with their threads and descendants
    #[arg(short, long, value_delimiter = ',', group = "target")]
    pid: Vec<u32>,
    /// A cgroup and those beneath it: its folder, or its path in /proc/PID/cgroup
    #[arg(long, value_name = "PATH", group = "target")]
    cgroup: Option<PathBuf>,
    /// A container, by its name or the start of its id; or a systemd unit
    #[arg(long, value_name = "ID", group = "target")]
    container: Option<String>,
    /// A Kubernetes pod
    #[arg(long, value_name = "NS/NAME", group = "target")]
    pod: Option<String>,
    /// The processes of this name, later ones too; repeatable
    #[arg(long, value_name = "NAME", group = "target")]
    comm: Vec<OsString>,
    /// Leave out the descendants of the command or the processes
    #[arg(long)]
    pub no_children: bool,
}

impl TargetFlags {
    pub fn check(&self) -> Result<()> {
        if self.no_children && self.command.is_empty() && self.pid.is_empty() {
            return Err(wrong_call("--no-children needs a target\n  Give -p PID, or -- COMMAND."));
        }
        if let Some(path) = self.comm.iter().find(|name| {
            name.is_empty()
                || name.as_encoded_bytes().starts_with(b"/")
                || name.as_encoded_bytes().starts_with(b"./")
        }) {
            return Err(wrong_call(format!(
                "no process is named {}\n  Give --comm a name without its folder, as `ps -o comm` shows it.",
                hotwait_text::quoted(path)
            )));
        }
        self.pid.iter().try_for_each(|pid| check_process(*pid))
    }

    pub fn is_given(&self) -> bool {
        let Self { command, pid, cgroup, container, pod, comm, .. } = self;
        !(command.is_empty() && pid.is_empty() && comm.is_empty())
            || cgroup.is_some()
            || container.is_some()
            || pod.is_some()
    }

    /// A command is forked, and held at the gate.
    pub fn start(&self, streams: Streams) -> Result<(Target, Option<ExecBarrier>)> {
        let Some(program) = self.command.first().cloned() else {
            return Ok((self.running()?, None));
        };
        let (pid, gate) = launch::fork_paused(&self.command, users::sudo_user(), streams)?;
        Ok((Target::Command { pid, program, is_child: true }, Some(gate)))
    }

    /// The target, unless it is a command.
    pub fn running(&self) -> Result<Target> {
        let Self { cgroup, container, pod, comm, pid, .. } = self;
        let wanted = cgroup
            .as_deref()
            .map(CgroupQuery::Cgroup)
            .or(container.as_deref().map(CgroupQuery::Container))
            .or(pod.as_deref().map(CgroupQuery::Pod));
        Ok(match wanted {
            Some(wanted) => Target::Cgroup(TargetCgroup::find(&wanted)?),
            None if !comm.is_empty() => Target::Names(comm.clone()),
            None if !pid.is_empty() => Target::Processes(pid.clone()),
            None => Target::Host,
        })
    }
}

pub fn check_process(pid: u32) -> Result<()> {
    requirements::proc()?;
    let Some(leader) = procfs::status_field(pid, "Tgid") else {
        bail!(
            "there is no process {pid} in this PID namespace\n  Look its pid up again, with pgrep \
             or ps. Outside a container, a process has another pid than inside it."
        );
    };
    if leader != pid.to_string() {
        bail!(
            "{pid} is a thread of process {leader}\n  Record -p {leader}, and report with --tid {pid}."
        );
    }
    Ok(())
}
