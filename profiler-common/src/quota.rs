//! How much of a wait for the CPU was a CPU quota's doing.
//!
//! The kernel announces neither the start nor the end of throttling, but each cgroup's queue on each
//! CPU counts the time. So the count is read as a wait begins, and again as it ends.

use bytemuck::{Pod, Zeroable};

/// By the run queue's clock, which is not the probes'.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Throttling {
    /// Of the spells that have ended.
    pub total_ns: u64,
    /// When the present spell began; 0 outside one.
    pub since_ns: u64,
}

impl Throttling {
    /// The throttled part of the `length_ns` from this reading to `end`. `clock_ns` is the run
    /// queue's clock at the end: that of an idle CPU stands still, so the start's is not asked for.
    #[inline(always)]
    pub fn until(&self, end: &Self, clock_ns: u64, length_ns: u64) -> u64 {
        let ended_ns = end.total_ns.saturating_sub(self.total_ns);
        let going_ns = if end.since_ns == 0 { 0 } else { clock_ns.saturating_sub(end.since_ns) };
        let throttled_ns = ended_ns.wrapping_add(going_ns);
        if self.since_ns == 0 {
            return throttled_ns.min(length_ns);
        }
        let free_ns = clock_ns.saturating_sub(self.since_ns).saturating_sub(throttled_ns);
        length_ns.saturating_sub(free_ns)
    }
}
