//! Chooses which short waits get a stack under a fixed threshold, and which allocations.
//!
//! A thread's short waits are laid end to end, and that line is cut into strata of one threshold
//! T each. Every stratum holds one point, drawn uniformly. A wait that covers a point is taken,
//! and stands for that point's whole stratum. So a wait of length d is taken with probability d/T
//! and weight T, whatever rhythm the waits have; and unlike independent draws, a thread's weights
//! always sum to within one T of its true total.

use bytemuck::{Pod, Zeroable};

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Sampler {
    /// Waiting time that may pass before the next point is covered.
    before_point: u64,
    /// What is left of that point's stratum from the point on.
    after_point: u64,
    /// That stratum's length: the threshold at the time when it was drawn.
    weight: u64,
}

impl Sampler {
    /// The weight with which to record a wait shorter than `threshold`: mostly 0.
    #[inline(always)]
    pub fn weigh(&mut self, length: u64, threshold: u64, mut random: impl FnMut() -> u32) -> u64 {
        let mut weight = 0u64;
        let mut left = length;
        // Beyond a point that was drawn earlier, the wait can reach those of two new strata.
        for _ in 0..3 {
            if left <= self.before_point {
                break;
            }
            left -= self.before_point;
            weight = weight.wrapping_add(self.weight);
            let point = scale(random(), threshold);
            self.before_point = self.after_point.wrapping_add(point);
            self.after_point = threshold.wrapping_sub(point);
            self.weight = threshold;
        }
        self.before_point = self.before_point.saturating_sub(left);
        weight
    }
}

/// `range * random / 2^32`, without the 128-bit product that BPF lacks.
pub const fn scale(random: u32, range: u64) -> u64 {
    let random = random as u64;
    ((range >> 32) * random).wrapping_add(((range & 0xffff_ffff) * random) >> 32)
}
