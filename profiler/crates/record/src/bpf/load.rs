//! Loading the probes' maps and settings, sized for one recording.

use super::config::{ProbeConfig, Selection, Unwinding};
use super::errors::explain;
use super::hooks::{Hooks, Links};
use super::kernel::KernelInfo;
use super::object::OBJECT;
use super::uprobes::{self, Uprobes};
use anyhow::{Context, Result};
use aya::{Ebpf, EbpfLoader};
use hotwait_common::counter::Counter;
use hotwait_common::frame::MAX_KERNEL_FRAMES;
use hotwait_common::settings::{
    Offsets, PROBED_BITS, SCRATCH_SLOTS, SPARE_UPROBE_SLOTS, Settings, scope,
};
use hotwait_sys::procfs;
use hotwait_sys::procfs::sysctl;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::cell::RefCell;
use std::hash::{BuildHasher, RandomState};
use std::os::fd::AsFd;

pub(super) struct Sizes {
    pub mappings: u32,
    ring_bytes: u32,
    pub cpus: u32,
}

impl Sizes {
    const THREADS: u32 = 1 << 17;
    const PROCESSES: u32 = 1 << 16;
    const SENT_STACKS: u32 = 1 << 15;
    const BLOCKS: u32 = 1 << 20;
    /// Events come by the thousand as a program starts, when each stack is a copy.
    const RING_BYTES_WITH_EVENTS: u32 = 64 << 20;
    /// Threads may all wake and end at once, and then leave the recorder no CPU to read with.
    const RING_BYTES_OF_THREAD: u64 = 2 << 10;

    pub fn of(config: &ProbeConfig) -> Result<Self> {
        let cpus = aya::util::nr_cpus().map_err(|(_, error)| error);
        let cpus = cpus.context("can't count the CPUs: mount /sys")? as u32;
        let is_host = !matches!(config.selection, Selection::Roots(_));
        let roots = if let Selection::Roots(pids) = &config.selection { &pids[..] } else { &[] };
        let threads = |pid: &u32| procfs::status_field(*pid, "Threads")?.trim().parse::<u64>().ok();
        let for_threads =
            roots.iter().filter_map(threads).sum::<u64>() * Self::RING_BYTES_OF_THREAD;
        let mebibytes = u64::from(cpus).max(for_threads >> 20).next_power_of_two().clamp(8, 64);
        Ok(Self {
            mappings: if is_host { 1 << 18 } else { 1 << 16 },
            ring_bytes: if config.has_counters() || config.has_uprobes() {
                Self::RING_BYTES_WITH_EVENTS
            } else {
                (mebibytes as u32) << 20
            },
            cpus,
        })
    }
}

thread_local! {
    static LOADER: RefCell<Option<EbpfLoader<'static>>> = const { RefCell::new(None) };
}

/// Shows that this thread has its loader.
pub struct Loader(());

impl Loader {
    /// Call this once before any thread starts. aya would parse all of the kernel's BTF here, which takes
    /// 30 MB and which nothing needs; for that moment no file can be opened, so it goes without.
    pub fn new() -> Result<Self> {
        if LOADER.with_borrow(Option::is_none) {
            let limits = getrlimit(Resource::Nofile);
            setrlimit(Resource::Nofile, Rlimit { current: Some(0), ..limits })?;
            LOADER.set(Some(EbpfLoader::new()));
            setrlimit(Resource::Nofile, limits)?;
        }
        Ok(Self(()))
    }
}

pub(super) struct Loaded {
    pub bpf: Ebpf,
    pub offsets: Offsets,
    hooks: Hooks,
}

impl Loaded {
    pub fn new(_: Loader, config: &ProbeConfig, sizes: &Sizes) -> Result<Self> {
        let kernel = KernelInfo::get()?;
        let controller = match &config.selection {
            Selection::Cgroup { controller, .. } => *controller,
            _ => None,
        };
        let offsets = kernel.offsets(controller)?;
        let hooks = Hooks::choose(config, &offsets, &kernel.attach_targets);
        let settings = settings(config, sizes);
        // At level 0 the verifier removes the diagnostics as dead code.
        let log_level = if log::log_enabled!(log::Level::Debug) { u8::MAX } else { 0 };
        let for_uprobes = |entries| if config.has_uprobes() { entries } else { 0 };
        // The loader outlives a recording, and so must these few hundred bytes.
        let (settings, kept_offsets, log_level) =
            Box::leak(Box::new((settings, offsets, log_level)));
        let mut loader = LOADER.take().unwrap_or_default();
        let bpf = loader
            .btf(None)
            .override_global("SETTINGS", bytemuck::bytes_of(settings), true)
            .override_global("OFFSETS", bytemuck::bytes_of(kept_offsets), true)
            .override_global(aya_log::LEVEL, &*log_level, true)
            .map_max_entries("EVENTS", sizes.ring_bytes)
            .map_max_entries(
                "SCRATCH",
                1 + sizes.cpus * SCRATCH_SLOTS + for_uprobes(sizes.cpus + SPARE_UPROBE_SLOTS),
            )
            .map_max_entries("HISTORIES", sizes.cpus)
            .map_max_entries("NAMES", config.names().len() as u32 + 1)
            .map_max_entries("ROOTS", config.roots().len() as u32 + 1)
            .map_max_entries("THREADS", Sizes::THREADS)
            .map_max_entries("SPACES", Sizes::PROCESSES)
            .map_max_entries("MAPPINGS", sizes.mappings)
            .map_max_entries("MEMOS", 1 + sizes.cpus + for_uprobes(sizes.cpus))
            .map_max_entries("PROBED", for_uprobes(1 << PROBED_BITS).max(1))
            .map_max_entries("BLOCKS", config.allocation_period.map_or(1, |_| Sizes::BLOCKS))
            .map_max_entries("SENT", Sizes::SENT_STACKS)
            .map_max_entries("COUNTERS", sizes.cpus * Counter::COUNT as u32)
            .load(OBJECT);
        LOADER.set(Some(loader));
        let bpf = bpf.map_err(|error| explain("the probes' maps", error.into()))?;
        Ok(Self { bpf, offsets, hooks })
    }

    pub fn has_multi(&self) -> bool {
        self.hooks.has_multi
    }

    pub fn uprobes(&self) -> Result<Uprobes> {
        let program = if self.hooks.has_multi {
            super::multi::load(&self.bpf, uprobes::PROGRAM)
                .map_err(|error| explain("the uprobes' probe", error))?
        } else {
            let program = self.bpf.program(uprobes::PROGRAM).context("a probe is missing")?;
            program.fd()?.as_fd().try_clone_to_owned()?
        };
        Ok(Uprobes { program, is_multi: self.hooks.has_multi })
    }

    /// Attaches all but the clock, and loads that and the sweep.
    pub fn attach(&mut self) -> Result<Links> {
        self.hooks.attach(&mut self.bpf)
    }
}

fn settings(config: &ProbeConfig, sizes: &Sizes) -> Settings {
    let most = MAX_KERNEL_FRAMES as i64;
    let kernel_frames = sysctl("perf_event_max_stack").unwrap_or(most).clamp(1, most);
    Settings {
        hash_seed: RandomState::new().hash_one(0),
        scope: match config.selection {
            Selection::Host => scope::HOST,
            Selection::Roots(_) => scope::ROOTS,
            Selection::Cgroup { .. } => scope::CGROUP,
            Selection::Names(_) => scope::NAMES,
        },
        follows_children: config.follows_children.into(),
        starts_at_exec: config.starts_at_exec.into(),
        records_waits: config.records_waits.into(),
        discards_short_waits: config.discards_short_waits.into(),
        thins_by_site: config.thins_by_site.into(),
        always_copies: (config.unwinding == Unwinding::User).into(),
        frame_pointers_only: (config.unwinding == Unwinding::Fp).into(),
        keeps_command_lines: config.keeps_command_lines.into(),
        has_uprobes: config.has_uprobes().into(),
        kernel_frames: kernel_frames as u32,
        wake_at_bytes: (sizes.ring_bytes / 8).into(),
        allocation_period: config.allocation_period.unwrap_or(0),
        // A stack lies near the top of what a process can address.
        signature_bits: !((&raw const most).addr().next_power_of_two() as u64 - 1),
        cpus: sizes.cpus.into(),
    }
}
