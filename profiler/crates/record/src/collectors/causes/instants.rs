//! The instants at which every thread's state is known. The older they are, the fewer are kept, so that
//! a wait of any length has some dozens of them, and memory grows only with the logarithm of time.

use std::ops::Range;

/// Far beyond a year, at a period of a millisecond.
const LEVELS: usize = 36;

pub struct WholeInstants {
    period_ns: u64,
    /// Instant number 0 lies this long before the capture's start.
    pub lead_ns: u64,
    /// By level: before this time, no instant of a lower level is whole. It falls from level to level.
    coarse_until_ns: [u64; LEVELS],
}

impl WholeInstants {
    pub fn new(period_ns: u64) -> Self {
        Self { period_ns, lead_ns: 0, coarse_until_ns: [0; LEVELS] }
    }

    /// The probes have sampled at no more than this stride up to that time.
    pub fn coarsen(&mut self, stride_ns: u64, until_ns: u64) {
        let level = (stride_ns / self.period_ns).max(1).ilog2() as usize;
        self.coarse_until_ns.iter_mut().take(level + 1).for_each(|it| *it = until_ns.max(*it));
    }

    /// Leaves at least `kept` of them in any time that reaches up to now.
    pub fn forget(&mut self, now_ns: u64, kept: u64) {
        for level in 1..LEVELS {
            let stride_ns = self.period_ns << level;
            self.coarsen(stride_ns, now_ns.saturating_sub(stride_ns.saturating_mul(kept)));
        }
    }

    /// From that time on, those that lie this far apart are whole.
    pub fn stride_from(&self, time_ns: u64) -> u64 {
        let levels = self.coarse_until_ns.partition_point(|until_ns| time_ns < *until_ns);
        self.period_ns << levels.saturating_sub(1)
    }

    /// Those after the start, up to the end: the first, their distance, and their count.
    pub fn within(&self, times: &Range<u64>) -> (u64, u64, u64) {
        self.at_stride(times, self.stride_from(times.start))
    }

    pub fn any_in(&self, times: &Range<u64>) -> bool {
        self.at_stride(times, self.stride_from(times.end)).2 > 0
    }

    pub fn nearest(&self, time_ns: u64) -> u64 {
        let stride_ns = self.stride_from(time_ns);
        let number = (time_ns + self.lead_ns + stride_ns / 2) / stride_ns;
        (number * stride_ns).saturating_sub(self.lead_ns)
    }

    fn at_stride(&self, times: &Range<u64>, stride_ns: u64) -> (u64, u64, u64) {
        let [before, last] = [times.start, times.end].map(|ns| (ns + self.lead_ns) / stride_ns);
        ((before + 1) * stride_ns - self.lead_ns, stride_ns, last.saturating_sub(before))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn a_wait_up_to_now_has_enough_instants_and_what_covers_one_is_kept(
            lead_ns in 0u64..5_000_000,
            start_ns in 0u64..1 << 44,
            length_ns in 20_000_000u64..1 << 44,
            nth: u64,
        ) {
            let mut instants = WholeInstants { lead_ns, ..WholeInstants::new(1_000_000) };
            instants.forget(start_ns + length_ns, 16);
            let (first_ns, stride_ns, count) = instants.within(&(start_ns..start_ns + length_ns));
            prop_assert!((16..=33).contains(&count), "{count}");
            let time_ns = first_ns + nth % count * stride_ns;
            prop_assert!(instants.any_in(&(time_ns - 1..time_ns + nth % (1 << 30))));
        }
    }
}
