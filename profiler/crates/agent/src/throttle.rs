//! What the agent gives up to stay within its budgets, and when it takes that back.

use crate::minute::Minute;
use hotwait_record::Detail;
use hotwait_text::duration;

/// Even at the last, a rare wait that a person would notice is kept.
const THRESHOLDS_NS: [u64; 4] = [0, 3_000_000, 12_000_000, 48_000_000];
/// It takes a step where some minute would otherwise get this part of the budget. The rest is for bursts.
const MOST_LOAD: f64 = 0.85;
/// It takes all steps at once where even the last would bring a minute to this.
const CRITICAL_LOAD: f64 = 0.95;
/// What the last step is taken to cost.
const LEAST_LOAD: f64 = 0.2;
/// It tries the full detail again after a minute at no more than this.
const CALM_LOAD: f64 = 0.5;
/// A step's cost is the median of its last seconds, of which there must be the first of these.
const SECONDS_MEASURED: [u32; 2] = [3, 5];
/// From the last step to that try. It doubles with each relapse.
const SECONDS_TO_TRY: [u32; 2] = [10, 3600];
const SECONDS_AFTER_RELAPSE: u32 = 120;
/// A step after this long at full detail is no relapse.
const SECONDS_TO_RECOVER: u32 = 600;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Level {
    pub least_threshold_ns: u64,
    pub detail: Detail,
}

impl Level {
    pub fn describe(self) -> String {
        let Detail { frequency, has_waits, follows_mappings } = self.detail;
        match (follows_mappings, has_waits, self.least_threshold_ns) {
            (false, ..) => format!(
                "{frequency} Hz, without the scheduler's probes or the stacks of processes that have just begun"
            ),
            (_, false, _) => format!("{frequency} Hz, without the scheduler's probes"),
            (.., 0) => format!("{frequency} Hz, with waits"),
            (.., ns) => {
                format!("{frequency} Hz, with a wait threshold of {} or more", duration(ns))
            }
        }
    }
}

pub struct Throttle {
    /// The user's own comes first.
    levels: Vec<Level>,
    pub step: usize,
    /// The steps up to this one were taken for memory, and are not taken back.
    first_step: usize,
    pub minute: Minute,
    seconds_at_step: u32,
    seconds_to_try: u32,
    has_stepped_back: bool,
}

impl Throttle {
    pub fn new(frequency: u32, has_waits: bool) -> Self {
        let thresholds = if has_waits { &THRESHOLDS_NS[..] } else { &THRESHOLDS_NS[..1] };
        let detail = Detail { frequency, has_waits, follows_mappings: true };
        let mut levels =
            Vec::from_iter(thresholds.iter().map(|ns| Level { least_threshold_ns: *ns, detail }));
        let [half, quarter] =
            [2, 4].map(|divisor| Detail { frequency: (frequency / divisor).max(1), ..detail });
        let without_waits = Detail { has_waits: false, ..quarter };
        let details =
            [half, quarter, without_waits, Detail { follows_mappings: false, ..without_waits }];
        let highest = levels[levels.len() - 1];
        levels.extend(details.map(|detail| Level { detail, ..highest }));
        levels.dedup();
        Self {
            levels,
            step: 0,
            first_step: 0,
            minute: Minute::default(),
            seconds_at_step: 0,
            seconds_to_try: SECONDS_TO_TRY[0],
            has_stepped_back: false,
        }
    }

    pub fn level(&self) -> Level {
        self.levels[self.step]
    }

    fn is_at_end(&self) -> bool {
        self.step + 1 == self.levels.len()
    }

    /// `load` is one second's cost, as a part of the budget.
    pub fn observe(&mut self, load: f64) {
        self.minute.add(load);
        self.seconds_at_step = self.seconds_at_step.saturating_add(1);
        let usual =
            self.minute.median_of_last(self.seconds_at_step.min(SECONDS_MEASURED[1]) as usize);
        if self.minute.highest_if(LEAST_LOAD) > CRITICAL_LOAD {
            self.go_down_to(usize::MAX);
        } else if self.seconds_at_step >= SECONDS_MEASURED[0]
            && self.minute.highest_if(usual) > MOST_LOAD
        {
            self.go_down_to(self.step + 1);
        } else if self.step > self.first_step
            && self.seconds_at_step >= self.seconds_to_try
            && self.minute.highest_if(usual) <= CALM_LOAD
        {
            (self.step, self.seconds_at_step, self.has_stepped_back) = (self.first_step, 0, true);
        }
    }

    /// Returns whether there was a step left.
    pub fn step_down_for_good(&mut self) -> bool {
        let has_step = self.first_step + 1 < self.levels.len();
        self.first_step += usize::from(has_step);
        self.step = self.step.max(self.first_step);
        has_step
    }

    fn go_down_to(&mut self, step: usize) {
        if std::mem::take(&mut self.has_stepped_back) {
            let is_relapse = self.seconds_at_step < SECONDS_TO_RECOVER;
            let seconds =
                if is_relapse { (2 * self.seconds_to_try).max(SECONDS_AFTER_RELAPSE) } else { 0 };
            self.seconds_to_try = seconds.clamp(SECONDS_TO_TRY[0], SECONDS_TO_TRY[1]);
        }
        if !self.is_at_end() {
            (self.step, self.seconds_at_step) = (step.min(self.levels.len() - 1), 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    /// `cost` gives a second's load by the second and the step. Returns the steps, and the highest minute.
    fn run(seconds: usize, cost: impl Fn(usize, usize) -> f64) -> (Vec<usize>, f64) {
        let (mut throttle, mut loads, mut steps) =
            (Throttle::new(19, true), Vec::new(), Vec::new());
        for second in 0..seconds {
            loads.push(cost(second, throttle.step));
            throttle.observe(loads[second]);
            steps.push(throttle.step);
        }
        (steps, loads.windows(60).map(|it| it.iter().sum::<f64>() / 60.0).fold(0.0, f64::max))
    }

    #[test]
    fn the_threshold_rises_then_the_rate_falls_then_the_waits_and_the_mappings_go() {
        let mut throttle = Throttle::new(19, true);
        let levels = [(); 8].map(|()| {
            [1.2; 3].into_iter().for_each(|load| throttle.observe(load));
            let Level { least_threshold_ns, detail: it } = throttle.level();
            (least_threshold_ns / 1_000_000, it.frequency, it.has_waits, it.follows_mappings)
        });
        assert_eq!(
            levels,
            [
                (3, 19, true, true),
                (12, 19, true, true),
                (48, 19, true, true),
                (48, 9, true, true),
                (48, 4, true, true),
                (48, 4, false, true),
                (48, 4, false, false),
                (48, 4, false, false)
            ]
        );
    }

    #[test]
    fn a_burst_that_the_minute_has_room_for_costs_nothing() {
        let (steps, _) = run(200, |second, _| if second % 70 == 30 { 25.0 } else { 0.3 });
        assert!(steps.iter().all(|step| *step == 0));
    }

    #[test]
    fn it_is_back_within_a_minute_of_a_storm_and_tries_ever_later_while_one_lasts() {
        let storm = |until| move |second, step| if second < until && step < 6 { 9.0 } else { 0.1 };
        assert_eq!(run(70, storm(10)).0[69], 0);
        let (steps, _) = run(2000, storm(2000));
        let tries = Vec::from_iter((1..2000).filter(|at| steps[*at] < steps[at - 1]));
        assert_eq!(tries.len(), 5, "{tries:?}");
        assert!(tries.windows(2).map(|it| it[1] - it[0]).is_sorted());
    }

    proptest! {
        /// A storm may begin at any time, and only some step helps against it.
        #[test]
        fn no_minute_is_over_the_budget(
            calm in 0.0..0.8f64,
            storm in 0.5..3.0f64,
            begin in 0..100usize,
            helping_step in 1..8usize,
            for_interval in 0.0..0.8f64,
        ) {
            let (_, highest) = run(600, |second, step| {
                let steady = if second < begin { calm } else { storm };
                let writing = if second % 10 == 0 { for_interval } else { 0.0 };
                writing + if step < helping_step { steady } else { 0.1 }
            });
            prop_assert!(highest <= 1.0, "{highest}");
        }
    }
}
