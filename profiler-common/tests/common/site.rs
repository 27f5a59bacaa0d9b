//! Pools of threads that wait again and again, at one site.

use crate::random_from;
use hotwait_common::account::TimeRange;
use hotwait_common::instants::{Instants, PERIOD_NS};
use hotwait_common::site::{BURST, Bucket, place_of_sleep, site_of};
use proptest::prelude::*;
use std::collections::BTreeMap;

const MS: u64 = 1_000_000;
const INTERVAL_NS: u64 = 500 * MS;
const INSTANTS: Instants = Instants { origin_ns: 0, threshold_ns: PERIOD_NS, stride_ns: PERIOD_NS };

/// In the order in which they end.
fn pool(threads: u64, length_ns: u64, seconds: u64, seed: u64) -> Vec<TimeRange> {
    let (mut random, mut waits) = (random_from(seed), Vec::new());
    for _ in 0..threads {
        let mut start_ns = 1000 * MS + u64::from(random()) % length_ns;
        while start_ns < (1 + seconds) * 1000 * MS {
            let end_ns = start_ns + length_ns + u64::from(random()) % length_ns;
            waits.push(TimeRange { start_ns, end_ns });
            start_ns = end_ns + 10_000;
        }
    }
    waits.sort_by_key(|it| it.end_ns);
    waits
}

fn take(bucket: &mut Bucket, number: u32, wait: &TimeRange) -> u64 {
    let place = bucket.place_of(number);
    bucket.site(place).take(wait, &INSTANTS, INTERVAL_NS)
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(12))]

    #[test]
    fn a_site_that_repeats_keeps_to_its_rate_and_is_never_left_without_stacks(
        (threads, length_ms) in prop_oneof![(1u64..30, 2u64..20), (30u64..1000, 100u64..300)],
        seed: u64,
    ) {
        let mut bucket = Bucket::default();
        let waits = pool(threads, length_ms * MS, 60, seed);
        let taken: Vec<_> = waits.iter().filter(|it| take(&mut bucket, 1, it) != 0).collect();
        // The heaviest sites earn stacks 128 times as fast, and a picture is taken whole.
        let most = 128 * 60_000 * MS / INTERVAL_NS + 4 * (threads + BURST);
        prop_assert!((60..most).contains(&(taken.len() as u64)), "{}", taken.len());
        prop_assert!(taken.windows(2).all(|it| it[1].end_ns - it[0].end_ns < 20_000 * MS));
    }

    #[test]
    fn a_rare_site_takes_every_stack_beside_three_that_repeat(seed: u64) {
        let mut bucket = Bucket::default();
        for (nth, wait) in (0..).zip(&pool(100, 5 * MS, 5, seed)) {
            take(&mut bucket, 1 + nth % 3, wait);
            if nth < BURST as u32 || nth % 10_000 == 0 {
                prop_assert_ne!(take(&mut bucket, 4, wait), 0);
            }
        }
    }

    #[test]
    fn short_waits_are_weighed_without_bias(length_ns in 200_000u64..1_000_000, level in 0..4, seed: u64) {
        let instants = Instants { stride_ns: PERIOD_NS << level, ..INSTANTS };
        let waits = pool(4, length_ns, 30, seed);
        let sampled = waits.iter().filter(|it| instants.counts(it));
        let weighed: u64 = sampled.map(|it| instants.weigh(*it).weight_ns).sum();
        let waited: u64 = waits.iter().map(TimeRange::length).sum();
        prop_assert!(weighed.abs_diff(waited) < waited / 50);
    }
}

#[test]
fn most_instants_that_a_pool_is_seen_at_show_all_of_it() {
    let (mut bucket, mut pictures) = (Bucket::default(), BTreeMap::<u64, u64>::new());
    for wait in pool(40, 5 * MS, 60, 1) {
        let stride_ns = take(&mut bucket, 1, &wait);
        if stride_ns > 10 * MS {
            *pictures.entry(wait.end_ns / stride_ns).or_default() += 1;
        }
    }
    let whole = pictures.values().filter(|threads| **threads >= 39).count();
    assert!(whole >= 20 && whole * 10 > pictures.len() * 8, "{pictures:?}");
}

#[test]
fn a_site_that_has_fallen_quiet_is_rare_again() {
    let mut bucket = Bucket::default();
    pool(1000, 100 * MS, 10, 1).iter().for_each(|it| _ = take(&mut bucket, 1, it));
    let wait = TimeRange { start_ns: 60_001 * MS, end_ns: 60_003 * MS };
    assert_eq!(take(&mut bucket, 1, &wait), PERIOD_NS);
}

#[test]
fn a_much_longer_wait_at_the_same_place_is_another_site() {
    let phase = |end_ns| INSTANTS.weigh(TimeRange { start_ns: 0, end_ns });
    let sites = [100_000, 900_000, 3 * MS, 100 * MS].map(|ns| site_of(7, true, &phase(ns)));
    assert!(sites[0] == sites[1] && sites[1] != sites[2] && sites[2] != sites[3]);
    assert_ne!(site_of(7, false, &phase(3 * MS)), sites[2]);
}

#[test]
fn a_sleep_keeps_its_place_once_woken_and_one_for_a_disk_has_another() {
    let [running, interruptible, freezable, uninterruptible] =
        [0, 1, 0x2001, 2].map(|state| place_of_sleep(0x40_1000, 0x7ff8, 232, state));
    assert_eq!([interruptible, freezable], [running; 2]);
    assert_ne!(uninterruptible, running);
}

/// A wait that counts has its stack taken, which makes its round longer.
#[test]
fn a_loop_cannot_fall_in_step_with_the_instants() {
    const WAIT_NS: u64 = 300_000;
    const ROUNDS: u64 = 20_000;
    for round_ns in (PERIOD_NS / 2 - 60_000..PERIOD_NS + 60_000).step_by(10_000) {
        let (mut start_ns, mut weighed_ns) = (0, 0);
        for _ in 0..ROUNDS {
            let wait = TimeRange { start_ns, end_ns: start_ns + WAIT_NS };
            start_ns += round_ns;
            if INSTANTS.counts(&wait) {
                weighed_ns += INSTANTS.weigh(wait).weight_ns;
                start_ns += 40_000;
            }
        }
        assert!((weighed_ns / ROUNDS).abs_diff(WAIT_NS) < WAIT_NS / 20, "{round_ns}: {weighed_ns}");
    }
}
