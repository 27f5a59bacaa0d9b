//! `hotwait top`

use super::command::{end_command, role};
use super::jit::JitFlags;
use super::target::TargetFlags;
use super::{sudo, values};
use crate::top::Display;
use anyhow::Result;
use hotwait_record::bpf::probes::Unwinding;
use hotwait_record::bpf::requirements;
use hotwait_record::{Ending, Options, Target, Threshold};
use hotwait_report::model::Rules;
use hotwait_sys::launch::{ExecBarrier, Streams};
use hotwait_sys::signals::{Role, Signals, Terminal};
use hotwait_text::failure::wrong_call;
use hotwait_text::{printable, say, warn};
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::time::Duration;

const MAX_WINDOW: Duration = Duration::from_secs(600);

#[derive(clap::Args)]
#[command(
    after_help = "With no target, every task in hotwait's PID namespace is shown. A command's input and output \
go nowhere, and it gets SIGTERM when top ends.

Examples:
  sudo hotwait top
  sudo hotwait top -p 1234 --window 30s
  hotwait top --sudo --container web"
)]
pub struct Arguments {
    #[command(flatten)]
    target: TargetFlags,
    /// Show the last T, up to 10 minutes
    #[arg(long, value_name = "T", default_value = "10s", value_parser = values::duration, help_heading = "What to show")]
    window: Duration,
    /// Samples per second of CPU, or low (9), normal (99) or high (997) [default: high for
    /// a command or pid, else normal]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = values::frequency, help_heading = "What to show")]
    freq: Option<u32>,
    /// More rules that tell idle waits, which are hidden, from stalls
    #[arg(long, value_name = "FILE", help_heading = "What to show")]
    idle_rules: Option<PathBuf>,
    #[command(flatten)]
    jit: JitFlags,
    /// Where privileges are lacking, get them through sudo
    #[arg(long, help_heading = "Privileges")]
    sudo: bool,
    /// For --sudo: the command is this process, held by the two pipes that --gate names
    #[arg(long, hide = true, requires = "command")]
    held: Option<u32>,
    #[arg(long, hide = true, requires = "held")]
    gate: Vec<PathBuf>,
}

pub fn run(arguments: &Arguments) -> Result<u8> {
    let flags = &arguments.target;
    flags.check()?;
    if arguments.window > MAX_WINDOW {
        return Err(wrong_call(
            "--window is over 10 minutes\n  For longer, use `hotwait record -d`.",
        ));
    }
    if !(io::stdin().is_terminal() && io::stdout().is_terminal()) {
        return Err(wrong_call(
            "top needs a terminal\n  In a script, use `hotwait record -d 10s` and `hotwait report`.",
        ));
    }
    let rules = Rules::load(arguments.idle_rules.as_deref())?;
    if arguments.sudo && sudo::is_needed() {
        return sudo::top(&flags.command);
    }
    requirements::check_all()?;
    let (target, mut gate) = match (arguments.held, &arguments.gate[..], flags.command.first()) {
        (Some(pid), [release, verdict], Some(program)) => (
            Target::Command { pid, program: program.clone(), is_child: false },
            Some(ExecBarrier::from_paths(release, verdict)?),
        ),
        _ => flags.start(Streams::Null)?,
    };
    let role = role(&target);
    let signals = Signals::take_over(role, Terminal::Ours)?;
    let mut options = Options {
        frequency: Some(arguments.freq.unwrap_or(values::usual_hz(&target))),
        may_ask_runtimes: arguments.jit.may_ask(&target),
        target,
        follows_children: !flags.no_children,
        duration: None,
        threshold: Some(Threshold::Auto),
        discards_short_waits: false,
        reads_tasks: true,
        unwinding: Unwinding::Auto,
        keeps_command_lines: false,
        events: Default::default(),
        chunk_length: hotwait_record::USUAL_CHUNK,
        is_live: true,
    };
    let runtime = hotwait_record::runtime()?;
    let display = Display::start(arguments.window, rules)?;
    let recorded = loop {
        let recorded = runtime.block_on(hotwait_record::record(
            &options,
            gate.take(),
            display.feed(),
            &signals,
            || (),
        ));
        if !recorded.as_ref().is_ok_and(|it| it.ending == Ending::Unwanted) || !display.is_open() {
            break recorded;
        }
        options.target.prepare_restart(recorded.ok().map(|it| it.survivors));
    };
    let shown = display.close();
    if let Role::Parent(pid) = role {
        end_command(pid, &signals)?;
    }
    runtime.shutdown_background();
    let summary = recorded?;
    summary.warnings.iter().for_each(|warning| warn(printable(warning)));
    if summary.ending == Ending::TargetEnded {
        say(format_args!("The target, {}, has ended.", summary.recording.target));
    }
    shown.map(|()| 0)
}
