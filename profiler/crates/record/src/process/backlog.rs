//! What other processes did lately, in case one of them joins the target.

use crate::bpf::sideband::Change;
use rustc_hash::FxHashMap;

#[derive(Default)]
struct RecentChanges {
    changed_ns: u64,
    /// All of its changes from its last `exec` on; empty if that was not seen.
    since_exec: Vec<(u64, Change)>,
}

#[derive(Default)]
pub struct Backlog {
    processes: FxHashMap<u32, RecentChanges>,
    /// Nothing is known of the time before.
    from_ns: u64,
}

impl Backlog {
    /// A JIT may go on mapping code for ever.
    const MAX_CHANGES: usize = 1024;

    pub fn add(&mut self, pid: u32, time_ns: u64, change: Change) {
        let recent = self.processes.entry(pid).or_default();
        recent.changed_ns = time_ns;
        match change {
            Change::Exec => recent.since_exec = vec![(time_ns, change)],
            Change::Map(_) if (1..Self::MAX_CHANGES).contains(&recent.since_exec.len()) => {
                recent.since_exec.push((time_ns, change))
            }
            _ => recent.since_exec.clear(),
        }
    }

    pub fn take_since_exec(&mut self, pid: u32) -> Vec<(u64, Change)> {
        self.processes
            .get_mut(&pid)
            .map(|it| std::mem::take(&mut it.since_exec))
            .unwrap_or_default()
    }

    /// The process's mappings have stayed the same since this time.
    pub fn unchanged_since(&self, pid: u32) -> u64 {
        self.processes.get(&pid).map_or(0, |recent| recent.changed_ns).max(self.from_ns)
    }

    pub fn forget_before(&mut self, time_ns: u64) {
        self.from_ns = self.from_ns.max(time_ns);
        self.processes.retain(|_, recent| recent.changed_ns >= time_ns);
    }
}
