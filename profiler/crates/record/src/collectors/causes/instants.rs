//! The instants at which every thread's state is known. The older they are, the fewer are kept, so that
//! a wait of any length has some dozens of them, and memory grows only with the logarithm of time.

use hotwait_common::instants::{PERIOD_NS, instant_of_stride};
use std::ops::Range;

/// Far beyond a year, at a period of a millisecond.
const LEVELS: usize = 36;
const KEPT_IF_OLD: u64 = 6;

pub struct WholeInstants {
    /// The origin lies this long before the capture's start.
    pub lead_ns: u64,
    /// By level: before this time, no instant of a lower level is whole. It falls from level to level.
    coarse_until_ns: [u64; LEVELS],
}

/// Some instants of one level, in a row.
#[derive(Clone, Copy)]
pub struct Row {
    /// The number of the first one's stride.
    first: u64,
    pub count: u64,
    pub stride_ns: u64,
    lead_ns: u64,
}

impl Row {
    pub fn nth(&self, nth: u64) -> u64 {
        instant_of_stride((self.first + nth) * self.stride_ns, self.stride_ns) - self.lead_ns
    }
}

impl Default for WholeInstants {
    fn default() -> Self {
        Self { lead_ns: 0, coarse_until_ns: [0; LEVELS] }
    }
}

impl WholeInstants {
    /// The probes have sampled at no more than this stride up to that time.
    pub fn coarsen(&mut self, stride_ns: u64, until_ns: u64) {
        let level = (stride_ns / PERIOD_NS).max(1).ilog2() as usize;
        self.coarse_until_ns.iter_mut().take(level + 1).for_each(|it| *it = until_ns.max(*it));
    }

    /// Leaves about `kept`, or up to twice as many, in any time that reaches up to now. In one that reaches
    /// back further than `recent_ns`, it leaves only a few.
    pub fn forget(&mut self, now_ns: u64, kept: u64, recent_ns: u64) {
        for level in 1..LEVELS {
            let stride_ns = PERIOD_NS << level;
            let age_ns = stride_ns.saturating_mul(kept).min(recent_ns.max(stride_ns * KEPT_IF_OLD));
            self.coarsen(stride_ns, now_ns.saturating_sub(age_ns));
        }
    }

    /// From that time on, those that lie this far apart are whole.
    pub fn stride_from(&self, time_ns: u64) -> u64 {
        let levels = self.coarse_until_ns.partition_point(|until_ns| time_ns < *until_ns);
        PERIOD_NS << levels.saturating_sub(1)
    }

    /// Those after the start, up to the end.
    pub fn within(&self, times: &Range<u64>) -> Row {
        self.at_stride(times, self.stride_from(times.start))
    }

    pub fn any_in(&self, times: &Range<u64>) -> bool {
        self.at_stride(times, self.stride_from(times.end)).count > 0
    }

    /// Or the next to it, as they don't come evenly.
    pub fn nearest(&self, time_ns: u64) -> u64 {
        let stride_ns = self.stride_from(time_ns);
        let number = (time_ns + self.lead_ns + (stride_ns - PERIOD_NS) / 2) / stride_ns;
        instant_of_stride(number * stride_ns, stride_ns).saturating_sub(self.lead_ns)
    }

    fn at_stride(&self, times: &Range<u64>, stride_ns: u64) -> Row {
        let [first, end] = [times.start, times.end].map(|ns| {
            let ns = ns + self.lead_ns;
            ns / stride_ns + u64::from(instant_of_stride(ns, stride_ns) <= ns)
        });
        Row { first, count: end.saturating_sub(first), stride_ns, lead_ns: self.lead_ns }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn a_wait_that_began_long_ago_keeps_a_few_instants() {
        const SECOND_NS: u64 = 1_000_000_000;
        let (mut instants, now_ns) = (WholeInstants::default(), 100_000 * SECOND_NS);
        instants.forget(now_ns, 64, 120 * SECOND_NS);
        let count = |seconds| instants.within(&(now_ns - seconds * SECOND_NS..now_ns)).count;
        assert!([1, 100].into_iter().all(|it| count(it) >= 63));
        assert!([130, 3600, 86_400].into_iter().all(|it| (5..=13).contains(&count(it))));
    }

    proptest! {
        #[test]
        fn a_wait_up_to_now_has_enough_instants_and_what_covers_one_is_kept(
            lead_ns in 0u64..5_000_000,
            start_ns in 0u64..1 << 44,
            length_ns in 20_000_000u64..1 << 44,
            nth: u64,
        ) {
            let mut instants = WholeInstants { lead_ns, ..WholeInstants::default() };
            instants.forget(start_ns + length_ns, 16, u64::MAX);
            let row = instants.within(&(start_ns..start_ns + length_ns));
            prop_assert!((15..=33).contains(&row.count), "{}", row.count);
            let time_ns = row.nth(nth % row.count);
            prop_assert!(start_ns < time_ns && time_ns <= start_ns + length_ns);
            prop_assert!(instants.any_in(&(time_ns - 1..time_ns + nth % (1 << 30))));
        }
    }
}
