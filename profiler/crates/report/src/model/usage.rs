//! The time and the resources that a thread used.

use bytemuck::{Pod, Zeroable};
use hotwait_capture::schema::Totals;

#[repr(C)]
#[derive(Clone, Copy, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Usage {
    pub observed_ns: u64,
    pub running_ns: u64,
    pub runnable_ns: u64,
    pub blocked_ns: u64,
    pub discarded_ns: u64,
    pub probe_ns: u64,
    pub user_ticks_ns: u64,
    pub system_ticks_ns: u64,
    pub minor_faults: u64,
    pub major_faults: u64,
    pub voluntary_switches: u64,
    pub involuntary_switches: u64,
    pub read_bytes: u64,
    pub written_bytes: u64,
    pub disk_read_bytes: u64,
    pub disk_written_bytes: u64,
}

type Fields = [u64; size_of::<Usage>() / 8];

impl Usage {
    pub(super) fn of(totals: &Totals) -> Self {
        Self {
            observed_ns: if totals.summed_ns == 0 {
                totals.time_ns - totals.from_ns
            } else {
                totals.summed_ns
            },
            running_ns: totals.running_ns,
            runnable_ns: totals.runnable_ns,
            blocked_ns: totals.blocked_ns,
            discarded_ns: totals.discarded_ns,
            probe_ns: totals.probe_ns,
            user_ticks_ns: totals.user_ticks_ns,
            system_ticks_ns: totals.system_ticks_ns,
            minor_faults: totals.minor_faults,
            major_faults: totals.major_faults,
            voluntary_switches: totals.voluntary_switches,
            involuntary_switches: totals.involuntary_switches,
            read_bytes: totals.read_bytes,
            written_bytes: totals.written_bytes,
            disk_read_bytes: totals.disk_read_bytes,
            disk_written_bytes: totals.disk_written_bytes,
        }
    }

    /// Its own counts, with another's times.
    pub fn with_times_of(self, other: Self) -> Self {
        Self {
            minor_faults: self.minor_faults,
            major_faults: self.major_faults,
            voluntary_switches: self.voluntary_switches,
            involuntary_switches: self.involuntary_switches,
            read_bytes: self.read_bytes,
            written_bytes: self.written_bytes,
            disk_read_bytes: self.disk_read_bytes,
            disk_written_bytes: self.disk_written_bytes,
            ..other
        }
    }

    /// Field by field.
    pub fn combine(self, other: Self, how: impl Fn(u64, u64) -> u64) -> Self {
        let (ours, theirs): (Fields, Fields) = (bytemuck::cast(self), bytemuck::cast(other));
        bytemuck::cast::<Fields, _>(std::array::from_fn(|index| how(ours[index], theirs[index])))
    }
}
