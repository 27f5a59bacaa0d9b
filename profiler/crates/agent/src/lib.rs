//! The recorder, left running. Each recording becomes one capture in a folder. The next begins when that
//! file is old or large, or when a budget calls for other probes; so all that a recording has piled up in
//! memory goes with it.

mod budget;
mod excerpt;
pub mod export;
mod glossary;
mod history;
mod metrics;
mod samples;
mod store;
mod thin;
mod totals;
mod usage;
mod waits;

pub use budget::Level;

use crate::export::Exporter;
use anyhow::{Result, ensure};
use budget::Ladder;
use history::History;
use hotwait_capture::schema::{Chunk, Health, Loss};
use hotwait_capture::sum;
use hotwait_record::Sink;
use hotwait_report::model::{Filter, Profile, Rules};
use hotwait_text::{date, say, size, warn};
use metrics::Status;
use std::cell::RefCell;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use store::Store;
use usage::CpuMeter;

/// It is unhealthy after this many intervals in which nothing was written, and a recording's start.
const SILENT_INTERVALS: u32 = 3;
const START_WITHIN: Duration = Duration::from_secs(10);
const LAST_DELIVERY_WITHIN: Duration = Duration::from_secs(5);

pub struct Settings {
    pub folder: PathBuf,
    pub retain: Duration,
    pub max_disk_bytes: u64,
    pub interval: Duration,
    pub frequency: u32,
    pub has_waits: bool,
    /// As a part of all CPUs.
    pub cpu_budget: f64,
    pub max_memory_bytes: u64,
    pub metrics: Option<SocketAddr>,
    pub rules: Rules,
}

pub struct Agent {
    settings: Settings,
    store: Store,
    exporter: Option<Arc<Exporter>>,
    ladder: Ladder,
    status: Arc<Mutex<Status>>,
    /// As the first recording names it. The later ones know a command only by its pid.
    target: Option<String>,
    /// Of the recording that goes on.
    run: Run,
    is_out_of_steps: bool,
    is_out_of_memory: bool,
}

#[derive(Default)]
struct Run {
    history: History,
    meter: CpuMeter,
    health: Health,
    intervals: u32,
    start_local_ns: u64,
    is_over: bool,
}

/// Where one recording's chunks go.
struct Feed(Rc<RefCell<Agent>>);

impl Sink for Feed {
    fn append(&mut self, chunk: Chunk) -> Result<()> {
        self.0.borrow_mut().take(chunk)
    }

    fn wants_more(&self) -> bool {
        !self.0.borrow().run.is_over
    }

    fn least_wait_threshold_ns(&self) -> u64 {
        self.0.borrow().level().least_threshold_ns
    }
}

impl Agent {
    /// A quarter of the disk goes to the queue, where there is one.
    pub fn start(
        settings: Settings,
        export: impl FnOnce(PathBuf, u64) -> Option<export::Settings>,
    ) -> Result<Self> {
        let (lock, queue_bytes) = (store::lock(&settings.folder)?, settings.max_disk_bytes / 4);
        let exporter = export(settings.folder.join("queue"), queue_bytes)
            .map(Exporter::start)
            .transpose()?
            .map(Arc::new);
        let capture_bytes = settings.max_disk_bytes - exporter.as_ref().map_or(0, |_| queue_bytes);
        let store = Store::new(&settings.folder, lock, settings.retain, capture_bytes)?;
        let ladder = Ladder::new(settings.frequency, settings.has_waits);
        let status = Arc::new(Mutex::new(Status { level: ladder.level(), ..Status::default() }));
        if let Some(address) = settings.metrics {
            let address = metrics::serve(address, &status, exporter.as_ref())?;
            say(format_args!("Serving http://{address}/metrics and /healthz."));
        }
        Ok(Self {
            settings,
            store,
            exporter,
            ladder,
            status,
            target: None,
            run: Run::default(),
            is_out_of_steps: false,
            is_out_of_memory: false,
        })
    }

    /// For the next recording, which is to be at [`Self::level`].
    pub fn feed(agent: &Rc<RefCell<Self>>) -> Box<dyn Sink> {
        agent.borrow_mut().run = Run::default();
        hotwait_sys::memory::trim_heap();
        Box::new(Feed(Rc::clone(agent)))
    }

    pub fn level(&self) -> Level {
        self.ladder.level()
    }

    pub fn has_recorded(&self) -> bool {
        self.status().recordings > 0
    }

    pub fn check_memory(&self) -> Result<()> {
        let (used, most) = (size(self.status().memory_bytes), size(self.settings.max_memory_bytes));
        ensure!(
            !self.is_out_of_memory,
            "the agent needs {used} here even at {}\n  Raise --max-memory from {most}, or record fewer processes.",
            self.level().describe()
        );
        Ok(())
    }

    pub fn finish(&self) {
        self.exporter.iter().for_each(|it| it.finish(LAST_DELIVERY_WITHIN));
    }

    fn status(&self) -> MutexGuard<'_, Status> {
        self.status.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn take(&mut self, mut chunk: Chunk) -> Result<()> {
        let spent_ns = self.run.meter.spent_ns(&chunk, self.level().has_waits);
        let (end_ns, is_first) = (chunk.end_ns, chunk.recording.is_some());
        if let Some(recording) = &mut chunk.recording {
            recording.target = self.target.get_or_insert_with(|| recording.target.clone()).clone();
            self.run.start_local_ns = recording.start_local_ns();
            chunk.warnings.extend((self.ladder.step > 0).then(|| {
                format!("to keep its budgets, the agent recorded at {}", self.level().describe())
            }));
        }
        self.count(&chunk, if is_first { 0 } else { spent_ns });
        let interval = self.run.history.add(chunk);
        let length = Duration::from_nanos(interval.times.end - interval.times.start);
        if let Some(exporter) = self.exporter.as_ref().filter(|_| !length.is_zero()) {
            exporter.send(&Profile::new(
                self.run.history.capture_of(&interval)?,
                Filter::default(),
                self.settings.rules.clone(),
            )?);
        }
        let mut chunk = self.run.history.chunk_of(interval, self.store.rows());
        if length >= self.settings.interval / 2 && !self.run.is_over {
            self.run.intervals += 1;
            let note = self.keep_budgets(spent_ns, length);
            note.iter().for_each(warn);
            chunk.warnings.extend(
                note.map(|note| format!("at {}, {note}", date(self.run.start_local_ns + end_ns))),
            );
            self.run.is_over |= self.store.is_due_for_new_file(Duration::from_nanos(end_ns));
        }
        self.store.append(chunk, length)?;
        let (mut status, silence) =
            (self.status(), self.settings.interval * SILENT_INTERVALS + START_WITHIN);
        status.recordings += u64::from(is_first);
        (status.level, status.step, status.healthy_until) =
            (self.level(), self.ladder.step, Some(Instant::now() + silence));
        (status.disk_bytes, status.captures) = (self.store.bytes, self.store.files);
        Ok(())
    }

    fn count(&mut self, chunk: &Chunk, spent_ns: u64) {
        hotwait_sys::memory::trim_heap();
        let now = chunk.health.clone().unwrap_or_else(|| self.run.health.clone());
        let before = std::mem::replace(&mut self.run.health, now.clone());
        let lost = |field: fn(&Health) -> &[Loss]| {
            [&now, &before].map(|it| sum(field(it).iter().map(|loss| loss.amount)))
        };
        let ([samples, samples_before], [waits, waits_before]) =
            (lost(|it| &it.lost_samples), lost(|it| &it.lost_wait_ns));
        let usage = usage::memory_and_descriptors();
        let mut status = self.status();
        status.samples += now.sampled.saturating_sub(before.sampled);
        status.lost_samples += samples.saturating_sub(samples_before);
        status.lost_wait_ns += waits.saturating_sub(waits_before);
        status.cpu_ns += spent_ns;
        (status.wait_threshold_ns, (status.memory_bytes, status.descriptors)) =
            (now.wait_threshold_ns, usage);
    }

    /// Returns what it has done, if anything.
    fn keep_budgets(&mut self, spent_ns: u64, length: Duration) -> Option<String> {
        let (before, step_before, memory_bytes) =
            (self.level(), self.ladder.step, self.status().memory_bytes);
        let share = spent_ns as f64
            / length.as_nanos() as f64
            / f64::from(hotwait_sys::cpus::online_cpus());
        let cause = if memory_bytes > self.settings.max_memory_bytes {
            self.run.is_over = true;
            let cause = format!("the agent had {}, over --max-memory", size(memory_bytes));
            // Only a recording that is too large from its start needs more than a new one.
            if self.run.intervals > 1 {
                return Some(format!("{cause}, and started afresh"));
            }
            self.is_out_of_memory = self.ladder.is_at_end();
            self.ladder.descend();
            cause
        } else {
            let load = share / self.settings.cpu_budget;
            let was_out_of_steps =
                std::mem::replace(&mut self.is_out_of_steps, load > 1.0 && self.ladder.is_at_end());
            // The first interval reads every file that has a frame, which no step makes cheaper.
            self.ladder.observe(if self.run.intervals > 1 { load } else { load.min(1.0) });
            let cause = format!(
                "the agent used {:.2}% of the CPUs, {} --cpu-budget",
                100.0 * share,
                if load > 1.0 { "over" } else { "well under" }
            );
            if self.is_out_of_steps && !was_out_of_steps {
                return Some(format!("{cause}, with nothing left to give up"));
            }
            cause
        };
        self.run.is_over |= self.level().needs_restart_after(before);
        (self.ladder.step != step_before)
            .then(|| format!("{cause}, and went on at {}", self.level().describe()))
    }
}

/// The settings of every property test: the same cases in each run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
