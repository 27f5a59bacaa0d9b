//! Summing the waits that got no stack, by thread and site.

use super::super::threads::SWEEPS_UNTIL_GONE;
use hotwait_common::account::TimeRange;
use hotwait_common::frame::mix;
use hotwait_common::message::ThinnedWait;
use hotwait_common::sampler::scale;
use hotwait_common::site::LONG_WAIT_NS;
use rustc_hash::FxHashMap;

/// A sum is spread evenly over its time, so it must not reach across a longer time in which its thread
/// did something else.
const LONGEST_PAUSE_NS: u64 = 100_000_000;

#[derive(Clone, Copy)]
pub struct Sum {
    pub site: u32,
    /// To the last one's end, by the probes' clock; from the first one's start, or from the end of the
    /// sum that it continues.
    pub range: TimeRange,
    pub weight_ns: u64,
    /// Of one of them, drawn by weight.
    pub length_ns: u64,
    pub longest_ns: u64,
    /// Of the weight, from the short waits that stand for others.
    pub variance: f64,
}

#[derive(Default)]
struct ThreadSums {
    open: FxHashMap<u32, Sum>,
    paused: Vec<Sum>,
    /// The times of the sums that the last snapshot cut off, by site.
    cut_off: FxHashMap<u32, TimeRange>,
    last_end_ns: u64,
    sweeps_missed: u32,
}

/// By tid. The probes send no more of the thread than that; its next snapshot has the rest.
#[derive(Default)]
pub struct Sums(FxHashMap<u32, ThreadSums>);

impl Sums {
    pub fn add(&mut self, wait: &ThinnedWait) {
        let ThinnedWait { site, range, weight_ns, .. } = *wait;
        let thread = self.0.entry(wait.tid).or_default();
        let (length_ns, last_end_ns) = (range.length(), thread.last_end_ns);
        let follows_pause = |end_ns| range.start_ns > end_ns + LONGEST_PAUSE_NS;
        if follows_pause(last_end_ns) || length_ns >= LONG_WAIT_NS {
            let is_ended = |its_site, end_ns| match its_site == site {
                true => follows_pause(end_ns),
                false => range.end_ns > last_end_ns + LONGEST_PAUSE_NS,
            };
            let ended = thread.open.extract_if(|site, it| is_ended(*site, it.range.end_ns));
            thread.paused.extend(ended.map(|(_, sum)| sum));
            thread.cut_off.retain(|site, it| !is_ended(*site, it.end_ns));
        }
        thread.last_end_ns = last_end_ns.max(range.end_ns);
        let sum = thread.open.entry(site).or_insert_with(|| {
            // All threads are cut at the same moments, so the gaps there would add up to a rhythm.
            let before = thread.cut_off.remove(&site);
            let before = before.filter(|it| range.start_ns <= it.end_ns + it.length() / 2);
            let start_ns = before.map_or(range.start_ns, |it| it.end_ns.min(range.start_ns));
            let range = TimeRange { start_ns, ..range };
            Sum { site, range, weight_ns: 0, length_ns: 0, longest_ns: 0, variance: 0.0 }
        });
        sum.range.end_ns = sum.range.end_ns.max(range.end_ns);
        sum.weight_ns += weight_ns;
        sum.longest_ns = sum.longest_ns.max(length_ns);
        sum.variance += weight_ns as f64 * weight_ns.saturating_sub(length_ns) as f64;
        if scale(mix(range.end_ns, site.into()) as u32, sum.weight_ns) < weight_ns {
            sum.length_ns = length_ns;
        }
    }

    /// `goes_on` unless this is the last of the thread.
    pub fn take(&mut self, tid: u32, goes_on: bool) -> impl Iterator<Item = Sum> + use<> {
        let taken = self.0.remove(&tid);
        if let Some(thread) = taken.as_ref().filter(|it| goes_on && !it.open.is_empty()) {
            let cut_off = thread.open.values().map(|it| (it.site, it.range)).collect();
            let last_end_ns = thread.last_end_ns;
            self.0.insert(tid, ThreadSums { cut_off, last_end_ns, ..ThreadSums::default() });
        }
        taken.into_iter().flat_map(ThreadSums::into_sums)
    }

    /// Forgets the threads of which no snapshot has come. Returns the time that is lost with them.
    pub fn end_sweep(&mut self) -> u64 {
        let gone = self.0.extract_if(|_, thread| {
            thread.sweeps_missed += 1;
            thread.sweeps_missed > SWEEPS_UNTIL_GONE
        });
        gone.flat_map(|(_, thread)| thread.into_sums()).map(|it| it.weight_ns).sum()
    }

    pub fn tids(&self) -> Vec<u32> {
        self.0.keys().copied().collect()
    }
}

impl ThreadSums {
    fn into_sums(self) -> impl Iterator<Item = Sum> {
        self.paused.into_iter().chain(self.open.into_values())
    }
}
