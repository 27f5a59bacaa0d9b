use crate::random_from;
use hotwait_common::sampler::Sampler;
use proptest::prelude::*;

proptest! {
    #[test]
    fn the_weights_stay_within_one_threshold_of_the_truth(
        threshold in 1u64..5_000_000_000,
        fractions in prop::collection::vec(0.0..1.0f64, 0..300),
        seed: u64,
    ) {
        let (mut sampler, mut random) = (Sampler::default(), random_from(seed));
        let (mut waited, mut weighed) = (0u64, 0);
        for length in fractions.iter().map(|fraction| (fraction * threshold as f64) as u64) {
            waited += length;
            weighed += sampler.weigh(length, threshold, &mut random);
            prop_assert!(waited.abs_diff(weighed) < threshold);
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(24))]

    /// Each wait of a thread's life, the first too, is on average worth its own length, however
    /// the threshold moves.
    #[test]
    fn each_wait_is_weighed_without_bias(
        waits in prop::collection::vec((prop::sample::select(&[1_000u64, 2_000, 8_000][..]), 0.02..1.0f64), 1..12),
        seed: u64,
    ) {
        const LIVES: u64 = 20_000;
        let waits: Vec<_> = waits.iter().map(|(threshold, part)| ((part * *threshold as f64) as u64, *threshold)).collect();
        let (mut totals, mut random) = (vec![0; waits.len()], random_from(seed));
        for _ in 0..LIVES {
            let mut sampler = Sampler::default();
            for (total, (length, threshold)) in totals.iter_mut().zip(&waits) {
                *total += sampler.weigh(*length, *threshold, &mut random);
            }
        }
        for (total, (length, _)) in totals.iter().zip(&waits) {
            let deviation = (*length as f64 * 8_000.0 / LIVES as f64).sqrt();
            let mean = *total as f64 / LIVES as f64;
            prop_assert!((mean - *length as f64).abs() < 5.0 * deviation, "{mean} for {length}");
        }
    }
}

#[test]
fn a_rhythm_as_long_as_the_threshold_does_not_fool_it() {
    let (mut sampler, mut random) = (Sampler::default(), random_from(1));
    let mut totals = [0; 2];
    for _ in 0..100_000 {
        for (total, length) in totals.iter_mut().zip([100, 900]) {
            *total += sampler.weigh(length, 1000, &mut random);
        }
    }
    assert!(totals[0].abs_diff(10_000_000) < 400_000, "{totals:?}");
}
