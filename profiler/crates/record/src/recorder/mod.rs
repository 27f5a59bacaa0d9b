//! The steps of a recording. Each reads the backend, resolves stacks, and calls every collector.

mod forgetting;
mod parts;

use crate::backend::{Backend, Live};
use crate::bpf::clock::Clock;
use crate::bpf::probes::{Loader, Probes};
use crate::bpf::requirements;
use crate::bpf::sideband::SideBand;
use crate::capture::CaptureBuilder;
use crate::collectors::{self, Collector, Context, Input, Sweep, SweepKind, has_user_code};
use crate::container::TargetCgroup;
use crate::health::HealthMonitor;
use crate::message::Message;
use crate::options::Options;
use crate::sink::Sink;
use crate::stacks::{BuiltTable, ProcessTracker, StackCopy, StackResolver};
use crate::summary::Summary;
use crate::symbols::ModuleSymbolizer;
use crate::target::Target;
use anyhow::Result;
use hotwait_capture::schema::{Chunk, Health, Recording};
use hotwait_common::account::Window;
use hotwait_common::message::{Snapshot, snapshot, tag};
use hotwait_symbolize::KernelSymbols;
use parts::Part;
use rustc_hash::FxHashSet;
use std::os::fd::BorrowedFd;
use std::time::{Duration, SystemTime};

/// Messages read in one go, so that a ring which never empties can't hold up all else.
const MESSAGES_AT_ONCE: usize = 1 << 16;
const BATCH: usize = 64;
/// Only a stack's copy needs more.
const KEPT_BUFFER_BYTES: usize = 16 << 10;

/// What a recorder is built on.
pub struct Setup {
    pub backend: Box<dyn Backend>,
    pub tracker: ProcessTracker,
    pub kernel_symbols: KernelSymbols,
}

impl Setup {
    /// Attaches the probes to the running kernel.
    pub async fn attach(options: &Options) -> Result<Self> {
        let loader = Loader::new()?;
        // Early, so that no code which the kernel compiles falls between the two.
        let side_band = SideBand::open()?;
        let kernel_symbols = tokio::task::spawn_blocking(KernelSymbols::read);
        // It builds tables while the probes are loading.
        let mut tracker = ProcessTracker::new(options);
        let (probes, tables, spaces) = Probes::attach(loader, &options.config())?;
        tracker.publish_in(tables, spaces);
        let backend = Box::new(Live::new(probes, side_band));
        Ok(Self { backend, tracker, kernel_symbols: kernel_symbols.await? })
    }
}

pub struct Recorder {
    pub(crate) cx: Context,
    collectors: Vec<Box<dyn Collector>>,
    symbolizer: ModuleSymbolizer,
    monitor: HealthMonitor,
    /// The target, where it is a cgroup.
    cgroup: Option<TargetCgroup>,
    /// Some threads of the target are not followed yet.
    needs_adoption: bool,
    has_seen_threads: bool,
    /// The processes that the last sweep found.
    alive: FxHashSet<u32>,
    buffers: Vec<Vec<u8>>,
    part: Part,
    chunks_in_generation: u32,
}

impl Recorder {
    /// Finds the target's threads, and loads the tables that they will need.
    pub async fn new(options: &Options, setup: Setup, sink: Box<dyn Sink>) -> Result<Self> {
        let Setup { mut backend, tracker, kernel_symbols } = setup;
        let probes = backend.probes().map(|it| &*it);
        let own_functions = probes.map(Probes::function_names).unwrap_or_default();
        let mut cx = Context {
            recording: describe(options, probes),
            stacks: StackResolver::new(own_functions, options.has_uprobes()),
            capture: CaptureBuilder::new(kernel_symbols),
            backend,
            tracker,
            sink,
            resolved: Vec::new(),
            wait_stride_ns: 0,
        };
        let mut recorder = Self {
            collectors: collectors::create(options, &mut cx)?,
            cx,
            symbolizer: ModuleSymbolizer::new(options.is_live.then_some(options.chunk_length / 5))?,
            monitor: HealthMonitor::default(),
            cgroup: match &options.target {
                Target::Cgroup(cgroup) => Some(cgroup.clone()),
                _ => None,
            },
            needs_adoption: true,
            has_seen_threads: false,
            alive: FxHashSet::default(),
            buffers: vec![Vec::new(); BATCH],
            part: Part::first(options),
            chunks_in_generation: 0,
        };
        recorder.adopt_if_needed()?;
        while let Some(table) = recorder.next_table().await {
            recorder.add_table(table);
        }
        recorder.cx.tracker.tables.store.wait_until_loaded();
        if let Target::Processes(_) = options.target {
            anyhow::ensure!(
                recorder.has_seen_threads,
                "{} ended before the recording began\n  To record a short program, launch it: \
                 hotwait record -- COMMAND",
                options.target.describe()
            );
        }
        recorder.send_mapping_changes();
        recorder.try_each(|it, cx| it.prepare(cx))?;
        Ok(recorder)
    }

    /// A container or a unit that is restarted has its cgroup made anew.
    pub fn poll_cgroup(&mut self) {
        if let Some(cgroup) = &mut self.cgroup
            && cgroup.refresh()
        {
            self.cx.backend.control(|it| it.set_cgroup(cgroup.number));
            self.needs_adoption = true;
        }
    }

    /// Returns whether any CPU has come online, and so brought a descriptor to watch.
    pub fn poll_cpus(&mut self) -> Result<bool> {
        let cpus = self.cx.backend.live().map_or(Ok(0), Live::poll_cpus)?;
        self.monitor.cpus_brought_online += cpus as u64;
        Ok(cpus > 0)
    }

    /// Has the probes follow the target's threads that run already.
    pub fn adopt_if_needed(&mut self) -> Result<()> {
        if std::mem::take(&mut self.needs_adoption) {
            self.cx.backend.control(|it| it.let_sweeps_adopt(true));
            // The second finds what was born behind the first, and what that misread.
            for _ in 0..2 {
                self.sweep(SweepKind::Discovery)?;
            }
            self.cx.backend.control(|it| it.let_sweeps_adopt(false));
        }
        Ok(())
    }

    pub fn descriptors(&mut self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.cx.backend.live().into_iter().flat_map(|live| Live::descriptors(live))
    }

    pub fn start(&mut self) -> Result<()> {
        self.poll();
        let Context { backend, capture, recording, .. } = &mut self.cx;
        let origin_ns = backend.now_ns();
        backend.control(|it| it.count_instants_from(origin_ns));
        backend.live().map_or(Ok(()), |live| live.set_sampling(true))?;
        let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        recording.start_unix_ns = since_epoch.as_nanos() as u64;
        self.monitor.start(&mut **backend);
        let start_ns = backend.control(|it| it.open_window()).unwrap_or_else(|| backend.now_ns());
        capture.window = Window { start_ns, stop_ns: u64::MAX };
        recording.instant_lead_ns = start_ns - origin_ns;
        // This gives each thread's usage its baseline.
        self.sweep(SweepKind::Discovery).map(drop)
    }

    pub fn write_first_chunk(&mut self) -> Result<()> {
        self.poll();
        hotwait_sys::memory::trim_heap();
        self.begin_part(0)
    }

    /// Takes in all that the kernel has sent. Returns whether any of it concerned the target.
    pub fn poll(&mut self) -> bool {
        self.cx.backend.probes().into_iter().for_each(Probes::log_diagnostics);
        let mut had_work = self.cx.tracker.update(&mut *self.cx.backend);
        self.send_mapping_changes();
        self.cx.tracker.kernel_code.drain(..).for_each(|it| self.cx.capture.kernel.add_code(it));
        for _ in 0..MESSAGES_AT_ONCE / BATCH {
            let count = self.dispatch_batch();
            had_work |= count > 0;
            if count < BATCH {
                break;
            }
        }
        self.each(|it, cx| it.resolve(cx));
        std::mem::take(&mut self.cx.resolved).iter().for_each(|it| self.send(Input::Resolved(it)));
        self.send_mapping_changes();
        self.symbolizer.poll(&mut self.cx.capture, &mut self.cx.tracker.processes.executables);
        if self.cx.capture.kernel.take_has_changed() | self.cx.stacks.take_has_evicted() {
            self.cx.backend.control(|it| it.forget_stacks());
            hotwait_sys::memory::trim_heap();
        }
        had_work
    }

    /// Returns how many there were. Managed frames go first, so that one look at a process names them all.
    fn dispatch_batch(&mut self) -> usize {
        let mut buffers = std::mem::take(&mut self.buffers);
        let Context { backend, tracker, .. } = &mut self.cx;
        let count =
            buffers.iter_mut().map_while(|it| backend.read_message(it).then_some(())).count();
        let frames = buffers[..count].iter().filter_map(|it| Message(it).decode(tag::MANAGED));
        frames.for_each(|frame| tracker.add_managed_frame(&frame));
        for buffer in &mut buffers[..count] {
            self.dispatch(Message(buffer));
            if buffer.capacity() > KEPT_BUFFER_BYTES {
                *buffer = Vec::new();
            }
        }
        self.cx.tracker.managed.read_names(&mut self.cx.capture.interner);
        self.buffers = buffers;
        count
    }

    /// The messages that define what others refer to are handled here, and the rest by collectors.
    fn dispatch(&mut self, message: Message) {
        let Context { backend, capture, stacks, tracker, .. } = &mut self.cx;
        match message.tag() {
            Some(tag::STACK) => stacks.add(message.0, capture, tracker),
            Some(tag::COPY) => {
                if let Some(copy) = StackCopy::parse(message.0) {
                    stacks.add_copy(copy, capture, tracker, &mut **backend);
                }
            }
            Some(tag @ tag::CODE) => {
                message.decode_start(tag).iter().for_each(|code| stacks.interpreted.add_code(code))
            }
            Some(tag::MANAGED) => {}
            Some(tag @ tag::CGROUP) => {
                message.decode(tag).iter().for_each(|step| capture.threads.cgroups.add(step))
            }
            Some(tag @ tag::SNAPSHOT) => {
                message.decode(tag).iter().for_each(|thread| self.add_snapshot(thread))
            }
            Some(tag::ADOPT) => self.needs_adoption = true,
            _ => self.send(Input::Message(message)),
        }
    }

    pub async fn next_table(&mut self) -> Option<BuiltTable> {
        let tracker = &mut self.cx.tracker;
        tracker.tables.builder.next(&mut tracker.processes.executables).await
    }

    pub fn add_table(&mut self, table: BuiltTable) {
        self.cx.tracker.tables.store.add(table);
        // Both steps take a while for a large table, and the ring is filling with copies.
        while self.cx.tracker.tables.store.load_some() {
            self.poll();
        }
        self.cx.stacks.begin_retry();
        while self.cx.stacks.retry_some(&mut self.cx.capture, &mut self.cx.tracker) {
            self.poll();
        }
    }

    pub fn tick(&mut self) -> Result<()> {
        if let Some(probes) = self.cx.backend.probes() {
            probes.tick_statistics();
            self.cx.sink.endless().into_iter().for_each(|it| it.tick(probes));
        }
        self.poll();
        self.cx.tracker.jit.poll(&mut self.cx.capture.interner);
        self.try_each(|it, cx| it.tick(cx))
    }

    pub fn is_wanted(&self) -> bool {
        self.cx.sink.wants_more() && self.has_ids_left()
    }

    /// Whether any thread that was seen has not ended.
    pub fn has_live_threads(&self) -> bool {
        self.collectors.iter().any(|it| it.has_live_threads())
    }

    pub fn write_chunk(&mut self) -> Result<()> {
        let end_ns = self.cx.backend.now_ns();
        let time_ns = self.cx.capture.time(end_ns);
        if self.has_new_detail() || self.cx.sink.endless().is_some_and(|it| it.ends_part(time_ns)) {
            return self.write_last_of_part();
        }
        self.sweep(SweepKind::Periodic)?;
        let has_rotated = self.evict_stacks();
        self.poll_and_symbolize();
        let chunk = self.close_chunk(end_ns)?;
        self.cx.sink.append(chunk)?;
        if has_rotated { self.forget_unused() } else { Ok(()) }
    }

    fn poll_and_symbolize(&mut self) {
        self.poll();
        self.symbolizer
            .symbolize_if_live(&mut self.cx.capture, &self.cx.tracker.processes.executables);
    }

    /// Closes the window, and writes all that is left but for the names. Call [`Self::symbolize`] next.
    pub async fn stop(&mut self) -> Result<Summary> {
        let Context { backend, capture, .. } = &mut self.cx;
        let stop_ns = backend.control(|it| it.close_window()).unwrap_or_else(|| backend.now_ns());
        capture.window.stop_ns = stop_ns;
        self.cx.backend.live().map_or(Ok(()), |live| live.set_sampling(false))?;
        self.each(|it, cx| it.stop(cx));
        self.monitor.stop();
        // Time stands still for the threads' totals now, so a thread that was caught moving can be read again.
        for _ in 0..4 {
            if self.sweep(SweepKind::Final)? {
                break;
            }
        }
        // Probes that were at work as the window closed.
        tokio::time::sleep(Duration::from_millis(2)).await;
        self.poll();
        while self.cx.stacks.awaits_tables()
            && let Some(table) = self.next_table().await
        {
            self.add_table(table);
        }
        self.poll();
        self.each(|it, cx| it.flush(cx));

        let Context { capture, tracker, recording, .. } = &mut self.cx;
        tracker.jit.finish(&mut capture.interner);
        let mut summary = Summary {
            recording: recording.clone(),
            survivors: Vec::from_iter(self.alive.drain()),
            ..Summary::default()
        };
        self.symbolizer.poll(capture, &mut tracker.processes.executables);
        self.symbolizer.symbolize_if_live(capture, &tracker.processes.executables);
        self.try_each(|it, cx| it.finish(&mut summary, cx))?;

        let mut chunk = self.close_chunk(stop_ns)?;
        (summary.elapsed_ns, summary.health) =
            (chunk.end_ns, chunk.health.clone().unwrap_or_default());
        chunk.warnings = [self.take_warnings(&summary.health), summary.warnings].concat();
        summary.warnings = chunk.warnings.clone();
        self.cx.sink.append(chunk)?;
        Ok(summary)
    }

    /// Detaches the probes, names the frames, and writes the last chunk.
    pub fn symbolize(self, mut summary: Summary) -> Result<Summary> {
        let Self {
            cx: Context { backend, tracker, mut capture, mut sink, .. },
            mut symbolizer,
            ..
        } = self;
        drop(backend);
        symbolizer.finish(&mut capture, &mut tracker.into_executables());
        let warnings = symbolizer.take_warnings();
        summary.warnings.extend_from_slice(&warnings);
        sink.append(Chunk {
            end_ns: summary.elapsed_ns,
            warnings,
            is_last: true,
            ..capture.take_chunk()
        })?;
        Ok(Summary { bytes: sink.bytes_written(), ..summary })
    }

    fn close_chunk(&mut self, end_ns: u64) -> Result<Chunk> {
        let mut health = self.monitor.cost(&mut *self.cx.backend);
        self.try_each(|it, cx| it.end_chunk(&mut health, cx))?;
        let (capture, health) = (&mut self.cx.capture, Some(self.part.own_health(health)));
        Ok(Chunk { end_ns: capture.time(end_ns), health, ..capture.take_chunk() })
    }

    fn take_warnings(&mut self, health: &Health) -> Vec<String> {
        let mut warnings = self.monitor.take_warnings(health, &mut *self.cx.backend);
        warnings.extend(self.cx.capture.kernel.warning().map(str::to_owned));
        warnings.extend(self.cx.tracker.take_warnings());
        warnings
    }

    /// Returns whether every thread held still while it was read.
    fn sweep(&mut self, kind: SweepKind) -> Result<bool> {
        self.poll();
        self.each(|it, cx| it.begin_sweep(kind, cx));
        let started_ns = self.cx.backend.now_ns();
        let mut sweep = Sweep { kind, started_ns, alive: FxHashSet::default() };
        let mut all_held_still = true;
        loop {
            let threads = self.cx.backend.read_sweep()?;
            self.poll();
            if threads.is_empty() {
                break;
            }
            for snapshot in &threads {
                all_held_still &= snapshot.flags & snapshot::TORN == 0;
                self.has_seen_threads |= snapshot.flags & snapshot::LAST == 0;
                sweep.alive.extend(has_user_code(snapshot).then_some(snapshot.thread.pid));
                self.add_snapshot(snapshot);
            }
        }
        self.each(|it, cx| it.end_sweep(&sweep, cx));
        let Context { backend, capture, tracker, .. } = &mut self.cx;
        tracker.end_sweep(started_ns, &sweep.alive, &**backend);
        if kind != SweepKind::Final {
            tracker.jit.end_sweep(|pid| sweep.alive.contains(&pid), &mut capture.interner);
        }
        self.alive = sweep.alive;
        Ok(all_held_still)
    }

    fn add_snapshot(&mut self, snapshot: &Snapshot) {
        if has_user_code(snapshot) {
            self.cx.tracker.follow(snapshot.thread.pid, &mut *self.cx.backend);
        }
        self.send(Input::Thread(snapshot));
    }

    fn send_mapping_changes(&mut self) {
        for (pid, (since_ns, layout)) in std::mem::take(&mut self.cx.tracker.changes) {
            self.send(Input::Mappings { pid, since_ns, layout: &layout });
        }
    }

    fn send(&mut self, input: Input) {
        self.each(|it, cx| it.receive(input, cx));
    }

    fn each(&mut self, mut step: impl FnMut(&mut dyn Collector, &mut Context)) {
        self.collectors.iter_mut().for_each(|it| step(&mut **it, &mut self.cx));
    }

    fn try_each(
        &mut self,
        mut step: impl FnMut(&mut dyn Collector, &mut Context) -> Result<()>,
    ) -> Result<()> {
        self.collectors.iter_mut().try_for_each(|it| step(&mut **it, &mut self.cx))
    }
}

fn describe(options: &Options, probes: Option<&Probes>) -> Recording {
    Recording {
        written_by: concat!("hotwait ", env!("CARGO_PKG_VERSION")).to_owned(),
        host: hotwait_text::decode(rustix::system::uname().nodename().to_bytes()).into_owned(),
        kernel: requirements::kernel_release(),
        architecture: std::env::consts::ARCH.to_owned(),
        cpus: hotwait_sys::cpus::count(),
        target: options.target.describe(),
        period_ns: options.frequency.map_or(0, Clock::period_ns),
        has_waits: options.threshold.is_some(),
        has_sockets: probes.is_some_and(|it| it.sees_sockets),
        has_io: probes.is_some_and(|it| it.counts_io),
        utc_offset_seconds: hotwait_sys::clock::utc_offset_seconds(),
        ..Recording::default()
    }
}
