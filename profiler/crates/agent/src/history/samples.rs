//! An interval's clock samples, summed.

use super::definitions::Definitions;
use super::thin::thin;
use hotwait_capture::schema::Samples;
use hotwait_capture::{StackId, ThreadId};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::ops::Range;

/// A stack and a thread, with their count.
pub type Rows = Vec<((StackId, ThreadId), u64)>;

pub fn summed(recorded: &[Samples]) -> Rows {
    let mut sums = BTreeMap::<_, u64>::new();
    for (thread, stack, count) in recorded.iter().flat_map(Samples::rows) {
        *sums.entry((stack, thread)).or_default() += count;
    }
    sums.into_iter().collect()
}

/// First the threads of one program share a row, under one of them that is drawn by weight.
pub fn downsample(
    mut rows: Rows,
    most: usize,
    times: Range<u64>,
    Definitions { threads, stacks }: &Definitions,
    random: &mut fastrand::Rng,
) -> Samples {
    if rows.len() > most {
        let mut shared = FxHashMap::<_, (ThreadId, u64)>::default();
        for ((stack, thread), count) in rows {
            let (chosen, sum) = shared.entry((stack, threads.program_of(thread))).or_default();
            *sum += count;
            *chosen = if random.u64(..=*sum - 1) < count { thread } else { *chosen };
        }
        rows = shared
            .into_iter()
            .map(|((stack, _), (thread, count))| ((stack, thread), count))
            .collect();
        // Neighbours keep their sum, so those that differ only in their lines lie together.
        rows.sort_by_cached_key(|((stack, thread), _)| {
            (threads.program_of(*thread), stacks.shape_of(*stack), *stack)
        });
    }
    let sample_weight = thin(&mut rows, most, random);
    Samples { sample_weight, ..columns(&rows, times) }
}

pub fn columns(rows: &Rows, times: Range<u64>) -> Samples {
    let (stacks, threads) = rows.iter().map(|((stack, thread), _)| (stack.0, thread.0)).unzip();
    let counts = rows.iter().map(|(_, count)| *count).collect();
    Samples {
        start_ns: times.start,
        end_ns: times.end,
        threads,
        stacks,
        counts,
        ..Samples::default()
    }
}
