use hotwait_common::quota::Throttling;
use proptest::prelude::*;

/// What the kernel would show at a time, where each entry says whether one nanosecond is throttled.
fn reading(timeline: &[bool], time: usize) -> Throttling {
    let going = timeline[..time].iter().rev().take_while(|it| **it).count();
    let total = timeline[..time - going].iter().filter(|it| **it).count();
    Throttling {
        total_ns: total as u64,
        since_ns: if going == 0 { 0 } else { (time - going) as u64 },
    }
}

proptest! {
    #[test]
    fn two_readings_give_the_throttled_time_between_them(
        spells in prop::collection::vec(any::<bool>(), 40),
        (start, length) in (1usize..20, 0usize..20),
    ) {
        let timeline = [vec![false], spells].concat();
        let end = start + length;
        let found = reading(&timeline, start).until(&reading(&timeline, end), end as u64, length as u64);
        prop_assert_eq!(found as usize, timeline[start..end].iter().filter(|it| **it).count());
    }
}
