//! The moments at which waits are sampled. All threads share them, so each is a whole picture of who
//! waited for whom.
//!
//! Instant n lies somewhere in the nth period after the origin. Those of *level* k are every 2^k-th, so the
//! pictures of a higher level are among those of each lower one.

use crate::account::{TimeRange, WaitPhase};
use crate::frame::mix;
use bytemuck::{Pod, Zeroable};

/// About a millisecond.
pub const PERIOD_NS: u64 = 1 << 20;

/// The instant of the stride that holds this time since the origin. Taking a stack delays a thread, so a
/// loop could fall in step with instants that came evenly, and then slip between them.
#[inline(always)]
pub const fn instant_of_stride(time_ns: u64, stride_ns: u64) -> u64 {
    let start_ns = time_ns & stride_ns.wrapping_neg();
    start_ns | (mix(start_ns, 1) % PERIOD_NS)
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Instants {
    pub origin_ns: u64,
    /// The period, times a power of two. Every wait of this length counts.
    pub threshold_ns: u64,
    /// The threshold, times a power of two. A shorter wait counts if it covers an instant of that level.
    pub stride_ns: u64,
}

impl Instants {
    /// Whether the range lasts a whole stride, or holds one of that level's instants.
    #[inline(always)]
    pub fn covers(&self, range: &TimeRange, stride_ns: u64) -> bool {
        range.length() >= stride_ns || self.count_in(range, stride_ns) != 0
    }

    #[inline(always)]
    pub fn counts(&self, range: &TimeRange) -> bool {
        range.length() >= self.threshold_ns || self.count_in(range, self.stride_ns) != 0
    }

    /// For a wait that counts. A short one stands for a stride with each instant that it holds.
    #[inline(always)]
    pub fn weigh(&self, range: TimeRange) -> WaitPhase {
        if range.length() >= self.threshold_ns {
            return WaitPhase::exact(range);
        }
        let weight_ns = self.stride_ns * self.count_in(&range, self.stride_ns).max(1);
        WaitPhase { weight_ns, is_sampled: 1, ..WaitPhase::exact(range) }
    }

    /// For a range that is shorter than the stride, and so touches at most two.
    #[inline(always)]
    fn count_in(&self, range: &TimeRange, stride_ns: u64) -> u64 {
        let end_ns = range.end_ns.wrapping_sub(self.origin_ns);
        let start_ns = end_ns.wrapping_sub(range.length());
        let is_held = |time_ns| {
            u64::from(end_ns.wrapping_sub(instant_of_stride(time_ns, stride_ns)) < range.length())
        };
        is_held(end_ns) + if (start_ns ^ end_ns) < stride_ns { 0 } else { is_held(start_ns) }
    }
}
