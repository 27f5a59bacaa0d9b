//! `hotwait agent`

use super::command::{end_command, role};
use super::jit::JitFlags;
use super::report::command_for;
use super::sending::SendingFlags;
use super::target::TargetFlags;
use super::values;
use anyhow::Result;
use hotwait_agent::{Agent, Settings};
use hotwait_record::bpf::probes::{Loader, Unwinding};
use hotwait_record::bpf::requirements;
use hotwait_record::{Ending, Options, Threshold};
use hotwait_report::model::Rules;
use hotwait_sys::launch::{ExecBarrier, Streams};
use hotwait_sys::signals::{Signals, Terminal};
use hotwait_text::failure::wrong_call;
use hotwait_text::{quoted, say, warn};
use std::cell::RefCell;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

const INTERVALS: std::ops::RangeInclusive<Duration> =
    Duration::from_secs(1)..=Duration::from_secs(60);
const LEAST_DISK_BYTES: u64 = 1_000_000;
const LEAST_MEMORY_BYTES: u64 = 32 << 20;

#[derive(clap::Args)]
#[command(
    after_help = "With no target, every task in hotwait's PID namespace is recorded. A command gets SIGTERM when the agent ends.

Examples:
  sudo hotwait agent
  sudo hotwait report /var/lib/hotwait --from 03:10 --to 03:15
  sudo hotwait agent --otlp http://localhost:4318 --label region=eu-1 --metrics 9464"
)]
pub struct Arguments {
    #[command(flatten)]
    target: TargetFlags,
    /// Keep the captures, and what waits to be sent, in this folder
    #[arg(long, default_value = "/var/lib/hotwait", help_heading = "History")]
    dir: PathBuf,
    /// Keep the history for this long
    #[arg(long, value_name = "T", default_value = "24h", value_parser = values::duration, help_heading = "History")]
    retain: Duration,
    /// Keep the folder within this size, with less detail if need be
    #[arg(long, value_name = "SIZE", default_value = "200MB", value_parser = values::bytes, help_heading = "History")]
    max_disk: u64,
    /// Write and send this often, from 1s to 1m. It is the history's resolution in time
    #[arg(long, value_name = "T", default_value = "10s", value_parser = values::duration, help_heading = "History")]
    interval: Duration,
    #[command(flatten)]
    sending: SendingFlags,
    /// More rules that tell idle waits from stalls
    #[arg(long, value_name = "FILE", help_heading = "Sending")]
    idle_rules: Option<PathBuf>,
    /// Samples per second of CPU time, or low (9), normal (99) or high (997)
    #[arg(short = 'F', long, value_name = "HZ", default_value = "19", value_parser = values::frequency, help_heading = "Cost")]
    freq: u32,
    /// Don't record waits
    #[arg(long, help_heading = "Cost")]
    no_waits: bool,
    /// Don't read the waits of goroutines and asyncio tasks
    #[arg(long, help_heading = "Cost")]
    no_tasks: bool,
    /// Record less, to stay within this share of all CPUs
    #[arg(long, value_name = "PERCENT", default_value = "1%", value_parser = values::percentage, help_heading = "Cost")]
    cpu_budget: f64,
    /// Start afresh, or record less, to stay within this much memory
    #[arg(long, value_name = "SIZE", default_value = "512MiB", value_parser = values::bytes, help_heading = "Cost")]
    max_memory: u64,
    /// Serve /metrics and /healthz on this port of loopback, or on ADDRESS:PORT
    #[arg(long, value_name = "PORT", value_parser = address, help_heading = "Cost")]
    metrics: Option<SocketAddr>,
    #[command(flatten)]
    jit: JitFlags,
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let on_loopback = text
        .trim_start_matches("localhost")
        .trim_start_matches(':')
        .parse()
        .map(|port: u16| (Ipv4Addr::LOCALHOST, port).into());
    on_loopback
        .or_else(|_| text.parse())
        .map_err(|_| "give a port such as 9464, or an address such as 0.0.0.0:9464".to_owned())
}

fn check(arguments: &Arguments) -> Result<()> {
    let faults = [
        (
            !INTERVALS.contains(&arguments.interval),
            "--interval is not from 1s to 1m\n  Give one such as 10s.",
        ),
        (
            arguments.retain < 8 * arguments.interval,
            "--retain is under 8 intervals\n  Keep more, such as 1h.",
        ),
        (
            arguments.max_disk < LEAST_DISK_BYTES,
            "--max-disk is under 1MB\n  Give it a unit, as in 200MB.",
        ),
        (
            arguments.max_memory < LEAST_MEMORY_BYTES,
            "--max-memory is under 32MiB\n  Give it a unit, as in 256MiB.",
        ),
        (arguments.cpu_budget == 0.0, "--cpu-budget is 0\n  Give one such as 0.5%."),
    ];
    faults
        .into_iter()
        .find(|(is_there, _)| *is_there)
        .map_or(arguments.target.check(), |(_, fault)| Err(wrong_call(fault)))
}

pub fn run(arguments: &Arguments) -> Result<u8> {
    check(arguments)?;
    let export = arguments.sending.checked()?;
    let settings = Settings {
        folder: arguments.dir.clone(),
        retain: arguments.retain,
        max_disk_bytes: arguments.max_disk,
        interval: arguments.interval,
        frequency: arguments.freq,
        has_waits: !arguments.no_waits,
        cpu_budget: arguments.cpu_budget,
        max_memory_bytes: arguments.max_memory,
        metrics: arguments.metrics,
        rules: Rules::load(arguments.idle_rules.as_deref())?,
    };
    requirements::check_all()?;
    hotwait_sys::memory::use_one_arena();
    let (target, barrier) = arguments.target.start(Streams::Inherited)?;
    let child = target.command();
    Loader::new()?;
    let runtime = hotwait_record::runtime()?;
    let signals = Signals::take_over(role(&target), Terminal::Commands)?;
    let agent = Rc::new(RefCell::new(Agent::start(settings, export)?));
    let options = Options {
        may_ask_runtimes: arguments.jit.may_ask(&target),
        target,
        follows_children: !arguments.target.no_children,
        duration: None,
        frequency: Some(arguments.freq),
        threshold: (!arguments.no_waits).then_some(Threshold::Auto),
        reads_tasks: !arguments.no_tasks,
        discards_short_waits: false,
        unwinding: Unwinding::Auto,
        keeps_command_lines: false,
        events: Default::default(),
        chunk_length: arguments.interval,
        is_live: true,
    };
    let recorded = runtime.block_on(keep_recording(arguments, options, barrier, &agent, &signals));
    agent.borrow().finish();
    let status = child.map_or(Ok(0), |pid| end_command(pid, &signals));
    runtime.shutdown_background();
    recorded?;
    say(format_args!("Next: {}", command_for(&arguments.dir)));
    status
}

/// One recording lasts as long as the agent, unless it fails or passes the memory budget.
async fn keep_recording(
    arguments: &Arguments,
    mut options: Options,
    mut barrier: Option<ExecBarrier>,
    agent: &Rc<RefCell<Agent>>,
    signals: &Signals,
) -> Result<()> {
    let mut last_error = None;
    loop {
        let (level, is_first) = (agent.borrow().level(), !agent.borrow().has_recorded());
        let announce = || {
            if is_first {
                say(format_args!(
                    "Recording {} at {}, into {}.",
                    options.target.describe(),
                    level.describe(),
                    quoted(&arguments.dir)
                ));
            }
        };
        let mut survivors = None;
        match hotwait_record::record(
            &options,
            barrier.take(),
            Agent::sink(agent),
            signals,
            announce,
        )
        .await
        {
            Ok(summary) => {
                last_error = None;
                if summary.ending != Ending::Unwanted {
                    return Ok(());
                }
                survivors = Some(summary.survivors);
            }
            Err(error) if !agent.borrow().has_recorded() => return Err(error),
            Err(_) if options.target.has_ended() => return Ok(()),
            Err(error) => {
                let message = format!("{error:#}");
                if last_error.replace(message.clone()) != Some(message.clone()) {
                    warn(format_args!("{message}\n  The agent tries again in each interval."));
                }
                if tokio::time::timeout(arguments.interval, signals.end()).await.is_ok() {
                    return Ok(());
                }
            }
        }
        agent.borrow().check_memory()?;
        options.target.prepare_restart(survivors);
    }
}
