//! Which probe goes where on this kernel, and putting it there.

use super::btf::{self, AttachTarget};
use super::config::ProbeConfig;
use super::errors::explain;
use super::{multi, uprobes};
use anyhow::{Context, Result};
use aya::Ebpf;
use aya::programs::tp_btf::BtfTracePointLink;
use aya::programs::{BtfTracePoint, Program, ProgramError};
use hotwait_common::settings::{ABSENT, Offsets};
use std::any::Any;
use std::sync::Mutex;

const MAX_LOADING_THREADS: usize = 4;

#[derive(Clone, Copy)]
enum Target {
    Tracepoint(&'static str),
    Function(&'static str),
    Iterator(&'static str),
    /// A perf event, a kprobe or a uprobe, of which BTF says nothing.
    Other,
}

impl Target {
    fn btf_name(self) -> Option<String> {
        match self {
            Self::Tracepoint(name) => Some(format!("btf_trace_{name}")),
            Self::Function(name) => Some(name.to_owned()),
            Self::Iterator(name) => Some(format!("bpf_iter_{name}")),
            Self::Other => None,
        }
    }
}

/// What decides whether a probe is needed.
struct Conditions<'a> {
    config: &'a ProbeConfig,
    has_cgroups: bool,
    has_sched_exit: bool,
    has_multi: bool,
}

/// A probe's name, its target, and whether it is needed.
type Hook = (&'static str, Target, fn(&Conditions) -> bool);

const RESUME_KPROBE: &str = "resume_kprobe";
const SCHED_EXIT: Target = Target::Tracepoint("sched_exit_tp");
const MMAP_FENTRY: &str = "code_is_mapped";
/// Second choice: on older kernels it fires at every page fault.
const MMAP_TRACEPOINT: (&str, Target) =
    ("mappings_locked", Target::Tracepoint("mmap_lock_acquire_returned"));

/// In the order in which they are attached. Entries must be removed from the moment that they can be made.
const HOOKS: &[Hook] = &[
    ("task_is_freed", Target::Tracepoint("sched_process_free"), |_| true),
    ("task_forks", Target::Tracepoint("sched_process_fork"), |_| true),
    ("task_execs", Target::Tracepoint("sched_process_exec"), |_| true),
    ("task_exits", Target::Tracepoint("sched_process_exit"), |_| true),
    (MMAP_FENTRY, Target::Function("perf_event_mmap"), |_| true),
    ("task_changes_cgroup", Target::Tracepoint("cgroup_attach_task"), |it| it.has_cgroups),
    ("task_is_renamed", Target::Tracepoint("task_rename"), |it| !it.config.names().is_empty()),
    ("task_migrates", Target::Tracepoint("sched_migrate_task"), |it| it.config.records_waits),
    ("resume", SCHED_EXIT, |it| it.config.records_waits && it.has_sched_exit),
    (RESUME_KPROBE, Target::Other, |it| it.config.records_waits && !it.has_sched_exit),
    ("waking", Target::Tracepoint("sched_waking"), |it| it.config.records_waits),
    ("switch", Target::Tracepoint("sched_switch"), |it| it.config.records_waits),
    ("clock", Target::Other, |it| it.config.frequency.is_some()),
    ("overflow", Target::Other, |it| it.config.has_counters()),
    (uprobes::PROGRAM, Target::Other, |it| it.config.has_uprobes() && !it.has_multi),
    ("sweep", Target::Iterator("task"), |_| true),
];

/// Those that run at each context switch or wake-up.
const OF_SCHEDULER: [&str; 5] = ["task_migrates", "resume", RESUME_KPROBE, "waking", "switch"];

/// The scheduler's probes can be detached while the others go on.
#[derive(Default)]
pub struct Links {
    of_scheduler: Vec<(&'static str, Option<Link>)>,
    others: Vec<Link>,
}

/// Dropping it detaches its probe.
type Link = Box<dyn Any>;

impl Links {
    pub(super) fn attach_scheduler(&mut self, bpf: &mut Ebpf) -> Result<()> {
        for (name, link) in &mut self.of_scheduler {
            *link = attach(bpf, name)?;
        }
        Ok(())
    }

    pub(super) fn detach_scheduler(&mut self) {
        self.of_scheduler.iter_mut().rev().for_each(|(_, link)| *link = None);
    }
}

/// Probes that cost too much to be attached throughout. A kernel may lack their tracepoints.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnDemand {
    Calls,
    Packets,
}

impl OnDemand {
    /// With their tracepoints. The one that clears what the others note is attached for longest.
    fn probes(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::Calls => &[("call_begins", "sys_enter")],
            Self::Packets => &[
                ("deliveries_end", "napi_poll"),
                ("packet_is_queued", "netif_rx"),
                ("packet_is_delivered", "netif_receive_skb"),
            ],
        }
    }

    fn hooks() -> impl Iterator<Item = (&'static str, Target)> {
        let probes = [Self::Calls, Self::Packets].into_iter().flat_map(Self::probes);
        probes.map(|(name, tracepoint)| (*name, Target::Tracepoint(tracepoint)))
    }

    /// They stay attached until the links are dropped.
    pub(super) fn attach(self, bpf: &mut Ebpf) -> Result<Vec<BtfTracePointLink>> {
        let attach = |(name, _): &(&str, &str)| {
            let program = bpf.program_mut(name).context("a probe is missing")?;
            let probe: &mut BtfTracePoint = program.try_into()?;
            let link = probe.attach()?;
            Ok(probe.take_link(link)?)
        };
        let mut links = self.probes().iter().map(attach).collect::<Result<Vec<_>>>()?;
        links.reverse();
        Ok(links)
    }
}

/// What the kernel's BTF calls the targets of all probes.
pub fn btf_names() -> Vec<String> {
    let targets = HOOKS.iter().map(|(_, target, _)| *target).chain([MMAP_TRACEPOINT.1]);
    targets.chain(OnDemand::hooks().map(|it| it.1)).filter_map(Target::btf_name).collect()
}

/// The probes of one recording.
pub struct Hooks {
    chosen: Vec<(&'static str, Target)>,
    in_kernel: &'static [AttachTarget],
    /// The uprobes' program is not among these, but loaded for `uprobe_multi` links.
    pub has_multi: bool,
}

impl Hooks {
    /// `in_kernel` holds those of [`btf_names`] that this kernel has.
    pub fn choose(
        config: &ProbeConfig,
        offsets: &Offsets,
        in_kernel: &'static [AttachTarget],
    ) -> Self {
        let sched_exit = SCHED_EXIT.btf_name();
        let conditions = Conditions {
            config,
            has_cgroups: offsets.cgroup.task_set != ABSENT,
            has_sched_exit: in_kernel.iter().any(|it| Some(&it.name) == sched_exit.as_ref()),
            has_multi: config.has_uprobes() && multi::is_supported(),
        };
        let needed = HOOKS.iter().filter(|(.., is_needed)| is_needed(&conditions));
        let on_demand = OnDemand::hooks().filter(|_| config.records_waits);
        let chosen = on_demand.chain(needed.map(|(name, target, _)| (*name, *target))).collect();
        Self { chosen, in_kernel, has_multi: conditions.has_multi }
    }

    /// They stay attached until the links are dropped.
    pub fn attach(&self, bpf: &mut Ebpf) -> Result<Links> {
        let mut links = Links::default();
        let types = aya::Btf::parse(&btf::with_only(self.in_kernel), Default::default())?;
        let mut loaded = self.load_all(bpf, &types);
        for (name, _) in &self.chosen {
            let index = loaded.iter().position(|(probe, _)| probe == name);
            let was_loaded =
                loaded.swap_remove(index.with_context(|| format!("no probe is named {name}"))?).1;
            if OnDemand::hooks().any(|it| it.0 == *name) {
                was_loaded.unwrap_or_else(|error| log::debug!("{error:#}"));
                continue;
            }
            let attached = was_loaded.and_then(|()| attach(bpf, name));
            let link = match *name {
                MMAP_FENTRY if attached.is_err() => {
                    let (name, target) = MMAP_TRACEPOINT;
                    let program = bpf.program_mut(name).context("a probe is missing")?;
                    load(name, program, target, &types).and_then(|()| attach(bpf, name))?
                }
                RESUME_KPROBE => attached.context(
                    "on this kernel, waits need a kprobe on finish_task_switch (CONFIG_KPROBES); \
                     --no-waits records without them",
                )?,
                _ => attached?,
            };
            match OF_SCHEDULER.contains(name) {
                true => links.of_scheduler.push((name, link)),
                false => links.others.extend(link),
            }
        }
        Ok(links)
    }

    /// The verifier takes most of a recording's start, so it works on several probes at once.
    fn load_all(&self, bpf: &mut Ebpf, types: &aya::Btf) -> Vec<(&'static str, Result<()>)> {
        let index_of = |name| self.chosen.iter().position(|(probe, _)| *probe == name);
        let mut waiting: Vec<_> = bpf
            .programs_mut()
            .filter_map(|(name, program)| Some((index_of(name)?, program)))
            .collect();
        // The largest come last, and are taken first.
        waiting.sort_by_key(|(index, _)| *index);
        let (waiting, loaded) = (Mutex::new(waiting), Mutex::new(Vec::new()));
        let next = || waiting.lock().ok()?.pop();
        let work = || {
            while let Some((index, program)) = next() {
                let (name, target) = self.chosen[index];
                let outcome = load(name, program, target, types);
                if let Ok(mut all) = loaded.lock() {
                    all.push((name, outcome));
                }
            }
        };
        std::thread::scope(|scope| {
            let threads = std::thread::available_parallelism().map_or(1, usize::from);
            (1..threads.min(MAX_LOADING_THREADS)).for_each(|_| drop(scope.spawn(work)));
            work();
        });
        loaded.into_inner().unwrap_or_default()
    }
}

fn load(name: &str, program: &mut Program, target: Target, types: &aya::Btf) -> Result<()> {
    let started = std::time::Instant::now();
    let outcome = match (&mut *program, target) {
        (Program::BtfTracePoint(probe), Target::Tracepoint(name)) => probe.load(name, types),
        (Program::FEntry(probe), Target::Function(name)) => probe.load(name, types),
        (Program::Iter(probe), Target::Iterator(name)) => probe.load(name, types),
        (Program::KProbe(probe), Target::Other) => probe.load(),
        (Program::PerfEvent(probe), Target::Other) => probe.load(),
        (Program::UProbe(probe), Target::Other) => probe.load(),
        _ => Err(ProgramError::UnexpectedProgramType),
    };
    log::debug!(
        "probe {name} took {:.1?} to load, and the verifier {} steps",
        started.elapsed(),
        program.info().ok().and_then(|info| info.verified_instruction_count()).unwrap_or(0)
    );
    outcome.map_err(|error| explain_program_error(name, error))
}

/// `None` for one that is attached elsewhere.
fn attach(bpf: &mut Ebpf, name: &str) -> Result<Option<Link>> {
    fn boxed(link: impl Any) -> Option<Link> {
        Some(Box::new(link))
    }
    let outcome = match bpf.program_mut(name) {
        Some(Program::BtfTracePoint(probe)) => {
            probe.attach().and_then(|id| probe.take_link(id)).map(boxed)
        }
        Some(Program::FEntry(probe)) => {
            probe.attach().and_then(|id| probe.take_link(id)).map(boxed)
        }
        // The compiler decides what the function is called.
        Some(Program::KProbe(probe)) => {
            let attached = probe.attach("finish_task_switch.isra.0", 0);
            let attached = attached.or_else(|_| probe.attach("finish_task_switch", 0));
            attached.and_then(|id| probe.take_link(id)).map(boxed)
        }
        _ => Ok(None),
    };
    outcome.map_err(|error| explain_program_error(name, error))
}

fn explain_program_error(name: &str, error: ProgramError) -> anyhow::Error {
    let what = format!("the probe `{name}`");
    let ProgramError::LoadError { io_error, verifier_log } = error else {
        return explain(&what, error.into());
    };
    log::debug!("the verifier's log:\n{verifier_log}");
    explain(&what, io_error.into())
}
