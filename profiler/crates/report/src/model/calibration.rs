//! Scaling each thread's sampled short waits to what its exact totals leave for them.
//!
//! Instants are shared, so by chance one thread's short waits cover more of them than is their due, and
//! their weights could add up to more time than the thread had.

use super::arithmetic::add_to;
use super::profile::Profile;
use hotwait_capture::scaled;
use hotwait_capture::schema::Wait;
use rustc_hash::FxHashMap;

/// Of fewer, a thread that happens to have none would be missed so often that all sums came out low.
const FEWEST_SAMPLES: f64 = 16.0;
/// A larger gap is no chance: waits were lost, or are left out of a live view.
const MOST_DEVIATIONS: f64 = 5.0;

/// A thread's waits for a CPU, or its others.
#[derive(Default)]
struct Sums {
    exact_ns: u64,
    sampled_ns: u64,
    variance: f64,
    /// What `sampled_ns` is to become.
    wanted_ns: Option<u64>,
}

/// What one sample of it stands for; 0 if its length was measured.
fn sample_weight_ns(wait: &Wait) -> u64 {
    match wait.sample_weight_ns {
        Some(0) => 0,
        Some(ns) => ns.saturating_add(wait.length_ns),
        None => wait.sampled_weight_ns,
    }
}

impl Sums {
    fn fit(&mut self, total_ns: u64) {
        let (left_ns, deviation) = (total_ns.saturating_sub(self.exact_ns), self.variance.sqrt());
        let has_enough = self.sampled_ns as f64 >= FEWEST_SAMPLES.sqrt() * deviation;
        let is_chance = left_ns.abs_diff(self.sampled_ns) as f64 <= MOST_DEVIATIONS * deviation;
        self.wanted_ns = (has_enough && is_chance).then_some(left_ns);
    }
}

impl Profile {
    pub(super) fn calibrate_short_waits(&mut self) {
        let mut all = FxHashMap::<_, [Sums; 2]>::default();
        for wait in &self.capture.waits {
            let recording = &self.capture.span_of(wait.thread_id()).recording;
            // An agent's rows mix the waits of many threads.
            if recording.instant_period_ns == 0 || recording.is_summed || wait.is_of_tasks() {
                continue;
            }
            let of_thread = all.entry(self.identity_of(wait.thread_id())).or_default();
            let (sums, ns) = (&mut of_thread[usize::from(wait.is_runnable)], wait.weight_ns());
            let is_sampled = sample_weight_ns(wait) != 0;
            add_to(if is_sampled { &mut sums.sampled_ns } else { &mut sums.exact_ns }, ns);
            sums.variance += ns as f64 * sample_weight_ns(wait) as f64;
        }
        if all.is_empty() {
            return;
        }
        for series in self.thread_series() {
            if let Some([blocked, runnable]) = all.get_mut(&self.identity_of(series.thread)) {
                let used = series.between(0..u64::MAX);
                blocked.fit(used.blocked_ns);
                runnable.fit(used.runnable_ns.saturating_sub(used.probe_ns));
            }
        }
        let mut waits = std::mem::take(&mut self.capture.waits);
        for wait in waits.iter_mut().filter(|it| sample_weight_ns(it) != 0 && !it.is_of_tasks()) {
            let of_thread = all.get(&self.identity_of(wait.thread_id()));
            if let Some(sums) = of_thread.map(|it| &it[usize::from(wait.is_runnable)])
                && let Some(wanted_ns) = sums.wanted_ns
            {
                // 0 would mean that it was measured.
                wait.sampled_weight_ns =
                    scaled(wait.weight_ns(), wanted_ns, sums.sampled_ns).max(1);
            }
        }
        self.capture.waits = waits;
    }
}
