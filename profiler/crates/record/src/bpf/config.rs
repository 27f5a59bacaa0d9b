//! What the probes are to record.

use super::counters::Counter;
use hotwait_common::message::Comm;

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

pub struct ProbeConfig {
    pub selection: Selection,
    pub follows_children: bool,
    pub starts_at_exec: bool,
    pub frequency: Option<u32>,
    pub records_waits: bool,
    pub discards_short_waits: bool,
    pub thins_by_site: bool,
    pub unwinding: Unwinding,
    pub keeps_command_lines: bool,
    pub counters: Vec<Counter>,
    pub records_faults: bool,
    pub allocation_period: Option<u64>,
    pub times_calls: bool,
}

impl ProbeConfig {
    pub(super) fn has_counters(&self) -> bool {
        !self.counters.is_empty() || self.records_faults
    }

    pub(super) fn has_uprobes(&self) -> bool {
        self.allocation_period.is_some() || self.times_calls
    }

    pub(super) fn roots(&self) -> &[u32] {
        if let Selection::Roots(pids) = &self.selection { pids } else { &[] }
    }

    pub(super) fn names(&self) -> &[Comm] {
        if let Selection::Names(names) = &self.selection { names } else { &[] }
    }
}
