//! An interval's waits of tasks. They come as sums, and those that are alike become one.

use super::definitions::Definitions;
use super::thin::thin;
use super::waits::{rounded, spread};
use hotwait_capture::schema::{Futex, TaskWaits, Wait};
use rustc_hash::FxHashMap;
use std::ops::Range;

/// Keeps about `most` rows.
pub fn downsample(
    recorded: &[Wait],
    most: usize,
    times: &Range<u64>,
    Definitions { threads, stacks }: &Definitions,
    random: &mut fastrand::Rng,
) -> Vec<Wait> {
    // Each with its weight and its variance.
    let mut sums = FxHashMap::<_, (Wait, u64, f64)>::default();
    for it in recorded {
        let alike = Wait {
            start_ns: 0,
            span_ns: 0,
            length_ns: 0,
            sampled_weight_ns: 0,
            sample_weight_ns: None,
            futex: it.futex.filter(|it| it.variable.is_some()).map(|it| Futex { address: 0, ..it }),
            task: it.task.map(|it| TaskWaits { count: 0, ..it }),
            ..*it
        };
        let length_class = (it.length_ns >> 22).checked_ilog2().map(|octave| octave / 2);
        let (sum, weight_ns, variance) =
            sums.entry((alike, length_class)).or_insert((alike, 0, 0.0));
        sum.length_ns = sum.length_ns.max(it.length_ns);
        sum.futex = it.futex.filter(|_| alike.futex.is_some());
        sum.task
            .iter_mut()
            .zip(it.task)
            .for_each(|(sum, it)| sum.count = sum.count.saturating_add(it.count));
        *weight_ns += it.weight_ns();
        *variance += it.weight_ns() as f64 * it.sample_weight_ns.unwrap_or(0) as f64;
    }
    let with_variance = |(wait, ns, variance): (Wait, u64, f64)| {
        (Wait { sample_weight_ns: Some((variance / ns as f64) as u64), ..wait }, ns)
    };
    let mut rows = Vec::from_iter(sums.into_values().map(with_variance));
    rows.sort_by_cached_key(|(it, _)| {
        (threads.program_of(it.thread_id()), stacks.shape_of(it.stack_id()), it.stack)
    });
    let stride = thin(&mut rows, most, random);
    let row = |(wait, weight_ns): (Wait, u64)| {
        let sample_weight_ns = wait
            .sample_weight_ns
            .map(|ns| rounded(ns + if weight_ns == stride { stride } else { 0 }));
        spread(
            Wait { length_ns: rounded(wait.length_ns), sample_weight_ns, ..wait },
            rounded(weight_ns),
            times,
        )
    };
    rows.into_iter().map(row).collect()
}
