//! What the agent itself uses.

use hotwait_capture::schema::Chunk;
use hotwait_sys::clock::own_cpu_ns;
use hotwait_sys::procfs;
use hotwait_sys::sandbox::{workers_cpu_ns, workers_memory_bytes};
use rustc_hash::FxHashMap;
use std::fs;

/// Without CAP_SYS_ADMIN the kernel doesn't time the probes. These are on the high side of what they take.
const SWITCH_NS: u64 = 1_000;
const STACK_NS: u64 = 15_000;

/// Of one recording.
#[derive(Default)]
pub struct CpuMeter {
    own_ns: u64,
    in_probes_ns: u64,
    switches: u64,
}

impl CpuMeter {
    /// The CPU time of all of its threads, workers and probes, since the last chunk.
    pub fn spent_ns(&mut self, chunk: &Chunk, has_waits: bool) -> u64 {
        let gain = |last: &mut u64, now: u64| now.saturating_sub(std::mem::replace(last, now));
        let in_probes_ns = match chunk.health.as_ref().and_then(|it| it.bpf_cpu_ns) {
            Some(ns) => gain(&mut self.in_probes_ns, ns),
            None => {
                let switches = gain(&mut self.switches, procfs::context_switches().unwrap_or(0));
                let samples: u64 = chunk.samples.iter().flat_map(|it| &it.counts).sum();
                (samples + 2 * chunk.waits.len() as u64) * STACK_NS
                    + if has_waits { switches * SWITCH_NS } else { 0 }
            }
        };
        gain(&mut self.own_ns, own_cpu_ns() + workers_cpu_ns()) + in_probes_ns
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
