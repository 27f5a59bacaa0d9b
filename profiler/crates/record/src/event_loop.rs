//! Runs the recorder's steps as timers, signals and the kernel's rings call for them.

use crate::options::Options;
use crate::recorder::{Recorder, Setup};
use crate::sink::Sink;
use crate::summary::{Ending, Summary};
use crate::target::Target;
use anyhow::Result;
use hotwait_sys::launch::ExecBarrier;
use hotwait_sys::signals::Signals;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep};

/// The ring is read at least this often.
const TICK: Duration = Duration::from_millis(250);
/// The least time between two polls, which bounds what a storm of processes costs.
const PAUSE: Duration = Duration::from_millis(1);
/// The same, after the side-band woke us for other people's processes.
const PAUSE_AFTER_FALSE_ALARM: Duration = Duration::from_millis(5);
/// The same, in a recording that is left running. Waking is most of what a poll costs.
const LIVE_PAUSE: Duration = Duration::from_millis(10);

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
    barrier: Option<ExecBarrier>,
    output: Box<dyn Sink>,
    signals: &Signals,
    announce: impl FnOnce(),
) -> Result<Summary> {
    let mut recorder = Recorder::new(options, Setup::attach(options).await?, output).await?;
    let mut readable = Readiness::of(recorder.descriptors())?;
    let command_exit = options.target.command().map(hotwait_sys::fd::pidfd).transpose()?;
    recorder.start()?;
    let started = Instant::now();
    announce();
    if let (Some(barrier), Target::Command { program, .. }) = (barrier, &options.target) {
        barrier.open(program)?;
    }
    recorder.write_first_chunk()?;

    let time_limit =
        sleep(options.duration.unwrap_or(Duration::MAX).saturating_sub(started.elapsed()));
    tokio::pin!(time_limit);
    let mut ticks = interval_at(started + TICK, TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut ticks_in_chunk = 0;
    let ends_with_threads = matches!(options.target, Target::Processes(_));
    let has_ended = |recorder: &Recorder| ends_with_threads && !recorder.has_live_threads();
    let ending = loop {
        recorder.adopt_if_needed()?;
        tokio::select! {
            biased;
            Some(_) = async { Some(command_exit.as_ref()?.readable().await) } => {
                break Ending::TargetEnded;
            }
            () = signals.end() => break Ending::Signalled,
            () = &mut time_limit => break Ending::TimeIsUp,
            _ = ticks.tick() => {
                recorder.tick()?;
                recorder.poll_cgroup();
                if recorder.poll_cpus()? {
                    readable = Readiness::of(recorder.descriptors())?;
                }
                if !recorder.is_wanted() {
                    break Ending::Unwanted;
                }
                ticks_in_chunk += 1;
                let is_due = TICK * ticks_in_chunk >= options.chunk_length;
                if is_due || recorder.has_new_detail() || has_ended(&recorder) {
                    ticks_in_chunk = 0;
                    recorder.write_chunk()?;
                    if has_ended(&recorder) {
                        break Ending::TargetEnded;
                    }
                }
            }
            Some(table) = recorder.next_table() => recorder.add_table(table),
            () = readable.notify.notified() => {
                let had_work = recorder.poll();
                // It blocks, because the runtime's own sleep is woken by each record that the rings
                // get meanwhile.
                std::thread::sleep(match (options.is_live, had_work) {
                    (true, _) => LIVE_PAUSE,
                    (false, true) => PAUSE,
                    (false, false) => PAUSE_AFTER_FALSE_ALARM,
                });
            }
        }
    };
    drop(readable);
    let summary = recorder.stop().await?;
    recorder.symbolize(Summary { ending, ..summary })
}

/// Notifies when any of some descriptors becomes readable.
struct Readiness {
    notify: Arc<Notify>,
    _watchers: JoinSet<()>,
}

impl Readiness {
    fn of<'a>(descriptors: impl Iterator<Item = BorrowedFd<'a>>) -> Result<Self> {
        let notify = Arc::new(Notify::new());
        let mut watchers = JoinSet::new();
        for descriptor in descriptors {
            let watched = hotwait_sys::fd::watch(descriptor)?;
            let notify = Arc::clone(&notify);
            watchers.spawn(async move {
                while let Ok(mut guard) = watched.readable().await {
                    notify.notify_one();
                    if guard.ready().is_read_closed() {
                        break;
                    }
                    guard.clear_ready();
                }
            });
        }
        Ok(Self { notify, _watchers: watchers })
    }
}
