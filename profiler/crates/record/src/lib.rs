//! Recording: from a target to a capture. It knows nothing of views.

#[expect(unsafe_code, reason = "BPF and perf events have no safe interface")]
pub mod bpf;
mod catalog;
mod cgroups;
mod collectors;
pub mod container;
mod health;
pub mod instrument;
mod message;
pub mod process;
mod recent;
mod recorder;
mod sink;
mod stacks;
mod symbols;
mod target;
mod tree;

pub use collectors::events::{Arrived, Extras};
pub use collectors::threshold::Threshold;
pub use sink::{Sink, Writer};
pub use stacks::jit::Permissions;
pub use target::Target;

use crate::bpf::probes::{Plan, Unwinding};
use anyhow::Result;
use hotwait_capture::schema::{Health, Recording};
use hotwait_runtimes::jit::Leftovers;
use hotwait_sys::launch::Gate;
use hotwait_sys::signals::Signals;
use recorder::Recorder;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep};

/// The samples' resolution in time.
const TICK: Duration = Duration::from_millis(250);
pub const USUAL_CHUNK: Duration = Duration::from_secs(1);
/// The least time between two looks at the rings, which bounds what a storm of processes costs.
const PAUSE: Duration = Duration::from_millis(1);
/// The same, after the side-band woke us for other people's processes.
const PAUSE_AFTER_FALSE_ALARM: Duration = Duration::from_millis(5);
/// The same, in a recording that is left running. Waking is most of what a look costs.
const LIVE_PAUSE: Duration = Duration::from_millis(10);

pub struct Options {
    pub target: Target,
    pub follows_children: bool,
    pub duration: Option<Duration>,
    /// `None` without the clock.
    pub frequency: Option<u32>,
    /// `None` without waits.
    pub threshold: Option<Threshold>,
    pub discards_short_waits: bool,
    pub unwinding: Unwinding,
    pub keeps_command_lines: bool,
    pub extras: Extras,
    pub jit: Permissions,
    /// The threads are swept once in each.
    pub chunk_length: Duration,
    /// Each chunk comes with the names of its frames, from symbol tables alone.
    pub is_live: bool,
}

impl Options {
    fn plan(&self) -> Plan {
        Plan {
            selection: self.target.selection(),
            keeps_command_lines: self.keeps_command_lines,
            follows_children: self.follows_children,
            starts_at_exec: matches!(self.target, Target::Command { .. }),
            frequency: self.frequency,
            records_waits: self.threshold.is_some(),
            discards_short_waits: self.discards_short_waits,
            unwinding: self.unwinding,
            counters: self.extras.counters.clone(),
            records_faults: self.extras.faults,
            allocation_period: self.extras.allocation_period,
            times_calls: !self.extras.timed.is_empty(),
        }
    }
}

/// What a recording came to.
pub struct Summary {
    pub recording: Recording,
    pub health: Health,
    pub elapsed_ns: u64,
    pub threads: u64,
    pub running_ns: u64,
    pub incomplete_samples: u64,
    pub wait_ns: u64,
    pub incomplete_wait_ns: u64,
    /// By view.
    pub events: std::collections::BTreeMap<String, Arrived>,
    pub bytes: u64,
    pub warnings: Vec<String>,
    pub ending: Ending,
    /// The target's processes that still ran at the end.
    pub survivors: Vec<u32>,
    /// Of runtimes that still run. Keep these until the command has ended.
    pub leftovers: Vec<Leftovers>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    TargetEnded,
    TimeIsUp,
    Signalled,
    Unwanted,
}

/// The runtime that [`record`] needs: one thread for the loop, and a few for building tables.
pub fn runtime() -> Result<tokio::runtime::Runtime> {
    let workers = std::thread::available_parallelism().map_or(1, usize::from).clamp(2, 8);
    Ok(tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(workers)
        .build()?)
}

/// `gate` releases a command. `announce` is called once every probe is attached.
pub async fn record(
    options: &Options,
    gate: Option<Gate>,
    output: Box<dyn Sink>,
    signals: &Signals,
    announce: impl FnOnce(),
) -> Result<Summary> {
    let mut recorder = Recorder::prepare(options, output).await?;
    let mut alarm = Alarm::on(recorder.descriptors())?;
    let command_exit = options.target.command().map(hotwait_sys::fd::pidfd).transpose()?;
    recorder.start()?;
    let started = Instant::now();
    announce();
    if let (Some(gate), Target::Command { program, .. }) = (gate, &options.target) {
        gate.open(program)?;
    }
    recorder.write_first_chunk()?;

    let time_limit =
        sleep(options.duration.unwrap_or(Duration::MAX).saturating_sub(started.elapsed()));
    tokio::pin!(time_limit);
    let mut ticks = interval_at(started + TICK, TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut ticks_in_chunk = 0;
    let ending = loop {
        recorder.adopt_strays()?;
        tokio::select! {
            biased;
            Some(_) = async { Some(command_exit.as_ref()?.readable().await) } => {
                break Ending::TargetEnded;
            }
            () = signals.end() => break Ending::Signalled,
            () = &mut time_limit => break Ending::TimeIsUp,
            _ = ticks.tick() => {
                let side = recorder.flip_counts();
                // Probes that chose the old side are done with it within microseconds.
                pause(PAUSE);
                recorder.drain_counts(side)?;
                recorder.look_for_restart();
                if recorder.look_for_new_cpus()? {
                    alarm = Alarm::on(recorder.descriptors())?;
                }
                if !recorder.is_wanted() {
                    break Ending::Unwanted;
                }
                ticks_in_chunk += 1;
                let ends_with_threads = matches!(options.target, Target::Processes(_));
                if TICK * ticks_in_chunk >= options.chunk_length || ends_with_threads && recorder.is_deserted() {
                    ticks_in_chunk = 0;
                    recorder.write_chunk()?;
                    if ends_with_threads && recorder.is_deserted() {
                        break Ending::TargetEnded;
                    }
                }
            }
            Some(table) = recorder.next_table() => recorder.add_table(table),
            () = alarm.rung.notified() => {
                let had_work = recorder.poll();
                pause(match (options.is_live, had_work) {
                    (true, _) => LIVE_PAUSE,
                    (false, true) => PAUSE,
                    (false, false) => PAUSE_AFTER_FALSE_ALARM,
                });
            }
        }
    };
    drop(alarm);
    recorder.finish(ending).await
}

/// It blocks, because the runtime's own sleep is woken by each record that the rings get meanwhile.
fn pause(length: Duration) {
    std::thread::sleep(length);
}

/// Rings when any of some descriptors has news.
struct Alarm {
    rung: Arc<Notify>,
    _watchers: JoinSet<()>,
}

impl Alarm {
    fn on<'a>(descriptors: impl Iterator<Item = BorrowedFd<'a>>) -> Result<Self> {
        let rung = Arc::new(Notify::new());
        let mut watchers = JoinSet::new();
        for descriptor in descriptors {
            let watched = hotwait_sys::fd::watch(descriptor)?;
            let rung = Arc::clone(&rung);
            watchers.spawn(async move {
                while let Ok(mut news) = watched.readable().await {
                    rung.notify_one();
                    if news.ready().is_read_closed() {
                        break;
                    }
                    news.clear_ready();
                }
            });
        }
        Ok(Self { rung, _watchers: watchers })
    }
}

/// The settings of every property test: the same cases in each run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
