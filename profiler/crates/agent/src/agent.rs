//! Each recording becomes one capture in a folder. The next begins when that file is old or large, or
//! when a budget calls for other probes, and so frees all that a recording has piled up in memory.

use crate::export::{self, Exporter};
use crate::history::History;
use crate::metrics::Status;
use crate::server::Endpoints;
use crate::store::{self, Store};
use crate::throttle::{Level, Throttle};
use crate::usage::{self, CpuMeter};
use anyhow::{Result, ensure};
use hotwait_capture::schema::{Chunk, Health, Loss};
use hotwait_capture::sum;
use hotwait_record::Sink;
use hotwait_report::model::{Filter, Profile, Rules};
use hotwait_text::{date, say, size, warn};
use std::cell::RefCell;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// It is unhealthy after this many intervals in which nothing was written, and a recording's start.
const SILENT_INTERVALS: u32 = 3;
const START_TIMEOUT: Duration = Duration::from_secs(10);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);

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
    throttle: Throttle,
    status: Arc<Mutex<Status>>,
    /// As the first recording names it. The later ones know a command only by its pid.
    target: Option<String>,
    recording: Recording,
    is_out_of_steps: bool,
    is_out_of_memory: bool,
}

/// The state of the recording that is going on.
#[derive(Default)]
struct Recording {
    history: History,
    meter: CpuMeter,
    health: Health,
    intervals: u32,
    start_local_ns: u64,
    is_over: bool,
}

/// Where one recording's chunks go.
struct AgentSink(Rc<RefCell<Agent>>);

impl Sink for AgentSink {
    fn append(&mut self, chunk: Chunk) -> Result<()> {
        self.0.borrow_mut().append(chunk)
    }

    fn wants_more(&self) -> bool {
        !self.0.borrow().recording.is_over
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
        let throttle = Throttle::new(settings.frequency, settings.has_waits);
        let status = Arc::new(Mutex::new(Status { level: throttle.level(), ..Status::default() }));
        if let Some(address) = settings.metrics {
            let address = Endpoints { status: Arc::clone(&status), exporter: exporter.clone() }
                .serve(address)?;
            say(format_args!("Serving http://{address}/metrics and /healthz."));
        }
        Ok(Self {
            settings,
            store,
            exporter,
            throttle,
            status,
            target: None,
            recording: Recording::default(),
            is_out_of_steps: false,
            is_out_of_memory: false,
        })
    }

    /// For the next recording, which is to be at [`Self::level`].
    pub fn sink(agent: &Rc<RefCell<Self>>) -> Box<dyn Sink> {
        agent.borrow_mut().recording = Recording::default();
        hotwait_sys::memory::trim_heap();
        Box::new(AgentSink(Rc::clone(agent)))
    }

    pub fn level(&self) -> Level {
        self.throttle.level()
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
        self.exporter.iter().for_each(|it| it.finish(FLUSH_TIMEOUT));
    }

    fn status(&self) -> MutexGuard<'_, Status> {
        self.status.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn append(&mut self, mut chunk: Chunk) -> Result<()> {
        let spent_ns = self.recording.meter.spent_ns(&chunk, self.level().has_waits);
        let (end_ns, is_first) = (chunk.end_ns, chunk.recording.is_some());
        if let Some(recording) = &mut chunk.recording {
            recording.target = self.target.get_or_insert_with(|| recording.target.clone()).clone();
            self.recording.start_local_ns = recording.start_local_ns();
            chunk.warnings.extend((self.throttle.step > 0).then(|| {
                format!("to keep its budgets, the agent recorded at {}", self.level().describe())
            }));
        }
        self.update_status(&chunk, if is_first { 0 } else { spent_ns });
        let interval = self.recording.history.add(chunk);
        let length = Duration::from_nanos(interval.times.end - interval.times.start);
        if let Some(exporter) = self.exporter.as_ref().filter(|_| !length.is_zero()) {
            exporter.send(&Profile::new(
                self.recording.history.capture_of(&interval)?,
                Filter::default(),
                self.settings.rules.clone(),
            )?);
        }
        let mut chunk = self.recording.history.chunk_of(interval, self.store.rows());
        if length >= self.settings.interval / 2 && !self.recording.is_over {
            self.recording.intervals += 1;
            let note = self.enforce_budgets(spent_ns, length);
            note.iter().for_each(warn);
            chunk.warnings.extend(note.map(|note| {
                format!("at {}, {note}", date(self.recording.start_local_ns + end_ns))
            }));
            self.recording.is_over |= self.store.is_due_for_new_file(Duration::from_nanos(end_ns));
        }
        self.store.append(chunk, length)?;
        let (mut status, silence) =
            (self.status(), self.settings.interval * SILENT_INTERVALS + START_TIMEOUT);
        status.recordings += u64::from(is_first);
        (status.level, status.step, status.healthy_until) =
            (self.level(), self.throttle.step, Some(Instant::now() + silence));
        (status.disk_bytes, status.captures) = (self.store.bytes, self.store.files);
        Ok(())
    }

    fn update_status(&mut self, chunk: &Chunk, spent_ns: u64) {
        hotwait_sys::memory::trim_heap();
        let now = chunk.health.clone().unwrap_or_else(|| self.recording.health.clone());
        let before = std::mem::replace(&mut self.recording.health, now.clone());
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
    fn enforce_budgets(&mut self, spent_ns: u64, length: Duration) -> Option<String> {
        let (before, step_before, memory_bytes) =
            (self.level(), self.throttle.step, self.status().memory_bytes);
        let share =
            spent_ns as f64 / length.as_nanos() as f64 / f64::from(hotwait_sys::cpus::count());
        let cause = if memory_bytes > self.settings.max_memory_bytes {
            self.recording.is_over = true;
            let cause = format!("the agent had {}, over --max-memory", size(memory_bytes));
            // Only a recording that is too large from its start needs more than a new one.
            if self.recording.intervals > 1 {
                return Some(format!("{cause}, and started afresh"));
            }
            self.is_out_of_memory = self.throttle.is_at_end();
            self.throttle.step_down();
            cause
        } else {
            let load = share / self.settings.cpu_budget;
            let was_out_of_steps = std::mem::replace(
                &mut self.is_out_of_steps,
                load > 1.0 && self.throttle.is_at_end(),
            );
            // The first interval reads every file that has a frame, which no step makes cheaper.
            self.throttle.observe(if self.recording.intervals > 1 { load } else { load.min(1.0) });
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
        self.recording.is_over |= self.level().needs_restart_after(before);
        (self.throttle.step != step_before)
            .then(|| format!("{cause}, and went on at {}", self.level().describe()))
    }
}
