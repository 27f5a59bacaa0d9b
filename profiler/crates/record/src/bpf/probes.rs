//! The attached probes, and the ways in which data passes to and from them.

use super::clock::Clock;
pub use super::config::{ProbeConfig, Selection, Unwinding};
use super::hooks::{Links, OnDemand};
pub use super::load::Loader;
use super::load::{Loaded, Sizes};
use super::rows::Rows;
use super::shared::{Controls, Mmap, SharedArray};
use super::socket_query::{self, SocketQuery};
use super::statistics::Statistics;
use super::uprobes::Uprobes;
use super::{counters, syscall};
use anyhow::{Context, Result, bail};
use aya::Ebpf;
use aya::maps::{HashMap, Map, MapData, RingBuf};
use aya::programs::tp_btf::BtfTracePointLink;
use aya::programs::{Iter, RawTracePoint};
use aya_log::EbpfLogger;
use aya_obj::generated::bpf_prog_info;
use bytemuck::{NoUninit, Zeroable};
use hotwait_common::counter::Counter;
use hotwait_common::event::BlockKey;
use hotwait_common::interpreter::Walker;
use hotwait_common::message::{Comm, Snapshot};
use hotwait_common::settings::ABSENT;
use hotwait_common::table::{AddressSpace, MAX_MODULES, MAX_RULES, Mapping, Rule, Span};
use hotwait_sys::clock::now_ns;
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering;

/// A map's key or value. The probes' own types know nothing of aya.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Plain<T>(pub T);

// SAFETY: `bytemuck::Pod` promises the same.
unsafe impl<T: bytemuck::Pod> aya::Pod for Plain<T> {}

/// The arrays that unwind tables are published in.
pub struct TableMaps {
    pub rows: Rows,
    pub rules: SharedArray<Rule>,
    pub modules: SharedArray<Span>,
}

/// The maps that processes' mappings are published in.
pub struct SpaceMaps {
    pub mappings: SharedArray<Mapping>,
    pub spaces: HashMap<MapData, u32, Plain<AddressSpace>>,
    pub walkers: HashMap<MapData, u64, Plain<Walker>>,
}

/// The values of all [`Counter`]s, summed over the CPUs.
pub struct ProbeCounters(pub [u64; Counter::COUNT]);

impl std::ops::Index<Counter> for ProbeCounters {
    type Output = u64;

    fn index(&self, counter: Counter) -> &u64 {
        &self.0[counter as usize]
    }
}

impl ProbeCounters {
    pub fn arrivals(&self, source: u32) -> u64 {
        self.0[Counter::arrivals(source) as usize]
    }

    pub fn losses(&self, source: u32) -> u64 {
        self.0[Counter::losses(source) as usize]
    }
}

/// Dropping this detaches everything.
pub struct Probes {
    pub controls: Controls,
    pub clock: Option<Clock>,
    pub overflows: Option<counters::PerfCounters>,
    pub uprobes: Option<Arc<Uprobes>>,
    /// The blocks whose release the probes look out for.
    pub blocks: HashMap<MapData, Plain<BlockKey>, u8>,
    /// Whether the probes can tell an interrupt from the thread that it interrupts.
    pub sees_interrupts: bool,
    pub sees_sockets: bool,
    pub counts_io: bool,
    ring: RingBuf<MapData>,
    /// Each CPU's in turn.
    counters: Mmap,
    diagnostics: Option<EbpfLogger<&'static dyn log::Log>>,
    statistics: Option<Statistics>,
    demanded: Vec<(OnDemand, Vec<BtfTracePointLink>)>,
    links: Links,
    bpf: Ebpf,
}

impl Probes {
    /// Nothing is followed before a sweep adopts it, or recorded before the window starts.
    pub fn attach(loader: Loader, config: &ProbeConfig) -> Result<(Self, TableMaps, SpaceMaps)> {
        let sizes = Sizes::of(config)?;
        let mut loaded = Loaded::new(loader, config, &sizes)?;
        let controls = Controls::new(data(loaded.bpf.map("CONTROL"))?.fd().as_fd())?;
        // While it still has all of its maps.
        let multi = loaded.has_multi().then(|| loaded.uprobes());
        let mut rows = Rows::new(take(&mut loaded.bpf, "ROWS")?.try_into()?);
        // A failure shows again when the first table comes.
        let _ = rows.grow_to(1);
        let links = loaded.attach()?;
        let uprobes =
            multi.or_else(|| config.has_uprobes().then(|| loaded.uprobes())).transpose()?;
        let Loaded { mut bpf, offsets, .. } = loaded;
        let mut roots: HashMap<_, u32, u8> = take(&mut bpf, "ROOTS")?.try_into()?;
        config.roots().iter().try_for_each(|pid| roots.insert(pid, 1, 0))?;
        let mut names: HashMap<_, Comm, u8> = take(&mut bpf, "NAMES")?.try_into()?;
        config.names().iter().try_for_each(|name| names.insert(name, 1, 0))?;
        if let Selection::Cgroup { number, .. } = config.selection {
            controls.set_cgroup(number);
        }
        let tables = TableMaps {
            rows,
            rules: shared(&bpf, "RULES", MAX_RULES)?,
            modules: shared(&bpf, "MODULES", MAX_MODULES)?,
        };
        let spaces = SpaceMaps {
            mappings: shared(&bpf, "MAPPINGS", sizes.mappings)?,
            spaces: take(&mut bpf, "SPACES")?.try_into()?,
            walkers: take(&mut bpf, "WALKERS")?.try_into()?,
        };
        let open_clock = |frequency| {
            let program = bpf.program("clock").context("no probe is named clock")?;
            Clock::open(frequency, program.fd()?.as_fd())
        };
        let clock = config.frequency.map(open_clock).transpose()?;
        let open_counters = || {
            let program = bpf.program("overflow").context("no probe is named overflow")?;
            counters::PerfCounters::open(
                &config.counters,
                config.records_faults,
                program.fd()?.as_fd(),
            )
        };
        let overflows = config.has_counters().then(open_counters).transpose()?;
        let counter_bytes = sizes.cpus as usize * size_of::<ProbeCounters>();
        let counters = Mmap::new(data(bpf.map("COUNTERS"))?.fd().as_fd(), counter_bytes)?;
        let is_verbose = log::log_enabled!(log::Level::Debug);
        let probes = Self {
            controls,
            clock,
            overflows,
            uprobes: uprobes.map(Arc::new),
            blocks: take(&mut bpf, "BLOCKS")?.try_into()?,
            sees_interrupts: offsets.task_cfs_rq != ABSENT || offsets.task_preempt_count != ABSENT,
            sees_sockets: offsets.socket.task_files != ABSENT,
            counts_io: !offsets.task_usage.contains(&ABSENT),
            ring: take(&mut bpf, "EVENTS")?.try_into()?,
            counters,
            diagnostics: is_verbose.then(|| EbpfLogger::init(&mut bpf)).transpose()?,
            statistics: None,
            demanded: Vec::new(),
            links,
            bpf,
        };
        Ok((probes, tables, spaces))
    }

    /// Returns whether they are attached now.
    pub fn demand(&mut self, probes: OnDemand, is_wanted: bool) -> bool {
        self.demanded.retain(|it| it.0 != probes);
        let links = is_wanted.then(|| probes.attach(&mut self.bpf)).and_then(|links| {
            links.inspect_err(|error| log::debug!("can't attach a probe on demand: {error:#}")).ok()
        });
        links.map(|links| self.demanded.push((probes, links))).is_some()
    }

    /// Its program is loaded only now, as few targets need it.
    pub fn socket_query(&mut self) -> Result<SocketQuery> {
        let answer = data(self.bpf.map("SOCKET_ANSWER"))?.fd().as_fd().try_clone_to_owned()?;
        let program = self.bpf.program_mut(socket_query::PROGRAM).context("a probe is missing")?;
        let program: &mut RawTracePoint = program.try_into()?;
        if program.fd().is_err() {
            program.load()?;
        }
        Ok(SocketQuery::new(program.fd()?.as_fd(), answer.as_fd())?)
    }

    /// Threads' ends are then reported by other probes, so none is missed in between.
    pub fn pause_waits(&mut self) {
        self.controls.pause_waits(true);
        self.links.detach_scheduler();
    }

    /// A sweep must have reset the threads' accounts.
    pub fn resume_waits(&mut self) -> Result<()> {
        self.links.attach_scheduler(&mut self.bpf)?;
        self.controls.pause_waits(false);
        Ok(())
    }

    /// Has the probes send each cgroup's path again.
    pub fn forget_cgroups(&mut self) -> Result<()> {
        let map = self.bpf.map_mut("CGROUPS_SENT").context("no map is named CGROUPS_SENT")?;
        let mut sent: HashMap<_, u64, u8> = map.try_into()?;
        // The kernel may evict one meanwhile.
        Vec::from_iter(sent.keys().flatten()).iter().for_each(|id| _ = sent.remove(id));
        Ok(())
    }

    pub fn ring_descriptor(&self) -> BorrowedFd<'_> {
        self.ring.as_fd()
    }

    /// Hands over the next message, if there is one.
    pub fn next_message<T>(&mut self, read: impl FnOnce(&[u8]) -> T) -> Option<T> {
        self.ring.next().map(|message| read(&message))
    }

    pub fn log_diagnostics(&mut self) {
        if let Some(diagnostics) = &mut self.diagnostics {
            diagnostics.flush();
        }
    }

    pub fn counters(&self) -> ProbeCounters {
        let mut sums = [0u64; Counter::COUNT];
        for (index, word) in self.counters.words().enumerate() {
            let sum = &mut sums[index % Counter::COUNT];
            *sum = sum.wrapping_add(word.load(Ordering::Relaxed));
        }
        ProbeCounters(sums)
    }

    /// For samples, and for waits and their wakers.
    pub fn stacks_taken(&self) -> u64 {
        let counters = self.counters();
        counters[Counter::Samples] + counters[Counter::WaitStacks]
    }

    pub fn start_statistics(&mut self) {
        let stays_on = self.uprobes.is_some() || self.overflows.is_some();
        self.statistics = Statistics::start(stays_on, now_ns(), self.counted_ns());
    }

    pub fn tick_statistics(&mut self) {
        let mut statistics = self.statistics.take();
        statistics.iter_mut().for_each(|it| it.tick(now_ns(), || self.counted_ns()));
        self.statistics = statistics;
    }

    /// The probes' CPU time since the statistics started; `None` without CAP_SYS_ADMIN.
    pub fn run_ns(&self) -> Option<u64> {
        Some(self.statistics.as_ref()?.run_ns(now_ns(), || self.counted_ns()))
    }

    /// Runs that the kernel left out because the same program was running on that CPU already.
    pub fn skipped_runs(&self) -> u64 {
        // Perf events count what they miss.
        let others =
            self.program_infos().filter(|(name, _)| !matches!(*name, "clock" | "overflow"));
        others.map(|(_, info)| info.recursion_misses).sum()
    }

    fn counted_ns(&self) -> u64 {
        let run_ns = |(name, info): (&str, bpf_prog_info)| {
            log::trace!("probe {name} took {} ns in {} runs", info.run_time_ns, info.run_cnt);
            info.run_time_ns
        };
        self.program_infos().map(run_ns).sum()
    }

    /// A sweep and a query run in the recorder's own time, and are left out.
    fn program_infos(&self) -> impl Iterator<Item = (&str, bpf_prog_info)> {
        let loaded =
            self.bpf.programs().filter_map(|(name, it)| Some((name, it.fd().ok()?.as_fd())));
        let multi =
            self.uprobes.iter().filter(|it| it.is_multi).map(|it| ("uprobes", it.program.as_fd()));
        let probes = loaded
            .chain(multi)
            .filter(|(name, _)| !["sweep", socket_query::PROGRAM].contains(name));
        probes.filter_map(|(name, program)| Some((name, syscall::program_info(program).ok()?)))
    }

    /// As kallsyms has them. The sweep is left out: its time is the recorder's own.
    pub fn function_names(&self) -> Vec<String> {
        let probes = self.bpf.programs().filter(|(name, _)| *name != "sweep");
        probes
            .filter_map(|(name, program)| {
                Some(format!("bpf_prog_{:016x}_{name}", program.info().ok()?.tag()))
            })
            .collect()
    }

    pub fn iterate_tasks(&mut self) -> Result<TaskIterator> {
        let program: &mut Iter = self.bpf.program_mut("sweep").context("no sweep")?.try_into()?;
        let link = program.attach().context("can't start a sweep of the tasks")?;
        Ok(TaskIterator(program.take_link(link)?.into_file()?))
    }
}

/// A pass over the tasks. It advances only as it is read, so the ring can be drained in between.
pub struct TaskIterator(File);

impl TaskIterator {
    /// Few enough that a whole stack copy of each fits in the ring.
    const THREADS_AT_ONCE: usize = 16;

    /// Empty at the end.
    pub fn next_threads(&mut self) -> Result<Vec<Snapshot>> {
        let mut snapshots = vec![Snapshot::zeroed(); Self::THREADS_AT_ONCE];
        loop {
            match self.0.read(bytemuck::cast_slice_mut(&mut snapshots)) {
                Ok(bytes) => {
                    snapshots.truncate(bytes / size_of::<Snapshot>());
                    return Ok(snapshots);
                }
                Err(error)
                    if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                Err(error) => return Err(error).context("can't sweep the tasks"),
            }
        }
    }
}

fn take(bpf: &mut Ebpf, name: &str) -> Result<Map> {
    bpf.take_map(name).with_context(|| format!("no map is named {name}"))
}

fn data(map: Option<&Map>) -> Result<&MapData> {
    match map {
        Some(Map::Array(data)) => Ok(data),
        _ => bail!("an array is missing from the probes"),
    }
}

fn shared<T: NoUninit>(bpf: &Ebpf, name: &str, entries: u32) -> Result<SharedArray<T>> {
    let array = SharedArray::new(data(bpf.map(name))?.fd().as_fd(), entries);
    array.with_context(|| format!("can't map the array {name}"))
}
