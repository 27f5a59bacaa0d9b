//! Whether the highest slice of a timeline stands out. Some slice is always the highest.

use std::ops::Range;

/// A spike has this many times the median slice's threads, or else a stall this many times as long
/// as the median slice's longest: a fixed pool of clients stalls no more in sum when it is held up.
const THREADS_FACTOR: f64 = 2.0;
const LONGEST_FACTOR: f64 = 10.0;
/// A smaller rise is of no concern, however quiet the rest is.
const LEAST_RISE_THREADS: f64 = 0.05;
/// What comes back more often is the load's rhythm.
const MAX_SPIKES: usize = 3;

#[derive(Clone, Copy)]
pub struct Level {
    /// The mean number of threads.
    pub threads: f64,
    /// How many of those may be due to sampling.
    pub noise: f64,
    pub longest_ns: u64,
}

/// The slices around `top` that stand out as it does.
pub fn spike_at(levels: &[Level], top: usize) -> Option<Range<usize>> {
    let usual = median(levels.iter().map(|it| it.threads));
    let usual_ns = median(levels.iter().map(|it| it.longest_ns as f64));
    let Level { threads, noise, longest_ns } = *levels.get(top)?;
    let (surely, longest_ns) = (threads - noise, longest_ns as f64);
    let is_high: Vec<bool> = if surely > (THREADS_FACTOR * usual).max(usual + LEAST_RISE_THREADS) {
        let least = usual + (threads - usual) / 3.0;
        levels.iter().map(|it| it.threads > least).collect()
    } else if surely > usual + LEAST_RISE_THREADS && longest_ns > LONGEST_FACTOR * usual_ns {
        levels.iter().map(|it| it.longest_ns as f64 > longest_ns / 3.0).collect()
    } else {
        return None;
    };
    let spikes = is_high.chunk_by(bool::eq).filter(|run| run[0]).count();
    let start = is_high[..top].iter().rposition(|it| !it).map_or(0, |low| low + 1);
    let end = top + is_high[top..].iter().take_while(|it| **it).count();
    (spikes <= MAX_SPIKES && start < end).then_some(start..end)
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(0.0)
}
