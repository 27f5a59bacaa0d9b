//! The moments at which waits are sampled. All threads share them, so each is a whole picture of who
//! waited for whom.
//!
//! Instant n lies n periods after the origin. Those of *level* k are every 2^k-th, so the pictures of a
//! higher level are among those of each lower one.

use crate::account::{TimeRange, WaitPhase};
use bytemuck::{Pod, Zeroable};

/// A period is over half of this, and so about a millisecond.
const LONGEST_PERIOD_NS: u64 = 1_500_000;
const DRIFT: u64 = 61;

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Instants {
    pub origin_ns: u64,
    pub period_ns: u64,
    /// The period, times a power of two. Every wait of this length counts.
    pub threshold_ns: u64,
    /// The threshold, times a power of two. A shorter wait counts if it covers an instant of that level.
    pub stride_ns: u64,
}

impl Instants {
    /// One that drifts against the clock's ticks. A tick disturbs the threads, and instants that kept step
    /// with it would see too much of that, or too little.
    pub fn period_beside(tick_ns: u64) -> u64 {
        let mut period_ns = tick_ns.max(1);
        while period_ns > LONGEST_PERIOD_NS {
            period_ns /= 2;
        }
        while period_ns <= LONGEST_PERIOD_NS / 2 {
            period_ns *= 2;
        }
        period_ns + period_ns / DRIFT
    }

    /// Whether the range holds one of the instants that lie `stride_ns` apart.
    #[inline(always)]
    pub fn covers(&self, range: &TimeRange, stride_ns: u64) -> bool {
        let since_ns = range.end_ns.wrapping_sub(self.origin_ns).checked_rem(stride_ns);
        since_ns.unwrap_or(0) < range.length()
    }

    #[inline(always)]
    pub fn counts(&self, range: &TimeRange) -> bool {
        range.length() >= self.threshold_ns || self.covers(range, self.stride_ns)
    }

    /// For a wait that counts. A short one does so with a chance of its length in the stride, and so
    /// stands for the stride.
    #[inline(always)]
    pub fn weigh(&self, range: TimeRange) -> WaitPhase {
        if range.length() >= self.threshold_ns {
            return WaitPhase::exact(range);
        }
        WaitPhase { weight_ns: self.stride_ns, is_sampled: 1, ..WaitPhase::exact(range) }
    }
}
