//! Cutting a time range into slices.

use super::placement::Placement;
use hotwait_text::failure::wrong_call;
use std::ops::Range;

const MAX_SLICES: u64 = 100_000;
const ROUND_STEPS_MS: [u64; 21] = [
    1, 2, 5, 10, 25, 50, 100, 250, 500, 1_000, 2_000, 5_000, 10_000, 15_000, 30_000, 60_000,
    120_000, 300_000, 600_000, 1_800_000, 3_600_000,
];

/// A time range in slices of one length. The last may be shorter, or have a sliver more.
#[derive(Clone)]
pub struct Slicing {
    pub range: Range<u64>,
    pub step_ns: u64,
}

impl Slicing {
    /// With a round length.
    pub fn at_most(slices: usize, range: Range<u64>) -> Self {
        let least_ns = (range.end - range.start).div_ceil(slices.max(1) as u64);
        let mut steps = ROUND_STEPS_MS.map(|ms| ms * 1_000_000).into_iter();
        let step_ns = steps.find(|step_ns| *step_ns >= least_ns);
        Self { range, step_ns: step_ns.unwrap_or(least_ns.next_multiple_of(3_600_000_000_000)) }
    }

    /// Refuses a `--step` that is too short for the range.
    pub fn check_step(step_ns: u64, range: &Range<u64>) -> anyhow::Result<()> {
        let least_ns = (range.end - range.start).div_ceil(MAX_SLICES).max(1000);
        if step_ns < least_ns {
            let least = least_ns.div_ceil(1000);
            return Err(wrong_call(format!(
                "--step gives over 100,000 slices\n  Give {least}us or more, or narrow --from and --to."
            )));
        }
        Ok(())
    }

    pub fn count(&self) -> usize {
        (self.range.end - self.range.start)
            .saturating_sub(self.step_ns / 8)
            .div_ceil(self.step_ns)
            .max(1) as usize
    }

    pub fn slice(&self, index: usize) -> Range<u64> {
        let bound = |index: usize| {
            if index < self.count() {
                self.range.start + index as u64 * self.step_ns
            } else {
                self.range.end
            }
        };
        bound(index)..bound(index + 1)
    }

    /// The slices that an event covers, with its part in each. The parts sum to the whole.
    pub(super) fn spread(
        &self,
        times: &Range<u64>,
        ns: u64,
        placement: Placement,
    ) -> impl Iterator<Item = (usize, u64)> {
        let index = |time_ns: u64| {
            ((time_ns.saturating_sub(self.range.start) / self.step_ns) as usize)
                .min(self.count() - 1)
        };
        let (first, last) =
            (index(times.start), index(times.end.saturating_sub(1).max(times.start)));
        let (times, mut given_ns) = (times.clone(), 0);
        (first..=last).map(move |index| {
            let so_far_ns = if index == last {
                ns
            } else {
                placement.before(ns, &times, self.slice(index).end)
            };
            (index, so_far_ns - std::mem::replace(&mut given_ns, so_far_ns))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use hotwait_capture::scaled;
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn an_event_is_spread_whole_and_evenly_over_the_slices_that_it_covers(
            [start, before, length, after] in prop::array::uniform4(0u64..5_000_000_000),
            ns in 0u64..1 << 50,
            most in 1usize..90,
        ) {
            let times = start + before..start + before + length + 1;
            let slicing = Slicing::at_most(most, start..times.end + after);
            prop_assert!(slicing.count() <= most);
            prop_assert_eq!(slicing.spread(&times, ns, Placement::default()).map(|(_, ns)| ns).sum::<u64>(), ns);
            for (index, part) in slicing.spread(&times, ns, Placement::default()) {
                let inside = crate::model::arithmetic::overlap(slicing.slice(index), &times);
                prop_assert!(part.abs_diff(scaled(ns, inside.end - inside.start, length + 1)) <= 1);
            }
        }
    }
}
