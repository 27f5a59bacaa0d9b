//! The steps of a recording: each message goes to its collector, and each second to a chunk.

use crate::Sink;
use crate::bpf::clock::Clock;
use crate::bpf::probes::{Loader, Probes};
use crate::bpf::requirements;
use crate::bpf::sideband::SideBand;
use crate::catalog::Catalog;
use crate::collectors::commands;
use crate::collectors::events::EventCollector;
use crate::collectors::samples::SampleCollector;
use crate::collectors::threshold::Governor;
use crate::collectors::totals::TotalsCollector;
use crate::collectors::waits::WaitCollector;
use crate::container::Selected;
use crate::health::Monitor;
use crate::message::Message;
use crate::stacks::finish::Stacks;
use crate::stacks::mappings::Mappings;
use crate::stacks::tables::Built;
use crate::symbols::Naming;
use crate::{Ending, Options, Summary, Target};
use anyhow::Result;
use hotwait_capture::schema::{Chunk, Recording};
use hotwait_common::account::Window;
use hotwait_common::counter::Counter;
use hotwait_common::message::{Snapshot, snapshot};
use hotwait_symbolize::KernelSymbols;
use hotwait_sys::clock::now_ns;
use rustc_hash::FxHashSet;
use std::os::fd::BorrowedFd;
use std::time::{Duration, SystemTime};

/// An open wait gets its stack once it is this old. Most end sooner, and are spared the work.
const OPEN_WAIT_NS: u64 = 500_000_000;
/// Messages read in one go, so that a ring which never empties can't hold up all else.
const MESSAGES_AT_ONCE: usize = 1 << 16;

pub struct Recorder {
    probes: Probes,
    mappings: Mappings,
    catalog: Catalog,
    stacks: Stacks,
    naming: Naming,
    /// The target, where it is a cgroup.
    cgroup: Option<Selected>,
    /// Some threads of the target are not followed yet.
    has_strays: bool,
    keeps_command_lines: bool,
    /// The processes that the last sweep found.
    alive: FxHashSet<u32>,
    samples: SampleCollector,
    waits: WaitCollector,
    totals: TotalsCollector,
    events: EventCollector,
    governor: Governor,
    monitor: Monitor,
    recording: Recording,
    output: Box<dyn Sink>,
}

impl Recorder {
    /// Attaches the probes, finds the target's threads, and loads the tables that they will need.
    pub async fn prepare(options: &Options, output: Box<dyn Sink>) -> Result<Self> {
        let loader = Loader::new()?;
        // Early, so that no code which the kernel compiles falls between the two.
        let side_band = SideBand::open()?;
        let kernel_symbols = tokio::task::spawn_blocking(KernelSymbols::read);
        let forecast = Mappings::forecast(options);
        let (probes, tables, spaces) = Probes::attach(loader, &options.plan())?;
        let governor = Governor::new(
            options.threshold,
            options.discards_short_waits,
            !options.target.is_focused(),
        );
        probes.controls.set_wait_threshold(governor.threshold_ns(), governor.allowance());
        let mut mappings = Mappings::new(forecast, options, tables, spaces, side_band);
        let events = EventCollector::new(options, &probes, &mut mappings)?;
        let mut recorder = Self {
            mappings,
            catalog: Catalog::new(kernel_symbols.await?),
            stacks: Stacks::new(probes.function_names(), probes.uprobes.is_some()),
            naming: Naming::new(options.is_live.then_some(options.chunk_length / 5))?,
            cgroup: if let Target::Cgroup(cgroup) = &options.target {
                Some(cgroup.clone())
            } else {
                None
            },
            has_strays: false,
            keeps_command_lines: options.keeps_command_lines,
            alive: FxHashSet::default(),
            samples: SampleCollector::default(),
            waits: WaitCollector::default(),
            totals: TotalsCollector::new(options.threshold.is_some()),
            monitor: Monitor::default(),
            recording: events.describe(describe(options, &probes)),
            events,
            governor,
            probes,
            output,
        };
        recorder.adopt()?;
        while let Some(table) = recorder.next_table().await {
            recorder.add_table(table);
        }
        recorder.mappings.tables.settle();
        if let Target::Processes(_) = options.target {
            anyhow::ensure!(
                recorder.monitor.has_seen_threads,
                "{} ended before the recording began\n  To record a short program, launch it: \
                 hotwait record -- COMMAND",
                options.target.describe()
            );
        }
        recorder.events.start(&mut recorder.mappings)?;
        Ok(recorder)
    }

    /// A container or a unit that is restarted has its cgroup made anew.
    pub fn look_for_restart(&mut self) {
        if let Some(cgroup) = &mut self.cgroup
            && cgroup.refresh()
        {
            self.probes.controls.set_cgroup(cgroup.number);
            self.has_strays = true;
        }
    }

    /// Returns whether any CPU has come online, and so brought a descriptor to watch.
    pub fn look_for_new_cpus(&mut self) -> Result<bool> {
        let cpus = self.mappings.side_band.keep_up_with_cpus()?;
        for cpu in &cpus {
            self.probes.clock.iter_mut().try_for_each(|clock| clock.open_on(*cpu, false))?;
            self.probes.overflows.iter_mut().try_for_each(|it| it.open_on(*cpu, false))?;
        }
        self.monitor.cpus_brought_online += cpus.len() as u64;
        Ok(!cpus.is_empty())
    }

    pub fn adopt_strays(&mut self) -> Result<()> {
        if std::mem::take(&mut self.has_strays) { self.adopt() } else { Ok(()) }
    }

    fn adopt(&mut self) -> Result<()> {
        self.probes.controls.let_sweeps_adopt(true);
        // The second finds what was born behind the first, and what that misread.
        for _ in 0..2 {
            self.sweep()?;
        }
        self.probes.controls.let_sweeps_adopt(false);
        Ok(())
    }

    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.mappings.descriptors().chain([self.probes.ring_descriptor()])
    }

    pub fn start(&mut self) -> Result<()> {
        self.poll();
        self.probes.clock.iter().try_for_each(Clock::start)?;
        self.probes.overflows.iter().try_for_each(|it| it.run(true))?;
        let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        self.recording.start_unix_ns = since_epoch.as_nanos() as u64;
        self.monitor.start(&self.probes);
        self.catalog.window = Window { start_ns: now_ns(), stop_ns: u64::MAX };
        self.probes.controls.start_at(self.catalog.window.start_ns);
        // This gives each thread's usage its baseline.
        self.sweep().map(drop)
    }

    pub fn write_first_chunk(&mut self) -> Result<()> {
        self.poll();
        hotwait_sys::memory::trim_heap();
        self.output.append(Chunk { recording: Some(self.recording.clone()), ..Chunk::default() })
    }

    /// Takes in all that the kernel has sent. Returns whether any of it concerned the target.
    pub fn poll(&mut self) -> bool {
        self.probes.log_diagnostics();
        let mut had_work = self.mappings.update();
        self.events.keep_up(&mut self.mappings);
        self.mappings.kernel_code.drain(..).for_each(|code| self.catalog.add_kernel_code(code));
        for _ in 0..MESSAGES_AT_ONCE {
            let Some(message) = self.probes.next_message(Message::parse) else { break };
            had_work = true;
            let (catalog, mappings) = (&mut self.catalog, &mut self.mappings);
            match message {
                Some(Message::Stack(bytes)) => self.stacks.add(&bytes, catalog, mappings),
                Some(Message::Copy(copy)) => self.stacks.add_copy(*copy, catalog, mappings),
                Some(Message::Wait(wait)) => self.waits.add(&wait, catalog, mappings),
                Some(Message::Run(run)) => self.totals.add_run(&run, &self.stacks, catalog),
                Some(Message::Snapshot(snapshot)) => self.add_snapshot(&snapshot),
                Some(Message::Cgroup(step)) => catalog.cgroups.add(&step),
                Some(Message::Command(command)) => commands::add(&command, catalog),
                Some(Message::Code(code)) => self.stacks.interpreted.add_code(&code),
                Some(Message::Event(event)) => self.events.add(event),
                Some(Message::File(file)) => self.events.add_file(&file),
                Some(Message::Adopt) => self.has_strays = true,
                None => log::debug!("a message from the probes made no sense"),
            }
        }
        self.samples.resolve(&mut self.stacks, &mut self.catalog);
        self.waits.resolve(&mut self.stacks, &mut self.catalog);
        self.events.resolve(&mut self.stacks, &mut self.catalog);
        self.events.keep_up(&mut self.mappings);
        self.naming.keep_up(&mut self.catalog, &mut self.mappings.processes.executables);
        if std::mem::take(&mut self.catalog.has_stale_stacks) {
            self.probes.controls.forget_stacks();
        }
        had_work
    }

    pub async fn next_table(&mut self) -> Option<Built> {
        self.mappings.next_table().await
    }

    pub fn add_table(&mut self, table: Built) {
        self.mappings.tables.add(table);
        // Both steps take a while for a large table, and the ring is filling with copies.
        while self.mappings.tables.load_some() {
            self.poll();
        }
        self.stacks.begin_retry();
        while self.stacks.retry_some(&mut self.catalog, &mut self.mappings) {
            self.poll();
        }
    }

    pub fn flip_counts(&mut self) -> usize {
        self.samples.end_stretch(self.catalog.time(now_ns()));
        self.probes.controls.flip_counts()
    }

    pub fn drain_counts(&mut self, side: usize) -> Result<()> {
        self.samples.add(self.probes.drain_counts(side)?);
        self.poll();
        self.mappings.compiled.keep_up(&mut self.catalog);
        self.events.end_stretch(&mut self.catalog);
        self.governor.catch_up(self.probes.controls.wait_threshold_ns());
        self.governor.least_ns = self.output.least_wait_threshold_ns();
        self.governor.observe(self.probes.counters()?[Counter::WaitStacks], now_ns());
        self.probes
            .controls
            .set_wait_threshold(self.governor.threshold_ns(), self.governor.allowance());
        Ok(())
    }

    pub fn is_wanted(&self) -> bool {
        self.output.wants_more()
    }

    /// Whether every thread that was seen has ended.
    pub fn is_deserted(&self) -> bool {
        self.totals.are_all_ended()
    }

    pub fn write_chunk(&mut self) -> Result<()> {
        let end_ns = now_ns();
        self.probes.controls.announce_waits_over(self.governor.threshold_ns().max(OPEN_WAIT_NS));
        self.sweep()?;
        self.stacks.level_off(&mut self.catalog);
        self.poll();
        self.naming.name_if_live(&mut self.catalog, &self.mappings.processes.executables);
        let chunk = self.close_chunk(end_ns)?;
        self.output.append(chunk)
    }

    pub async fn finish(mut self, ending: Ending) -> Result<Summary> {
        let stop_ns = now_ns();
        self.catalog.window.stop_ns = stop_ns;
        self.probes.controls.stop_at(stop_ns);
        self.probes.clock.iter().try_for_each(Clock::stop)?;
        self.probes.overflows.iter().try_for_each(|it| it.run(false))?;
        self.events.stop_at(stop_ns);
        self.monitor.stop();
        self.governor.catch_up(self.probes.controls.wait_threshold_ns());
        self.probes.controls.announce_waits_over(self.governor.shortest_recorded_ns());
        // Time stands still for the ledgers now, so a thread that was caught moving can be read again.
        for _ in 0..4 {
            if self.sweep()? {
                break;
            }
        }
        // Probes that were at work as the window closed.
        tokio::time::sleep(Duration::from_millis(2)).await;
        self.samples.end_stretch(self.catalog.time(stop_ns));
        for side in 0..2 {
            self.samples.add(self.probes.drain_counts(side)?);
        }
        self.poll();
        while self.stacks.awaits_tables()
            && let Some(table) = self.next_table().await
        {
            self.add_table(table);
        }
        self.mappings.compiled.ask_a_last_time();
        self.poll();
        self.events.take_the_last(&mut self.catalog, &mut self.mappings);
        let leftovers = self.mappings.compiled.finish(&mut self.catalog);
        self.samples.give_up();
        self.waits.give_up(&mut self.catalog);
        self.totals.flush(&mut self.catalog);
        self.naming.keep_up(&mut self.catalog, &mut self.mappings.processes.executables);
        self.naming.name_if_live(&mut self.catalog, &self.mappings.processes.executables);
        let of_events = self.events.finish(&self.probes, &mut self.catalog)?;
        let events = self.events.arrivals(&self.probes)?;
        let mut chunk = self.close_chunk(stop_ns)?;
        let health = chunk.health.clone().unwrap_or_default();
        chunk.warnings = self.monitor.warnings(&health, &self.probes)?;
        chunk.warnings.extend(
            self.catalog.warning().into_iter().chain(self.mappings.warnings()).chain(of_events),
        );
        let (end_ns, warnings) = (chunk.end_ns, chunk.warnings.clone());
        self.output.append(chunk)?;

        let Self {
            probes,
            mut catalog,
            mappings,
            mut naming,
            samples,
            waits,
            totals,
            recording,
            mut output,
            alive,
            ..
        } = self;
        drop(probes);
        naming.finish(&mut catalog, &mut mappings.into_executables());
        let warnings = [warnings, naming.warnings.clone()].concat();
        output.append(Chunk {
            end_ns,
            warnings: naming.warnings,
            is_last: true,
            ..catalog.take_chunk()
        })?;
        Ok(Summary {
            recording,
            health,
            elapsed_ns: end_ns,
            threads: totals.threads_seen,
            running_ns: totals.running_ns,
            incomplete_samples: samples.incomplete,
            wait_ns: waits.recorded_ns,
            incomplete_wait_ns: waits.incomplete_ns,
            events,
            bytes: output.bytes_written(),
            warnings,
            ending,
            survivors: Vec::from_iter(alive),
            leftovers,
        })
    }

    fn close_chunk(&mut self, end_ns: u64) -> Result<Chunk> {
        let mut health = self.monitor.health(&self.probes, &self.samples, &self.waits)?;
        health.wait_threshold_ns = self.governor.take_highest_ns();
        health.lost_events = self.events.losses(&self.probes)?;
        self.events.end_chunk(&self.mappings);
        Ok(Chunk {
            end_ns: self.catalog.time(end_ns),
            health: Some(health),
            ..self.catalog.take_chunk()
        })
    }

    /// Returns whether every thread held still while it was read.
    fn sweep(&mut self) -> Result<bool> {
        self.poll();
        self.events.begin_sweep();
        let mut sweep = self.probes.start_sweep()?;
        let (mut alive, mut all_held_still) = (FxHashSet::default(), true);
        let started_ns = now_ns();
        loop {
            let snapshots = sweep.next_threads()?;
            self.poll();
            if snapshots.is_empty() {
                break;
            }
            for found in &snapshots {
                all_held_still &= found.flags & snapshot::TORN == 0;
                self.monitor.has_seen_threads |= found.flags & snapshot::LAST == 0;
                alive.extend(has_code(found).then_some(found.who.pid));
                self.add_snapshot(found);
            }
        }
        self.totals.end_sweep(&mut self.catalog);
        self.waits.end_sweep(&mut self.catalog);
        self.events.end_sweep(
            started_ns,
            &alive,
            &mut self.probes,
            &mut self.catalog,
            &mut self.mappings,
        );
        self.mappings.end_sweep(started_ns, &alive);
        // The last sweeps come in quick succession.
        if self.catalog.window.stop_ns == u64::MAX {
            self.mappings.compiled.end_sweep(|pid| alive.contains(&pid), &mut self.catalog);
        }
        self.alive = alive;
        Ok(all_held_still)
    }

    fn add_snapshot(&mut self, snapshot: &Snapshot) {
        if has_code(snapshot) {
            self.mappings.follow(snapshot.who.pid);
        }
        self.events.note_thread(snapshot);
        self.waits.check_on(snapshot, &mut self.catalog);
        let seen_before = self.totals.threads_seen;
        self.totals.add(snapshot, &self.stacks, &mut self.catalog);
        let is_new_process =
            self.totals.threads_seen > seen_before && snapshot.who.pid == snapshot.who.tid;
        if self.keeps_command_lines
            && is_new_process
            && has_code(snapshot)
            && snapshot.flags & snapshot::FORKED == 0
        {
            commands::add_running(&snapshot.who, &mut self.catalog);
        }
    }
}

fn has_code(found: &Snapshot) -> bool {
    found.flags & (snapshot::KERNEL_THREAD | snapshot::LAST) == 0
}

fn describe(options: &Options, probes: &Probes) -> Recording {
    Recording {
        written_by: concat!("hotwait ", env!("CARGO_PKG_VERSION")).to_owned(),
        host: nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned(),
        kernel: requirements::kernel_release(),
        architecture: std::env::consts::ARCH.to_owned(),
        cpus: hotwait_sys::cpus::online_cpus(),
        start_unix_ns: 0,
        target: options.target.describe(),
        period_ns: options.frequency.map_or(0, Clock::period_ns),
        has_waits: options.threshold.is_some(),
        has_io: probes.counts_io,
        utc_offset_seconds: hotwait_sys::clock::utc_offset_seconds(),
        ..Recording::default()
    }
}
