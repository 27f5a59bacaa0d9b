//! `hotwait doctor`

use super::examine::Mapped;
use super::target::check_process;
use anyhow::{Context, Result, bail, ensure};
use hotwait_record::bpf::probes::Unwinding;
use hotwait_record::bpf::requirements;
use hotwait_record::{HIGH_HZ, Options, Summary, Target, Threshold, Writer};
use hotwait_symbolize::KernelSymbols;
use hotwait_sys::clock::{own_cpu_ns, process_cpu_ns};
use hotwait_sys::files::NewFile;
use hotwait_sys::launch;
use hotwait_sys::signals::{Role, Signals, Terminal};
use hotwait_text::failure::OWN_FAILURE;
use hotwait_text::{counted, duration, percent};
use std::io::Write;
use std::path::Path;
use std::time::Duration;

const WORK_NS: u64 = 200_000_000;
const SLEEP: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  sudo hotwait doctor
  sudo hotwait doctor -p 1234")]
pub struct Arguments {
    /// Also check that this process can be recorded
    #[arg(short, long)]
    pid: Option<u32>,
    /// Be the program of the trial recording
    #[arg(long, hide = true)]
    trial_workload: bool,
}

#[derive(Default)]
struct Checklist {
    has_failed: bool,
}

impl Checklist {
    fn note(&mut self, finding: Result<String>) {
        self.has_failed |= finding.is_err();
        Self::print(finding, "FAIL");
    }

    /// For what recording can do without.
    fn print(finding: Result<String>, mark: &str) {
        let (mark, text) = finding.map_or_else(
            |error| (mark, hotwait_sys::descriptors::describe(&error)),
            |found| ("ok", found),
        );
        // The status tells the result even where nobody reads this.
        let _ = writeln!(std::io::stdout(), "{mark:<5} {}", text.replace('\n', "\n    "));
    }
}

pub fn run(arguments: &Arguments) -> Result<u8> {
    if arguments.trial_workload {
        let start_ns = own_cpu_ns();
        while own_cpu_ns() - start_ns < WORK_NS {}
        std::thread::sleep(SLEEP);
        return Ok(0);
    }
    let mut checklist = Checklist::default();
    for check in requirements::ALL {
        checklist.note(check());
    }
    if checklist.has_failed {
        Checklist::print(
            Err(anyhow::anyhow!("the probes and the clock: fix the above first")),
            "skip",
        );
    } else {
        match trial() {
            Ok(summary) => {
                [check_clock, check_waits].iter().for_each(|check| checklist.note(check(&summary)))
            }
            Err(error) => checklist.note(Err(error)),
        }
    }
    let hidden = KernelSymbols::read().warning();
    Checklist::print(
        hidden.map_or(Ok("kernel frames have names".to_owned()), |why| bail!(why)),
        "note",
    );
    Checklist::print(requirements::uprobes(), "note");
    if let Some(pid) = arguments.pid {
        match check_process(pid).and_then(|()| Mapped::by(pid)) {
            Ok(mut mapped) => {
                checklist.note(mapped.check_executables());
                mapped.check_runtimes().for_each(|finding| Checklist::print(finding, "note"));
                mapped
                    .check_tasks()
                    .into_iter()
                    .for_each(|finding| Checklist::print(finding, "note"));
                Checklist::print(check_activity(pid), "note");
            }
            Err(error) => checklist.note(Err(error)),
        }
    }
    Ok(if checklist.has_failed { OWN_FAILURE } else { 0 })
}

/// Records a child that works and sleeps for known times.
fn trial() -> Result<Summary> {
    let program = std::env::current_exe()?.into_os_string();
    let (pid, barrier) = launch::fork_paused(
        &[program.clone(), "doctor".into(), "--trial-workload".into()],
        None,
        launch::Streams::Inherited,
    )?;
    let options = Options {
        target: Target::Command { pid, program, is_child: true },
        follows_children: false,
        duration: None,
        frequency: Some(HIGH_HZ),
        threshold: Some(Threshold::Auto),
        discards_short_waits: false,
        reads_tasks: false,
        unwinding: Unwinding::Auto,
        keeps_command_lines: false,
        may_ask_runtimes: false,
        events: Default::default(),
        chunk_length: hotwait_record::USUAL_CHUNK,
        is_live: false,
    };
    let signals = Signals::take_over(Role::Parent(pid), Terminal::Commands)?;
    let output = Box::new(Writer::new(NewFile::create(Path::new("/dev/null"))?));
    let summary = hotwait_record::runtime()?.block_on(hotwait_record::record(
        &options,
        Some(barrier),
        output,
        &signals,
        || (),
    ));
    launch::reap(pid)?;
    summary
}

fn check_clock(summary: &Summary) -> Result<String> {
    let samples = summary.health.unwound_in_kernel + summary.health.unwound_from_copies;
    let due = summary.running_ns / summary.recording.period_ns;
    let found = format!("{} arrived (about {due} expected)", counted(samples, "CPU sample"));
    ensure!(
        samples > 0 && samples >= due / 2,
        "only {found}\n  The kernel's timers are too coarse or late. Look for CONFIG_HIGH_RES_TIMERS, \
         a clock source other than jiffies, and an overloaded hypervisor."
    );
    let complete = percent(samples - summary.incomplete_samples, samples);
    ensure!(
        summary.incomplete_samples <= samples / 10,
        "{found}, but only {complete} of their stacks reach their root\n  Record a program with -v, and \
         report the reasons that `hotwait report --view summary` gives."
    );
    Ok(format!("the probes load, and {found}; {complete} of stacks reach their root"))
}

fn check_waits(summary: &Summary) -> Result<String> {
    let (slept, seen) = (duration(SLEEP.as_nanos() as u64), duration(summary.wait_ns));
    ensure!(
        u128::from(summary.wait_ns) >= SLEEP.as_nanos() * 9 / 10,
        "a sleep of {slept} was seen as {seen} of waits\n  Record with --no-waits, and report this with `uname -r`."
    );
    Ok(format!("waits are recorded: {seen} off the CPU, in a trial that sleeps for {slept}"))
}

fn check_activity(pid: u32) -> Result<String> {
    const WATCH: Duration = Duration::from_millis(300);
    let cpu_ns = || process_cpu_ns(pid).with_context(|| format!("process {pid} has ended"));
    let before_ns = cpu_ns()?;
    std::thread::sleep(WATCH);
    let ran_ns = cpu_ns()?.saturating_sub(before_ns);
    let watched = duration(WATCH.as_nanos() as u64);
    ensure!(
        ran_ns > 0,
        "process {pid} never ran in {watched}, so it would have no CPU samples\n  Record it while \
         it works, or see where it waits with `hotwait report --view off-cpu`."
    );
    Ok(format!("process {pid} ran for {} of {watched}", duration(ran_ns)))
}
