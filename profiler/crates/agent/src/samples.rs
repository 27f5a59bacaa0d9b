//! An interval's clock samples, summed.

use crate::glossary::Glossary;
use crate::thin::thin;
use hotwait_capture::schema::Samples;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::ops::Range;

/// A stack and a thread, with their count.
pub type Rows = Vec<((u32, u32), u64)>;

pub fn summed(recorded: &[Samples], glossary: &mut Glossary) -> Rows {
    let mut sums = BTreeMap::<_, u64>::new();
    for batch in recorded {
        for ((thread, stack), count) in batch.threads.iter().zip(&batch.stacks).zip(&batch.counts) {
            *sums.entry((glossary.stack(*stack), glossary.thread(*thread))).or_default() += count;
        }
    }
    sums.into_iter().collect()
}

/// First the threads of one program share a row, under one of them that is drawn by weight.
pub fn fit(
    mut rows: Rows,
    most: usize,
    times: Range<u64>,
    glossary: &Glossary,
    random: &mut fastrand::Rng,
) -> Samples {
    if rows.len() > most {
        let mut shared = FxHashMap::<_, (u32, u64)>::default();
        for ((stack, thread), count) in rows {
            let (chosen, sum) = shared.entry((stack, glossary.program_of(thread))).or_default();
            *sum += count;
            *chosen = if random.u64(..=*sum - 1) < count { thread } else { *chosen };
        }
        rows = shared
            .into_iter()
            .map(|((stack, _), (thread, count))| ((stack, thread), count))
            .collect();
        rows.sort_by_key(|((stack, thread), _)| (glossary.program_of(*thread), *stack));
    }
    let grain = thin(&mut rows, most, random);
    Samples { grain, ..columns(&rows, times) }
}

pub fn columns(rows: &Rows, times: Range<u64>) -> Samples {
    let (stacks, threads) = rows.iter().map(|(key, _)| *key).unzip();
    let counts = rows.iter().map(|(_, count)| *count).collect();
    Samples { start_ns: times.start, end_ns: times.end, threads, stacks, counts, grain: 0 }
}
