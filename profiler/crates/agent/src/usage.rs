//! What the agent itself uses.

use hotwait_record::bpf::probes::Probes;
use hotwait_sys::clock::now_ns;
use hotwait_sys::procfs;
use hotwait_sys::sandbox::{cpu_with_workers_ns, workers_memory_bytes};
use rustc_hash::FxHashMap;
use std::fs;

/// Without CAP_SYS_ADMIN the kernel doesn't time the probes. These are on the high side of what they take.
const SWITCH_NS: u64 = 1_000;
const STACK_NS: u64 = 15_000;
pub const SECOND_NS: u64 = 1_000_000_000;

/// Of one recording, from its start.
pub struct CpuMeter {
    /// All that has been given out reaches up to this time.
    read_ns: u64,
    own_ns: u64,
    in_probes_ns: u64,
    stacks: u64,
    switches: u64,
}

impl CpuMeter {
    pub fn start() -> Self {
        let (own_ns, switches) = (cpu_with_workers_ns(), procfs::context_switches().unwrap_or(0));
        Self { read_ns: now_ns(), own_ns, in_probes_ns: 0, stacks: 0, switches }
    }

    /// The whole seconds that have passed since the last reading, and the CPU time of all of its threads,
    /// workers and probes in them. `None` if there are none.
    pub fn read(&mut self, probes: &Probes, has_waits: bool) -> Option<(u64, u64)> {
        let seconds = Some((now_ns() - self.read_ns) / SECOND_NS).filter(|it| *it > 0)?;
        self.read_ns += seconds * SECOND_NS;
        let gain = |last: &mut u64, now: u64| now.saturating_sub(std::mem::replace(last, now));
        let in_probes_ns = match probes.run_ns() {
            Some(ns) => gain(&mut self.in_probes_ns, ns),
            None => {
                let switches = gain(&mut self.switches, procfs::context_switches().unwrap_or(0));
                gain(&mut self.stacks, probes.stacks_taken()) * STACK_NS
                    + if has_waits { switches * SWITCH_NS } else { 0 }
            }
        };
        Some((seconds, gain(&mut self.own_ns, cpu_with_workers_ns()) + in_probes_ns))
    }
}

/// Its own and its workers' pages with its BPF maps and programs, in bytes; and its descriptors.
pub fn memory_and_descriptors() -> (u64, u64) {
    let (mut objects, mut descriptors) = (FxHashMap::default(), 0);
    for entry in fs::read_dir("/proc/self/fdinfo").into_iter().flatten().flatten() {
        let about = fs::read_to_string(entry.path()).unwrap_or_default();
        let line = |starts: &[&str]| {
            about.lines().find(|line| starts.iter().any(|it| line.starts_with(it)))
        };
        let bytes =
            line(&["memlock:"]).and_then(|it| it.split_whitespace().nth(1)?.parse::<u64>().ok());
        objects.extend(line(&["map_id:", "prog_id:"]).map(str::to_owned).zip(bytes));
        descriptors += 1;
    }
    (
        procfs::status_bytes("self", "RssAnon").unwrap_or(0)
            + workers_memory_bytes()
            + objects.values().sum::<u64>(),
        descriptors,
    )
}
