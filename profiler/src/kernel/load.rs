//! Loading the probes' maps and settings, sized for one recording.

use super::btf::Btf;
use super::hooks::Hooks;
use super::requirements::{self, BTF_PATH, PRIVILEGE_CURE};
use crate::common::frame::MAX_KERNEL_FRAMES;
use crate::common::message::Comm;
use crate::common::settings::{Offsets, SCRATCH_SLOTS, Settings, scope};
use anyhow::{Context, Result, anyhow};
use aya::{Ebpf, EbpfLoader};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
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
        let is_host = !matches!(plan.selection, Selection::Roots(_));
        Ok(Self {
            mappings: if is_host { 1 << 18 } else { 1 << 16 },
            ring_bytes: (cpus.next_power_of_two().clamp(8, 64)) << 20,
            // Half a second of samples that all differ: twice the time between drains.
            counts: (cpus.saturating_mul(plan.frequency.unwrap_or(0)) / 2).clamp(1 << 12, 1 << 18),
            cpus,
        })
    }
}

pub struct Loader(EbpfLoader<'static>);

impl Loader {
    /// Call this before any thread starts. aya would parse all of the kernel's BTF here, which takes
    /// 30 MB and which nothing needs; for that moment no file can be opened, so it goes without.
    pub fn new() -> Result<Self> {
        let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, 0, hard)?;
        let loader = EbpfLoader::new();
        setrlimit(Resource::RLIMIT_NOFILE, soft, hard)?;
        Ok(Self(loader))
    }
}

pub(super) struct Loaded {
    pub bpf: Ebpf,
    pub offsets: Offsets,
    hooks: Hooks,
}

impl Loaded {
    pub fn new(loader: Loader, plan: &Plan, sizes: &Sizes) -> Result<Self> {
        let unreadable = || format!("can't read the kernel's BTF at {BTF_PATH}");
        let data = std::fs::read(BTF_PATH).with_context(unreadable)?;
        let btf = Btf::parse(&data).with_context(unreadable)?;
        let controller = match &plan.selection {
            Selection::Cgroup { controller, .. } => *controller,
            _ => None,
        };
        let offsets = super::offsets::find(&btf, controller)?;
        let hooks = Hooks::choose(plan, &offsets, &btf);
        drop(btf);
        drop(data);
        let settings = settings(plan, sizes);
        // At level 0 the verifier removes the diagnostics as dead code.
        let log_level = if log::log_enabled!(log::Level::Debug) { u8::MAX } else { 0 };
        let mut loader: EbpfLoader = loader.0;
        let bpf = loader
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
            .map_max_entries("MEMOS", 1 + sizes.cpus)
            .map_max_entries("SENT", Sizes::SENT_STACKS)
            .map_max_entries("COUNTS_0", sizes.counts)
            .map_max_entries("COUNTS_1", sizes.counts)
            .load(OBJECT)
            .map_err(|error| explain("the probes' maps", error.into()))?;
        Ok(Self { bpf, offsets, hooks })
    }

    /// Attaches all but the clock, and loads that and the sweep.
    pub fn attach(&mut self) -> Result<()> {
        self.hooks.attach(&mut self.bpf)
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
pub(super) fn explain(what: &str, error: anyhow::Error) -> anyhow::Error {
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
