//! Summing one process's waits, with the variance of each sum.

use super::pace::{SECOND, TICK_NS, Tick};
use super::sighting::{SharedPlace, Sighting};
use rustc_hash::FxHashMap;
use std::ops::Range;

/// Beyond this many sums at a time, locks are no longer told apart.
const SUMS_WITH_LOCKS: usize = 1024;
const CLASSES_IN_OCTAVE: f64 = 4.0;
/// The variance of a start that may lie anywhere in its window, even where another wait's end makes up for it.
const HIDDEN_CHANGE: f64 = 1.0 / 12.0;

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
    /// Of the tasks of the last group.
    thinned_ns: f64,
    group: u64,
}

/// How many tasks of group 0 are at one place in a window, and were in the window before.
#[derive(Default)]
struct Level {
    end: Tick,
    now: u32,
    before: u32,
}

#[derive(Default)]
pub struct Tally {
    /// With the classes of their lengths and of their starts.
    sums: FxHashMap<(SumKey, u32, Tick), Sum>,
    clusters: FxHashMap<SharedPlace, Cluster>,
    /// With the length of their windows.
    levels: FxHashMap<(SharedPlace, Tick), Level>,
}

impl Tally {
    pub fn begin_instant(&mut self, now: Tick) {
        self.clusters.clear();
        self.levels.retain(|(_, length), it| now < it.end + length);
    }

    /// What one sighting in group 0 adds to its place's variance. All of those tasks are read in each window, so the
    /// changes from one to the next show what chance does: little to a queue that is always as long. Half of each
    /// change's square would do, but a fall may leave no sighting to bear it, so the rises bear all.
    pub fn variance_by_change(
        &mut self,
        place: &SharedPlace,
        window: &Range<Tick>,
        is_new: bool,
    ) -> f64 {
        let length = window.end - window.start;
        let level = self.levels.entry((place.clone(), length)).or_default();
        if level.end != window.end {
            let before = if level.end == window.start { level.now } else { 0 };
            *level = Level { end: window.end, now: 0, before };
        }
        level.now += 1;
        let rise = (2 * level.now.saturating_sub(level.before)).saturating_sub(1);
        (f64::from(rise) + if is_new { HIDDEN_CHANGE } else { 0.0 })
            * ((length * TICK_NS) as f64).powi(2)
    }

    /// The same for any other group, whose sightings must come in a row.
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
        if std::mem::replace(&mut cluster.group, group) != group {
            cluster.thinned_ns = 0.0;
        }
        let thinned_ns = (weight_ns * (weight_ns - stride_ns).max(0.0)).sqrt();
        grow(&mut cluster.thinned_ns, thinned_ns)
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
