//! One recording that goes on for as long as the agent does. Each of its parts becomes a capture in a
//! folder. The next begins when that file is old or large, or when a budget calls for another detail.

use crate::export::{self, Exporter};
use crate::history::History;
use crate::metrics::Status;
use crate::server::Endpoints;
use crate::store::{self, Store};
use crate::throttle::{Level, Throttle};
use crate::usage::{self, CpuMeter, SECOND_NS};
use crate::wall_clock::WallClock;
use anyhow::{Result, ensure};
use hotwait_capture::schema::{self, Chunk, Health, Loss};
use hotwait_capture::sum;
use hotwait_record::bpf::probes::Probes;
use hotwait_record::{Detail, EndlessSink, InUse, Sink};
use hotwait_report::model::{Filter, Profile, Rules};
use hotwait_text::{date, printable, say, size, warn};
use std::cell::RefCell;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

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
    /// What it has done for its budgets since the last chunk.
    notes: Vec<String>,
    /// Those of the last file. Only new ones are printed.
    warnings: Vec<String>,
    is_failing: bool,
}

/// The state of the recording that is going on.
#[derive(Default)]
struct Recording {
    history: History,
    /// Both begin with its first chunk.
    clocks: Option<(WallClock, CpuMeter)>,
    /// Since the file's start.
    health: Health,
    intervals: u32,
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

    fn endless(&mut self) -> Option<&mut dyn EndlessSink> {
        Some(self)
    }
}

impl EndlessSink for AgentSink {
    fn tick(&mut self, probes: &Probes) {
        self.0.borrow_mut().enforce_cpu_budget(probes);
    }

    fn detail(&self) -> Detail {
        self.0.borrow().level().detail
    }

    fn ends_part(&mut self, time_ns: u64) -> bool {
        let Agent { store, recording, .. } = &*self.0.borrow();
        store.is_due_for_new_file(Duration::from_nanos(time_ns - recording.history.file_start_ns))
            || recording.clocks.as_ref().is_some_and(|(wall, _)| wall.has_changed())
    }

    fn keep_only(&mut self, in_use: &InUse) {
        self.0.borrow_mut().recording.history.keep_only(in_use);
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
            notes: Vec::new(),
            warnings: Vec::new(),
            is_failing: false,
        })
    }

    /// For the next recording, which is to load its probes as the settings say.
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
        if let Some(recording) = chunk.recording.take() {
            return self.begin_file(recording, chunk.end_ns);
        }
        self.update_status(chunk.health.as_ref());
        if !chunk.warnings.is_empty() {
            self.print_new_warnings(&chunk.warnings);
        }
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
            self.enforce_memory_budget();
        }
        chunk.warnings.append(&mut self.notes);
        self.write(chunk, length)
    }

    fn begin_file(&mut self, mut recording: schema::Recording, start_ns: u64) -> Result<()> {
        let state = &mut self.recording;
        recording.is_continued = state.clocks.is_some();
        let (wall, _) =
            state.clocks.get_or_insert_with(|| (WallClock::of(&recording), CpuMeter::start()));
        wall.date(&mut recording, start_ns);
        recording.target = self.target.get_or_insert_with(|| recording.target.clone()).clone();
        recording.boot_id = hotwait_sys::procfs::boot_id();
        state.health = Health::default();
        let mut chunk = state.history.begin_file(recording);
        chunk.warnings.extend((self.throttle.step > 0).then(|| {
            format!("to keep its budgets, the agent recorded at {}", self.level().describe())
        }));
        self.write(chunk, Duration::ZERO)
    }

    /// Only the very first failure ends the recording. After any other, the next interval begins a new file.
    fn write(&mut self, chunk: Chunk, length: Duration) -> Result<()> {
        let is_first = chunk.recording.is_some();
        match self.store.append(chunk, length) {
            Err(error) if !self.has_recorded() => return Err(error),
            Err(error) => {
                if !std::mem::replace(&mut self.is_failing, true) {
                    warn(format_args!("{error:#}\n  The agent tries again in each interval."));
                }
            }
            Ok(()) if !self.store.is_open() => {}
            Ok(()) => {
                self.is_failing &= is_first;
                let silence = self.settings.interval * SILENT_INTERVALS + START_TIMEOUT;
                let mut status = self.status();
                status.recordings += u64::from(is_first);
                status.healthy_until = Some(Instant::now() + silence);
                (status.disk_bytes, status.captures) = (self.store.bytes, self.store.files);
            }
        }
        Ok(())
    }

    fn print_new_warnings(&mut self, warnings: &[String]) {
        let new = warnings.iter().filter(|it| !self.warnings.contains(it));
        new.for_each(|warning| warn(printable(warning)));
        self.warnings = warnings.to_vec();
    }

    fn update_status(&mut self, health: Option<&Health>) {
        hotwait_sys::memory::trim_heap();
        let now = health.unwrap_or(&self.recording.health).clone();
        let gain = now.since(&self.recording.health);
        self.recording.health = now;
        let lost = |losses: &[Loss]| sum(losses.iter().map(|loss| loss.amount));
        let usage = usage::memory_and_descriptors();
        let mut status = self.status();
        status.samples += gain.sampled;
        status.lost_samples += lost(&gain.lost_samples);
        status.lost_wait_ns += lost(&gain.lost_wait_ns);
        (status.wait_threshold_ns, (status.memory_bytes, status.descriptors)) =
            (gain.wait_threshold_ns, usage);
    }

    fn enforce_cpu_budget(&mut self, probes: &Probes) {
        let (has_waits, step_before) = (self.level().detail.has_waits, self.throttle.step);
        let meter = self.recording.clocks.as_mut().map(|(_, meter)| meter);
        let Some((seconds, spent_ns)) = meter.and_then(|it| it.read(probes, has_waits)) else {
            return;
        };
        self.status().cpu_ns += spent_ns;
        let all_ns = (seconds * SECOND_NS) as f64 * f64::from(hotwait_sys::cpus::count());
        let load = spent_ns as f64 / all_ns / self.settings.cpu_budget;
        (0..seconds).for_each(|_| self.throttle.observe(load));
        if self.throttle.step > step_before {
            self.note_step("the agent was about to go over --cpu-budget");
        } else if self.throttle.step < step_before {
            self.note_step("the agent was well under --cpu-budget again");
        }
        let load = self.throttle.minute.mean();
        if !std::mem::replace(&mut self.is_out_of_steps, load > 1.0) && load > 1.0 {
            self.note(format!(
                "the agent used {:.2}% of the CPUs in a minute, over --cpu-budget, with nothing left to give up",
                100.0 * load * self.settings.cpu_budget
            ));
        }
    }

    fn enforce_memory_budget(&mut self) {
        let memory_bytes = self.status().memory_bytes;
        if memory_bytes <= self.settings.max_memory_bytes {
            return;
        }
        self.recording.is_over = true;
        let cause = format!("the agent had {}, over --max-memory", size(memory_bytes));
        // Only a recording that is too large from its start needs more than a new one.
        if self.recording.intervals > 1 {
            return self.note(format!("{cause}, and started afresh"));
        }
        self.is_out_of_memory = !self.throttle.step_down_for_good();
        if !self.is_out_of_memory {
            self.note_step(&cause);
        }
    }

    fn note_step(&mut self, cause: &str) {
        self.note(format!("{cause}, and went on at {}", self.level().describe()));
        let mut status = self.status();
        (status.level, status.step) = (self.level(), self.throttle.step);
    }

    fn note(&mut self, note: String) {
        warn(&note);
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        let offset_ns = i64::from(hotwait_sys::clock::utc_offset_seconds()) * SECOND_NS as i64;
        self.notes.push(format!("at {}, {note}", date(now.saturating_add_signed(offset_ns))));
    }
}
