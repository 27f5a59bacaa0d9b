//! Keeping a table below a size. Heavy events all stay; of light ones, one in so many stays and stands for the others.

use fastrand::Rng;
use hotwait_text::thousands;

#[derive(Default)]
pub struct Thinning {
    dropped: u64,
}

impl Thinning {
    /// About `most` of the events or fewer, in their order, each with how many it stands for.
    pub fn thin<T>(
        &mut self,
        events: impl IntoIterator<Item = T>,
        most: usize,
        weight: impl Fn(&T) -> u64,
    ) -> Vec<(T, u64)> {
        let events = Vec::from_iter(events);
        let weights = Vec::from_iter(events.iter().map(|it| weight(it).max(1)));
        let (threshold, mut random) = (threshold(&weights, most), Rng::with_seed(1));
        let scaled =
            events.into_iter().zip(&weights).map(|(it, own)| (it, threshold.div_ceil(*own)));
        let kept = Vec::from_iter(scaled.filter(|(_, scale)| random.u64(..*scale) == 0));
        self.dropped += (weights.len() - kept.len()) as u64;
        kept
    }

    pub fn warning(&self) -> Option<String> {
        (self.dropped > 0).then(|| {
            format!(
                "{} light events are left out to keep this file small, and others like them stand in, so its figures are \
                 estimates. A filter, such as --pid or --from, leaves fewer.",
                thousands(self.dropped)
            )
        })
    }
}

/// The least weight that an event must stand for.
fn threshold(weights: &[u64], most: usize) -> u64 {
    let kept = |threshold: u64| -> f64 {
        weights.iter().map(|own| 1.0 / threshold.div_ceil(*own) as f64).sum()
    };
    if weights.len() <= most {
        return 1;
    }
    let bits = (0..u64::BITS).rev().map(|bit| 1 << bit);
    let too_low =
        bits.fold(0, |low, bit| if kept(low | bit) > most as f64 { low | bit } else { low });
    u64::saturating_add(too_low, 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn heavy_events_stay_as_they_are_and_light_ones_keep_their_sum() {
        let weights = (0..100_000).map(|nth| if nth % 1000 == 0 { 1 << 30 } else { 1 + nth % 7 });
        let mut thinning = Thinning::default();
        let kept = thinning.thin(weights.clone(), 10_000, |it| *it);
        let (heavy, light): (Vec<_>, Vec<_>) = kept.iter().partition(|it| it.0 == 1 << 30);
        assert_eq!(heavy, [(1 << 30, 1); 100]);
        assert!((9_000..10_300).contains(&light.len()), "{}", light.len());
        let found: u64 = light.iter().map(|(weight, scale)| weight * scale).sum();
        let truth: u64 = weights.filter(|it| *it < 8).sum();
        assert!(found.abs_diff(truth) < truth / 30, "{found} for {truth}");
        assert!(thinning.warning().is_some());
    }

    #[test]
    fn a_table_that_fits_stays_whole() {
        let mut thinning = Thinning::default();
        assert_eq!(thinning.thin([5, 0, 9], 3, |it| *it), [(5, 1), (0, 1), (9, 1)]);
        assert_eq!(thinning.warning(), None);
    }
}
