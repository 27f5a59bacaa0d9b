//! `hotwait record`

use super::command::role;
use super::destination::{Destination, Format};
use super::events::EventFlags;
use super::jit::JitFlags;
use super::target::TargetFlags;
use super::{report, sudo, summary, values};
use anyhow::Result;
use hotwait_record::Writer;
use hotwait_record::bpf::probes::Unwinding;
use hotwait_record::bpf::requirements;
use hotwait_record::{Ending, EventConfig, Options, Target, Threshold};
use hotwait_sys::files::NewFile;
use hotwait_sys::launch;
use hotwait_sys::launch::{ExecBarrier, Streams};
use hotwait_sys::signals::{Signals, Terminal};
use hotwait_sys::users;
use hotwait_text::failure::wrong_call;
use hotwait_text::say;
use std::path::PathBuf;
use std::time::Duration;

#[derive(clap::Args)]
#[command(after_help = "With no target, every task in hotwait's PID namespace is recorded.

Examples:
  hotwait record --sudo -o profile.html -- xz -k big.file
  sudo hotwait record -p 1234 -d 30s
  sudo hotwait record --container web -d 30s
  sudo hotwait record --alloc --time-calls 'parse_*' -- ./server
  sudo hotwait record -d 10s")]
pub struct Arguments {
    #[command(flatten)]
    target: TargetFlags,
    /// Stop after this long [default: when the target ends, or at SIGINT or SIGTERM]
    #[arg(short, long, value_parser = values::duration, help_heading = "Recording")]
    duration: Option<Duration>,
    /// The capture; or a .svg, .html, .folded or .pb.gz report, with the capture beside it
    #[arg(short, long, value_name = "FILE", default_value = report::DEFAULT_CAPTURE, help_heading = "Recording")]
    output: PathBuf,

    /// Samples per second of CPU, or low (9), normal (99) or high (997) [default: high for
    /// a command or pid, else normal]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = values::frequency, help_heading = "What to collect")]
    freq: Option<u32>,
    /// Don't sample the CPU
    #[arg(long, conflicts_with = "freq", help_heading = "What to collect")]
    no_clock: bool,
    /// Don't record waits
    #[arg(long, conflicts_with_all = ["wait_threshold", "discard_short_waits"], help_heading = "What to collect")]
    no_waits: bool,
    /// Don't read the waits of goroutines and asyncio tasks
    #[arg(long, help_heading = "What to collect")]
    no_tasks: bool,
    /// Waits of at least T each get their stacks, and shorter ones are sampled by duration. 0 takes
    /// all; auto is about 1ms, and also thins the stacks of waits that repeat
    #[arg(long, value_name = "T", value_parser = values::threshold, default_value = "auto", help_heading = "What to collect")]
    wait_threshold: Threshold,
    /// Waits under T get no stack; their time is shown as [short waits]
    #[arg(long, help_heading = "What to collect")]
    discard_short_waits: bool,
    /// Keep each process's arguments, for --view processes. They may hold secrets
    #[arg(long, help_heading = "What to collect")]
    command_lines: bool,

    /// How user stacks are unwound
    #[arg(long, value_name = "HOW", default_value = "auto", help_heading = "What to collect")]
    unwind: Unwinding,

    #[command(flatten)]
    events: EventFlags,
    #[command(flatten)]
    jit: JitFlags,

    /// Where privileges are lacking, raise only the recorder through sudo
    #[arg(long, help_heading = "Privileges")]
    sudo: bool,
    /// Under sudo, run the command as root and not as the user who invoked it
    #[arg(long, requires = "command", help_heading = "Privileges")]
    as_root: bool,
    /// For --sudo: the command is this process, held by the gate on stdout and stdin
    #[arg(long, hide = true, requires = "command")]
    held: Option<u32>,
}

pub fn run(arguments: &Arguments) -> Result<u8> {
    let (capture, report) = destinations(arguments)?;
    arguments.target.check()?;
    arguments.events.check(arguments.target.is_given(), arguments.target.command.first())?;
    if arguments.no_clock && arguments.no_waits && !arguments.events.are_given() {
        return Err(wrong_call(
            "--no-clock cannot be used with --no-waits alone, which leaves nothing to record\n  Leave one of them out.",
        ));
    }
    if arguments.sudo && sudo::is_needed() {
        return sudo::record(&arguments.target.command, arguments.as_root);
    }
    requirements::check_all()?;
    let events = arguments.events.config()?;
    let (target, barrier) = find_target(arguments)?;
    let file = NewFile::create(&capture)?;
    let lock = file.lock()?;
    let report = report
        .map(|format| {
            NewFile::create(&arguments.output).map(|file| Destination::file(file, format))
        })
        .transpose()?;
    let mut output = Box::new(Writer::new(file));
    // A disk that is full shows now, before the command has run.
    output.write_header()?;
    let signals = Signals::take_over(role(&target), Terminal::Commands)?;
    let options = options(arguments, target, events);
    let runtime = hotwait_record::runtime()?;
    let announce = || say(summary::opening(&options));
    let recorded =
        runtime.block_on(hotwait_record::record(&options, barrier, output, &signals, announce));
    let mut is_command_running = false;
    let reported = recorded.and_then(|summary| {
        is_command_running = summary.ending == Ending::TimeIsUp;
        let capture = lock.current_path()?;
        summary::print(&summary, &capture);
        if let Some(destination) = report {
            report::after_recording(&capture, destination)?;
        }
        summary::print_next(&capture);
        Ok(())
    });
    drop(lock);
    // Whatever became of the recording, the command runs on unharmed.
    let status = match options.target {
        Target::Command { pid, is_child: true, .. } => {
            if is_command_running {
                say("The command is still running, and hotwait waits for it. Ctrl-C ends it.");
            }
            launch::reap(pid)
        }
        _ => Ok(0),
    };
    runtime.shutdown_background();
    reported.and(status)
}

/// Waits for a command that is another's child, or for a signal.
/// The capture's path, and the format of the report that `-o` names, if it names one.
fn destinations(arguments: &Arguments) -> Result<(PathBuf, Option<Format>)> {
    let output = &arguments.output;
    if output == "-" {
        return Err(wrong_call(
            "a capture can't go to stdout, which is the command's\n  Name a file with -o.",
        ));
    }
    Ok(super::destination::capture_and_report(output))
}

fn find_target(arguments: &Arguments) -> Result<(Target, Option<ExecBarrier>)> {
    let Some(program) = arguments.target.command.first().cloned() else {
        return Ok((arguments.target.running()?, None));
    };
    let (pid, barrier) = match arguments.held {
        Some(pid) => (pid, ExecBarrier::from_standard_streams()?),
        None => launch::fork_paused(
            &arguments.target.command,
            users::sudo_user().filter(|_| !arguments.as_root),
            Streams::Inherited,
        )?,
    };
    Ok((Target::Command { pid, program, is_child: arguments.held.is_none() }, Some(barrier)))
}

fn options(arguments: &Arguments, target: Target, events: EventConfig) -> Options {
    let usual_hz = values::usual_hz(&target);
    Options {
        may_ask_runtimes: arguments.jit.may_ask(&target),
        target,
        follows_children: !arguments.target.no_children,
        duration: arguments.duration,
        frequency: (!arguments.no_clock).then(|| arguments.freq.unwrap_or(usual_hz)),
        threshold: (!arguments.no_waits).then_some(arguments.wait_threshold),
        reads_tasks: !arguments.no_tasks,
        discards_short_waits: arguments.discard_short_waits,
        unwinding: arguments.unwind,
        keeps_command_lines: arguments.command_lines,
        events,
        chunk_length: hotwait_record::USUAL_CHUNK,
        is_live: false,
    }
}
