//! `hotwait record`

use super::report::{self, Format};
use super::{closing, sudo, values};
use crate::capture::Writer;
use crate::container::{Selected, Wanted};
use crate::failure::wrong_call;
use crate::files::{self, NewFile};
use crate::kernel::launch::{self, Gate};
use crate::kernel::probes::Unwinding;
use crate::kernel::requirements;
use crate::kernel::signals::Signals;
use crate::process::procfs;
use crate::record::{self, Ending, Options, Target, Threshold};
use crate::text::say;
use anyhow::{Result, bail};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

#[derive(clap::Args)]
#[command(after_help = "With no target, every task in hotwait's PID namespace is recorded.

Examples:
  hotwait record --sudo -o flame.svg -- xz -k big.file
  sudo hotwait record -p 1234 -d 30s
  sudo hotwait record --container web -d 30s
  sudo hotwait record -d 10s")]
pub struct Arguments {
    /// Record this command and its descendants, from its exec until it exits
    #[arg(trailing_var_arg = true, group = "target", help_heading = "Target")]
    pub command: Vec<OsString>,
    /// Record running processes, with their threads and descendants
    #[arg(short, long, value_delimiter = ',', group = "target", help_heading = "Target")]
    pid: Vec<u32>,
    /// Record a cgroup and those beneath it: its folder, or its path in /proc/PID/cgroup
    #[arg(long, value_name = "PATH", group = "target", help_heading = "Target")]
    cgroup: Option<PathBuf>,

    /// Record a container, by its name or the start of its id; or a systemd unit
    #[arg(long, value_name = "ID", group = "target", help_heading = "Target")]
    container: Option<String>,

    /// Record a Kubernetes pod
    #[arg(long, value_name = "NS/NAME", group = "target", help_heading = "Target")]
    pod: Option<String>,

    /// Record the processes of this name, later ones too; repeatable
    #[arg(long, value_name = "NAME", group = "target", help_heading = "Target")]
    comm: Vec<OsString>,

    /// Leave out the descendants of the command or the processes
    #[arg(long, help_heading = "Target")]
    no_children: bool,

    /// Stop after this long [default: when the target ends, or at SIGINT or SIGTERM]
    #[arg(short, long, value_parser = values::duration)]
    duration: Option<Duration>,
    /// The capture; or a .svg or .folded report, with the capture beside it
    #[arg(short, long, value_name = "FILE", default_value = report::DEFAULT_CAPTURE)]
    output: PathBuf,

    /// Clock samples per second of CPU, or low (9), normal (99) or high (997) [default: high for
    /// a command or pid, else normal]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = values::frequency, help_heading = "What to collect")]
    freq: Option<u32>,
    /// Leave out the clock
    #[arg(long, conflicts_with_all = ["freq", "no_waits"], help_heading = "What to collect")]
    no_clock: bool,
    /// Leave out the scheduler's probes
    #[arg(long, conflicts_with_all = ["wait_threshold", "discard_short_waits"], help_heading = "What to collect")]
    no_waits: bool,
    /// Waits of at least T each get their stacks, and shorter ones are sampled by duration. 0 takes
    /// all; auto starts at 1ms and moves to keep the cost low
    #[arg(long, value_name = "T", value_parser = values::threshold, default_value = "auto", help_heading = "What to collect")]
    wait_threshold: Threshold,
    /// Waits under T get no stack; their time stands under [short waits]
    #[arg(long, help_heading = "What to collect")]
    discard_short_waits: bool,
    /// Keep each process's arguments, for --view processes. They may hold secrets
    #[arg(long, help_heading = "What to collect")]
    command_lines: bool,

    /// How user stacks are unwound
    #[arg(long, value_name = "HOW", default_value = "auto", help_heading = "What to collect")]
    unwind: Unwinding,

    /// Where privileges are lacking, raise only the recorder through sudo
    #[arg(long, help_heading = "Privileges")]
    sudo: bool,
    /// Under sudo, run the command as root and not as the user who invoked it
    #[arg(long, requires = "command", help_heading = "Privileges")]
    pub as_root: bool,
    /// For --sudo: the command is this process, held by the gate on stdout and stdin
    #[arg(long, hide = true, requires = "command")]
    held: Option<u32>,
}

pub fn run(arguments: &Arguments) -> Result<u8> {
    let (capture, report) = destinations(arguments)?;
    if arguments.no_children && arguments.command.is_empty() && arguments.pid.is_empty() {
        return Err(wrong_call("--no-children needs a target\n  Give -p PID, or -- COMMAND."));
    }
    if let Some(path) = arguments.comm.iter().find(|name| {
        name.is_empty()
            || name.as_encoded_bytes().starts_with(b"/")
            || name.as_encoded_bytes().starts_with(b"./")
    }) {
        return Err(wrong_call(format!(
            "no process is named {}\n  Give --comm a name without its folder, as `ps -o comm` shows it.",
            crate::text::quoted(path)
        )));
    }
    arguments.pid.iter().try_for_each(|pid| check_process(*pid))?;
    if arguments.sudo && !nix::unistd::geteuid().is_root() && requirements::privileges().is_err() {
        return sudo::raise(arguments);
    }
    requirements::check_all()?;
    let (target, gate) = find_target(arguments)?;
    let output = Writer::new(NewFile::create(&capture)?);
    let report = report
        .map(|format| NewFile::create(&arguments.output).map(|file| (format, file)))
        .transpose()?;
    let options = options(arguments, target);
    raise_descriptor_limit();
    let runtime = record::runtime()?;
    let signals = runtime.block_on(async { Signals::take_over() })?;
    let announce = || say(closing::opening(&options));
    let recorded = runtime.block_on(record::record(&options, gate, output, &signals, announce));
    let mut is_command_running = false;
    let reported = recorded.and_then(|summary| {
        is_command_running = summary.ending == Ending::TimeIsUp;
        closing::print(&summary, &capture);
        if let Some((format, file)) = report {
            report::after_recording(&capture, format, file)?;
        }
        closing::print_next(&capture);
        Ok(())
    });
    // Whatever became of the recording, the command runs on unharmed.
    let status = match options.target {
        Target::Command { pid, is_child: true, .. } => {
            if is_command_running {
                say("The command is still running, and hotwait waits for it. Ctrl-C ends it.");
            }
            runtime.block_on(wait_for(pid, &signals))
        }
        _ => Ok(0),
    };
    runtime.shutdown_background();
    reported.and(status)
}

/// Waits for a command, passing signals on to it, and returns its status.
pub async fn wait_for(pid: u32, signals: &Signals) -> Result<u8> {
    let exit = crate::kernel::exit_notice(pid)?;
    loop {
        tokio::select! {
            _ = exit.readable() => return launch::reap(pid),
            request = signals.next() => request?.pass_on(pid),
        }
    }
}

/// The capture's path, and the format of the report that `-o` names, if it names one.
fn destinations(arguments: &Arguments) -> Result<(PathBuf, Option<Format>)> {
    let output = &arguments.output;
    if output == "-" {
        return Err(wrong_call(
            "a capture can't go to stdout, which is the command's\n  Name a file with -o.",
        ));
    }
    Ok(match Format::of_path(output)? {
        Some(format @ (Format::Svg | Format::Folded)) => {
            (output.with_extension("hotwait"), Some(format))
        }
        _ => (output.clone(), None),
    })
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

fn find_target(arguments: &Arguments) -> Result<(Target, Option<Gate>)> {
    let Some(program) = arguments.command.first().cloned() else {
        return Ok((running_target(arguments)?, None));
    };
    let (pid, gate) = match arguments.held {
        Some(pid) => (pid, Gate::from_standard_streams()?),
        None => {
            launch::hold(&arguments.command, files::sudo_user().filter(|_| !arguments.as_root))?
        }
    };
    Ok((Target::Command { pid, program, is_child: arguments.held.is_none() }, Some(gate)))
}

fn running_target(arguments: &Arguments) -> Result<Target> {
    let Arguments { cgroup, container, pod, comm, pid, .. } = arguments;
    let wanted = cgroup
        .as_deref()
        .map(Wanted::Cgroup)
        .or(container.as_deref().map(Wanted::Container))
        .or(pod.as_deref().map(Wanted::Pod));
    Ok(match wanted {
        Some(wanted) => Target::Cgroup(Selected::find(&wanted)?),
        None if !comm.is_empty() => Target::Names(comm.clone()),
        None if !pid.is_empty() => Target::Processes(pid.clone()),
        None => Target::Host,
    })
}

fn options(arguments: &Arguments, target: Target) -> Options {
    let usual_hz = if target.is_focused() { values::HIGH_HZ } else { values::NORMAL_HZ };
    Options {
        target,
        follows_children: !arguments.no_children,
        duration: arguments.duration,
        frequency: (!arguments.no_clock).then(|| arguments.freq.unwrap_or(usual_hz)),
        threshold: (!arguments.no_waits).then_some(arguments.wait_threshold),
        discards_short_waits: arguments.discard_short_waits,
        unwinding: arguments.unwind,
        keeps_command_lines: arguments.command_lines,
    }
}

/// Each CPU and each executable takes descriptors. A command has been forked by now, with its own limit.
pub fn raise_descriptor_limit() {
    if let Ok((_, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        // What can't be opened later is reported then.
        let _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
    }
}
