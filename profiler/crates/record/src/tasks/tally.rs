//! Summing one process's waits, with the variance of each sum.

use super::pace::{SECOND, TICK_NS, Tick};
use super::sighting::{SharedPlace, Sighting};
use rustc_hash::FxHashMap;
use std::ops::Range;

/// Beyond this many sums at a time, locks are no longer told apart.
const SUMS_WITH_LOCKS: usize = 1024;
const CLASSES_IN_OCTAVE: f64 = 4.0;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct SumKey {
    pub sighting: Sighting,
    pub is_open: bool,
    pub is_return: bool,
    pub has_client: bool,
    pub holds_lock: bool,
}

#[derive(Clone, Default)]
pub struct Sum {
    /// The windows that it is of.
    pub ticks: Range<Tick>,
    pub weight_ns: f64,
    pub variance: f64,
    /// For which the longest of its waits was seen.
    pub length_ns: u64,
    /// Of those that are over.
    pub count: u32,
}

impl Sum {
    pub fn add(&mut self, other: &Self) {
        let Range { start, end } = other.ticks;
        self.ticks = if self.ticks.is_empty() {
            start..end
        } else {
            self.ticks.start.min(start)..self.ticks.end.max(end)
        };
        self.weight_ns += other.weight_ns;
        self.variance += other.variance;
        self.length_ns = self.length_ns.max(other.length_ns);
        self.count += other.count;
    }
}

/// The weights at one place and instant that chance takes or leaves together.
#[derive(Default)]
struct Cluster {
    /// Of waits that are new. Those of tasks in lockstep all begin just before an instant, or all just after.
    new_ns: f64,
    /// Of the tasks of group 0, and of the last other group.
    thinned_ns: [f64; 2],
    group: u64,
}

#[derive(Default)]
pub struct Tally {
    /// With the classes of their lengths and of their starts.
    sums: FxHashMap<(SumKey, u32, Tick), Sum>,
    clusters: FxHashMap<SharedPlace, Cluster>,
}

impl Tally {
    pub fn begin_instant(&mut self) {
        self.clusters.clear();
    }

    /// What one sighting adds to its place's variance. Those of one group must come in a row, unless it is 0.
    pub fn variance(
        &mut self,
        place: &SharedPlace,
        group: u64,
        weight_ns: f64,
        stride: Tick,
        is_new: bool,
    ) -> f64 {
        let grow = |sum: &mut f64, by: f64| (2.0 * std::mem::replace(sum, *sum + by) + by) * by;
        let stride_ns = (stride * TICK_NS) as f64;
        if !is_new && weight_ns <= stride_ns {
            return 0.0;
        }
        let cluster = self.clusters.entry(place.clone()).or_default();
        if group != 0 && std::mem::replace(&mut cluster.group, group) != group {
            cluster.thinned_ns[1] = 0.0;
        }
        let thinned_ns = (weight_ns * (weight_ns - stride_ns).max(0.0)).sqrt();
        grow(&mut cluster.thinned_ns[usize::from(group != 0)], thinned_ns)
            + grow(&mut cluster.new_ns, if is_new { stride_ns } else { 0.0 })
    }

    pub fn book(&mut self, mut key: SumKey, sum: &Sum) {
        if self.sums.len() >= SUMS_WITH_LOCKS {
            key.sighting.lock = 0;
        }
        let class = ((sum.length_ns / TICK_NS + 1) as f64).log2() * CLASSES_IN_OCTAVE;
        self.sums.entry((key, class as u32, sum.ticks.start / (SECOND / 4))).or_default().add(sum);
    }

    pub fn take(&mut self) -> impl Iterator<Item = (SumKey, Sum)> + use<> {
        std::mem::take(&mut self.sums).into_iter().map(|((key, ..), sum)| (key, sum))
    }
}
