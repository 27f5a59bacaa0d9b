//! Arithmetic on weights and times. Nothing here overflows, whatever a capture holds.

use std::ops::Range;

pub fn add_to(total: &mut u64, amount: u64) {
    *total = total.saturating_add(amount);
}

pub fn overlap(times: Range<u64>, with: &Range<u64>) -> Range<u64> {
    let start = times.start.max(with.start);
    start..times.end.min(with.end).max(start)
}

pub fn micros(ns: u64) -> u64 {
    ns.saturating_add(500) / 1000
}

/// The median and the 99th percentile of some lengths, each with how many it stands for.
pub fn percentiles(lengths: &mut [(u64, f64)]) -> [Option<u64>; 2] {
    lengths.sort_by_key(|(length, _)| *length);
    let count: f64 = lengths.iter().map(|(_, count)| count).sum();
    [50.0, 99.0].map(|percent| {
        let mut passed = 0.0;
        let found = lengths.iter().find(|(_, stands_for)| {
            passed += stands_for;
            // Equal fractions that make just half must not fall short by their rounding.
            passed * 100.0 >= count * percent * (1.0 - 1e-12)
        });
        found.map(|(length, _)| *length)
    })
}
