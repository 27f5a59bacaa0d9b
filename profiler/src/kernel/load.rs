//! Loading the probes, sized for one recording, and attaching them.

use super::btf::Btf;
use super::requirements::{self, BTF_PATH, PRIVILEGE_CURE};
use crate::common::frame::MAX_KERNEL_FRAMES;
use crate::common::message::Comm;
use crate::common::settings::{ABSENT, Offsets, SCRATCH_SLOTS, Settings, scope};
use anyhow::{Context, Result, anyhow};
use aya::programs::{BtfTracePoint, FEntry, Iter, KProbe, PerfEvent, Program, ProgramError};
use aya::{Ebpf, EbpfLoader};
use std::hash::{BuildHasher, RandomState};
use std::io;

static OBJECT: &[u8] = aya::include_bytes_aligned!("../../bpf/x86_64.o");

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Unwinding {
    /// In the kernel where it can be, else from a copy of the stack
    Auto,
    /// Always from copies, in user space
    User,
    /// By frame pointers only
    Fp,
}

/// Which tasks the probes follow.
pub enum Selection {
    Host,
    Roots(Vec<u32>),
    /// By its folder's inode number; with a controller of its hierarchy, where that is a v1 one.
    Cgroup {
        number: u64,
        controller: Option<&'static str>,
    },
    Names(Vec<Comm>),
}

/// What the probes are to do.
pub struct Plan {
    pub selection: Selection,
    pub follows_children: bool,
    pub starts_at_exec: bool,
    pub frequency: Option<u32>,
    pub records_waits: bool,
    pub discards_short_waits: bool,
    pub unwinding: Unwinding,
    pub keeps_command_lines: bool,
}

impl Plan {
    pub(super) fn roots(&self) -> &[u32] {
        if let Selection::Roots(pids) = &self.selection { pids } else { &[] }
    }

    pub(super) fn names(&self) -> &[Comm] {
        if let Selection::Names(names) = &self.selection { names } else { &[] }
    }
}

pub(super) struct Sizes {
    pub rows: u32,
    pub mappings: u32,
    ring_bytes: u32,
    counts: u32,
    cpus: u32,
}

impl Sizes {
    const THREADS: u32 = 1 << 17;
    const PROCESSES: u32 = 1 << 16;
    const SENT_STACKS: u32 = 1 << 15;

    pub fn of(plan: &Plan) -> Result<Self> {
        let cpus = aya::util::nr_cpus().map_err(|(_, error)| error);
        let cpus = cpus.context("can't count the CPUs: mount /sys")? as u32;
        let is_host = matches!(plan.selection, Selection::Host);
        Ok(Self {
            rows: if is_host { 8 << 20 } else { 3 << 20 },
            mappings: if is_host { 1 << 18 } else { 1 << 16 },
            ring_bytes: (cpus.next_power_of_two().clamp(8, 64)) << 20,
            // Half a second of samples that all differ: twice the time between drains.
            counts: (cpus.saturating_mul(plan.frequency.unwrap_or(0)) / 2).clamp(1 << 12, 1 << 18),
            cpus,
        })
    }
}

pub(super) struct Loaded {
    pub bpf: Ebpf,
    pub offsets: Offsets,
    types: aya::Btf,
    has_resume_tracepoint: bool,
}

impl Loaded {
    pub fn new(plan: &Plan, sizes: &Sizes) -> Result<Self> {
        let unreadable = || format!("can't read the kernel's BTF at {BTF_PATH}");
        let data = std::fs::read(BTF_PATH).with_context(unreadable)?;
        let btf = Btf::parse(&data).with_context(unreadable)?;
        let controller = match &plan.selection {
            Selection::Cgroup { controller, .. } => *controller,
            _ => None,
        };
        let offsets = super::offsets::find(&btf, controller)?;
        let types = aya::Btf::parse(&data, Default::default()).with_context(unreadable)?;
        let settings = settings(plan, sizes);
        // At level 0 the verifier removes the diagnostics as dead code.
        let log_level = if log::log_enabled!(log::Level::Debug) { u8::MAX } else { 0 };
        let bpf = EbpfLoader::new()
            .btf(None)
            .override_global("SETTINGS", bytemuck::bytes_of(&settings), true)
            .override_global("OFFSETS", bytemuck::bytes_of(&offsets), true)
            .override_global(aya_log::LEVEL, &log_level, true)
            .map_max_entries("EVENTS", sizes.ring_bytes)
            .map_max_entries("SCRATCH", 1 + sizes.cpus * SCRATCH_SLOTS)
            .map_max_entries("HISTORIES", sizes.cpus)
            .map_max_entries("NAMES", plan.names().len() as u32 + 1)
            .map_max_entries("ROOTS", plan.roots().len() as u32 + 1)
            .map_max_entries("THREADS", Sizes::THREADS)
            .map_max_entries("SPACES", Sizes::PROCESSES)
            .map_max_entries("MAPPINGS", sizes.mappings)
            .map_max_entries("ROWS", sizes.rows)
            .map_max_entries("SENT", Sizes::SENT_STACKS)
            .map_max_entries("COUNTS_0", sizes.counts)
            .map_max_entries("COUNTS_1", sizes.counts)
            .load(OBJECT)
            .map_err(|error| explain("the probes' maps", error.into()))?;
        Ok(Self { bpf, offsets, types, has_resume_tracepoint: btf.has_tracepoint("sched_exit_tp") })
    }

    /// Attaches all but the clock, and loads that and the sweep.
    pub fn attach(&mut self, plan: &Plan) -> Result<()> {
        // Entries must be removed from the moment that they can be made.
        self.tracepoint("task_is_freed", "sched_process_free")?;
        self.tracepoint("task_forks", "sched_process_fork")?;
        self.tracepoint("task_execs", "sched_process_exec")?;
        self.tracepoint("task_exits", "sched_process_exit")?;
        if self.offsets.cgroup.task_set != ABSENT {
            self.tracepoint("task_changes_cgroup", "cgroup_attach_task")?;
        }
        if !plan.names().is_empty() {
            self.tracepoint("task_is_renamed", "task_rename")?;
        }
        self.mapping_hook()?;
        if plan.records_waits {
            self.resume_hook()?;
            self.tracepoint("waking", "sched_waking")?;
            self.tracepoint("switch", "sched_switch")?;
            self.tracepoint("task_migrates", "sched_migrate_task")?;
        }
        if plan.frequency.is_some() {
            self.with("clock", |probe: &mut PerfEvent, _| probe.load())?;
        }
        self.with("sweep", |probe: &mut Iter, types| probe.load("task", types))
    }

    /// The tracepoint is second choice: on older kernels it fires at every page fault.
    fn mapping_hook(&mut self) -> Result<()> {
        let attached = self.with("code_is_mapped", |probe: &mut FEntry, types| {
            probe.load("perf_event_mmap", types)?;
            probe.attach().map(drop)
        });
        attached.or_else(|_| self.tracepoint("mappings_locked", "mmap_lock_acquire_returned"))
    }

    fn resume_hook(&mut self) -> Result<()> {
        if self.has_resume_tracepoint {
            return self.tracepoint("resume", "sched_exit_tp");
        }
        let attached = self.with("resume_kprobe", |probe: &mut KProbe, _| {
            probe.load()?;
            // The compiler decides what the function is called.
            let attached = probe.attach("finish_task_switch.isra.0", 0);
            attached.or_else(|_| probe.attach("finish_task_switch", 0)).map(drop)
        });
        attached.context(
            "on this kernel, waits need a kprobe on finish_task_switch (CONFIG_KPROBES); \
             --no-waits records without them",
        )
    }

    fn tracepoint(&mut self, name: &str, tracepoint: &str) -> Result<()> {
        self.with(name, |probe: &mut BtfTracePoint, types| {
            probe.load(tracepoint, types)?;
            probe.attach().map(drop)
        })
    }

    fn with<P>(
        &mut self,
        name: &str,
        work: impl FnOnce(&mut P, &aya::Btf) -> Result<(), ProgramError>,
    ) -> Result<()>
    where
        for<'a> &'a mut P: TryFrom<&'a mut Program, Error = ProgramError>,
    {
        let program =
            self.bpf.program_mut(name).with_context(|| format!("no probe is named {name}"))?;
        let started = std::time::Instant::now();
        let outcome = work(program.try_into()?, &self.types);
        log::debug!("probe {name} took {:.1?} to load", started.elapsed());
        outcome.map_err(|error| {
            let what = format!("the probe `{name}`");
            let ProgramError::LoadError { io_error, verifier_log } = error else {
                return explain(&what, error.into());
            };
            log::debug!("the verifier's log:\n{verifier_log}");
            explain(&what, io_error.into())
        })
    }
}

fn settings(plan: &Plan, sizes: &Sizes) -> Settings {
    let most = MAX_KERNEL_FRAMES as i64;
    let kernel_frames = requirements::sysctl("perf_event_max_stack").unwrap_or(most).clamp(1, most);
    Settings {
        hash_seed: RandomState::new().hash_one(0),
        scope: match plan.selection {
            Selection::Host => scope::HOST,
            Selection::Roots(_) => scope::ROOTS,
            Selection::Cgroup { .. } => scope::CGROUP,
            Selection::Names(_) => scope::NAMES,
        },
        follows_children: plan.follows_children.into(),
        starts_at_exec: plan.starts_at_exec.into(),
        records_waits: plan.records_waits.into(),
        discards_short_waits: plan.discards_short_waits.into(),
        always_copies: (plan.unwinding == Unwinding::User).into(),
        frame_pointers_only: (plan.unwinding == Unwinding::Fp).into(),
        keeps_command_lines: plan.keeps_command_lines.into(),
        unused: 0,
        kernel_frames: kernel_frames as u32,
        wake_at_bytes: (sizes.ring_bytes / 8).into(),
    }
}

/// Names the cure for a failed BPF call. Details, which may hold a verifier's log, show under `-v`.
fn explain(what: &str, error: anyhow::Error) -> anyhow::Error {
    log::debug!("{error:#}");
    let cause = error.chain().find_map(|cause| cause.downcast_ref::<io::Error>());
    let reason = cause.map_or_else(|| error.root_cause().to_string(), io::Error::to_string);
    let cure = match cause.and_then(io::Error::raw_os_error) {
        Some(libc::EPERM) => format!(
            "CAP_BPF and CAP_PERFMON must be the host's, not a user namespace's, and neither \
             seccomp nor kernel lockdown may forbid bpf(2). {PRIVILEGE_CURE}"
        ),
        Some(libc::ENOMEM) => "Free some memory, or raise this cgroup's limit.".to_owned(),
        _ => "Run again with -v for the verifier's log, and report it with `uname -r`.".to_owned(),
    };
    anyhow!("the kernel refused {what}: {}\n  {cure}", reason.lines().next().unwrap_or_default())
}
