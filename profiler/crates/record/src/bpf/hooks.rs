//! Which probe goes where on this kernel, and putting it there.

use super::btf;
use super::btf::{Btf, Point};
use super::load::{Plan, explain};
use super::{features, uprobes};
use anyhow::{Context, Result};
use aya::Ebpf;
use aya::programs::{Program, ProgramError};
use hotwait_common::settings::{ABSENT, Offsets};
use std::sync::Mutex;

const RESUME_KPROBE: &str = "resume_kprobe";
const MMAP_FENTRY: &str = "code_is_mapped";
/// Second choice: on older kernels it fires at every page fault.
const MMAP_TRACEPOINT: (&str, &str) = ("mappings_locked", "mmap_lock_acquire_returned");
const MAX_LOADING_THREADS: usize = 4;

pub struct Hooks {
    /// Each probe and its place, in the order in which they are attached.
    places: Vec<(&'static str, &'static str)>,
    /// The kernel's numbers for those places.
    points: Vec<Point>,
    /// The uprobes' program is not among these, but loaded for links of many places.
    pub has_multi: bool,
}

impl Hooks {
    pub fn choose(plan: &Plan, offsets: &Offsets, btf: &Btf) -> Self {
        // Entries must be removed from the moment that they can be made.
        let mut places = vec![
            ("task_is_freed", "sched_process_free"),
            ("task_forks", "sched_process_fork"),
            ("task_execs", "sched_process_exec"),
            ("task_exits", "sched_process_exit"),
            (MMAP_FENTRY, "perf_event_mmap"),
        ];
        places.extend(
            (offsets.cgroup.task_set != ABSENT)
                .then_some(("task_changes_cgroup", "cgroup_attach_task")),
        );
        places.extend((!plan.names().is_empty()).then_some(("task_is_renamed", "task_rename")));
        if plan.records_waits {
            let has_tracepoint = !btf.points(&["btf_trace_sched_exit_tp".to_owned()]).is_empty();
            places.extend([
                ("task_migrates", "sched_migrate_task"),
                if has_tracepoint { ("resume", "sched_exit_tp") } else { (RESUME_KPROBE, "") },
                ("waking", "sched_waking"),
                ("switch", "sched_switch"),
            ]);
        }
        places.extend(plan.frequency.map(|_| ("clock", "")));
        places.extend(plan.has_counters().then_some(("overflow", "")));
        let has_multi = plan.has_uprobes() && features::has_uprobe_multi_for_processes();
        places.extend((plan.has_uprobes() && !has_multi).then_some((uprobes::PROGRAM, "")));
        places.push(("sweep", "task"));
        let name = |(probe, place): &(&str, &str)| match *probe {
            MMAP_FENTRY => (*place).to_owned(),
            "sweep" => format!("bpf_iter_{place}"),
            _ => format!("btf_trace_{place}"),
        };
        let names: Vec<String> = places.iter().chain([&MMAP_TRACEPOINT]).map(name).collect();
        Self { points: btf.points(&names), places, has_multi }
    }

    pub fn attach(&self, bpf: &mut Ebpf) -> Result<()> {
        let types = aya::Btf::parse(&btf::with_only(&self.points), Default::default())?;
        let mut loaded = self.load_all(bpf, &types);
        for (name, _) in &self.places {
            let index = loaded.iter().position(|(probe, _)| probe == name);
            let was_loaded =
                loaded.swap_remove(index.with_context(|| format!("no probe is named {name}"))?).1;
            let attached = was_loaded.and_then(|()| attach(bpf, name));
            match *name {
                MMAP_FENTRY if attached.is_err() => {
                    let (name, place) = MMAP_TRACEPOINT;
                    let program = bpf.program_mut(name).context("a probe is missing")?;
                    load(name, program, place, &types).and_then(|()| attach(bpf, name))?;
                }
                RESUME_KPROBE => attached.context(
                    "on this kernel, waits need a kprobe on finish_task_switch (CONFIG_KPROBES); \
                     --no-waits records without them",
                )?,
                _ => attached?,
            }
        }
        Ok(())
    }

    /// The verifier takes most of a recording's start, so it works on several probes at once.
    fn load_all(&self, bpf: &mut Ebpf, types: &aya::Btf) -> Vec<(&'static str, Result<()>)> {
        let index_of = |name| self.places.iter().position(|(probe, _)| *probe == name);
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
                let (name, place) = self.places[index];
                let outcome = load(name, program, place, types);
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

fn load(name: &str, program: &mut Program, place: &str, types: &aya::Btf) -> Result<()> {
    let started = std::time::Instant::now();
    let outcome = match program {
        Program::BtfTracePoint(probe) => probe.load(place, types),
        Program::FEntry(probe) => probe.load(place, types),
        Program::Iter(probe) => probe.load(place, types),
        Program::KProbe(probe) => probe.load(),
        Program::PerfEvent(probe) => probe.load(),
        Program::UProbe(probe) => probe.load(),
        _ => Err(ProgramError::UnexpectedProgramType),
    };
    log::debug!(
        "probe {name} took {:.1?} to load, and the verifier {} steps",
        started.elapsed(),
        program.info().ok().and_then(|info| info.verified_instruction_count()).unwrap_or(0)
    );
    outcome.map_err(|error| refusal(name, error))
}

fn attach(bpf: &mut Ebpf, name: &str) -> Result<()> {
    let outcome = match bpf.program_mut(name) {
        Some(Program::BtfTracePoint(probe)) => probe.attach().map(drop),
        Some(Program::FEntry(probe)) => probe.attach().map(drop),
        // The compiler decides what the function is called.
        Some(Program::KProbe(probe)) => {
            let attached = probe.attach("finish_task_switch.isra.0", 0);
            attached.or_else(|_| probe.attach("finish_task_switch", 0)).map(drop)
        }
        _ => Ok(()),
    };
    outcome.map_err(|error| refusal(name, error))
}

fn refusal(name: &str, error: ProgramError) -> anyhow::Error {
    let what = format!("the probe `{name}`");
    let ProgramError::LoadError { io_error, verifier_log } = error else {
        return explain(&what, error.into());
    };
    log::debug!("the verifier's log:\n{verifier_log}");
    explain(&what, io_error.into())
}
