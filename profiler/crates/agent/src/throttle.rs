//! What the agent gives up to stay within its budgets, and when it takes that back.

use hotwait_text::duration;

/// It steps back after this many intervals at under a third of the budget; twice as many after each relapse.
const CALM_INTERVALS: u32 = 30;
const MAX_CALM_INTERVALS: u32 = 8640;
/// Even at the last, a rare wait that a person would notice is kept.
const THRESHOLDS_NS: [u64; 4] = [0, 3_000_000, 12_000_000, 48_000_000];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Level {
    pub least_threshold_ns: u64,
    pub frequency: u32,
    pub has_waits: bool,
}

impl Level {
    /// The threshold alone can change during a recording.
    pub fn needs_restart_after(self, other: Self) -> bool {
        (self.frequency, self.has_waits) != (other.frequency, other.has_waits)
    }

    pub fn describe(self) -> String {
        match self {
            Self { has_waits: false, frequency, .. } => {
                format!("{frequency} Hz, without the scheduler's probes")
            }
            Self { least_threshold_ns: 0, frequency, .. } => format!("{frequency} Hz, with waits"),
            Self { least_threshold_ns, frequency, .. } => format!(
                "{frequency} Hz, with a wait threshold of {} or more",
                duration(least_threshold_ns)
            ),
        }
    }
}

pub struct Throttle {
    /// The user's own comes first.
    levels: Vec<Level>,
    pub step: usize,
    was_over: bool,
    calm: u32,
    calm_needed: u32,
    has_stepped_back: bool,
}

impl Throttle {
    pub fn new(frequency: u32, has_waits: bool) -> Self {
        let thresholds = if has_waits { &THRESHOLDS_NS[..] } else { &THRESHOLDS_NS[..1] };
        let mut levels: Vec<Level> = thresholds
            .iter()
            .map(|ns| Level { least_threshold_ns: *ns, frequency, has_waits })
            .collect();
        let highest = levels[levels.len() - 1];
        levels.extend(
            [2, 4].map(|divisor| Level { frequency: (frequency / divisor).max(1), ..highest }),
        );
        levels.push(Level { has_waits: false, ..levels[levels.len() - 1] });
        levels.dedup();
        Self {
            levels,
            step: 0,
            was_over: false,
            calm: 0,
            calm_needed: CALM_INTERVALS,
            has_stepped_back: false,
        }
    }

    pub fn level(&self) -> Level {
        self.levels[self.step]
    }

    pub fn is_at_end(&self) -> bool {
        self.step + 1 == self.levels.len()
    }

    /// `load` is an interval's cost, as a part of the budget. One interval that is a little over is let pass.
    pub fn observe(&mut self, load: f64) {
        let is_over = load > 2.0 || load > 1.0 && self.was_over;
        self.was_over = load > 1.0;
        self.calm = if load < 1.0 / 3.0 { self.calm + 1 } else { 0 };
        if is_over {
            self.step_down();
        } else if self.calm >= self.calm_needed && self.step > 0 {
            (self.step, self.calm, self.has_stepped_back) = (self.step - 1, 0, true);
        }
    }

    pub fn step_down(&mut self) {
        if std::mem::take(&mut self.has_stepped_back) {
            self.calm_needed = (2 * self.calm_needed).min(MAX_CALM_INTERVALS);
        }
        (self.step, self.calm) = ((self.step + 1).min(self.levels.len() - 1), 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_threshold_rises_then_the_rate_falls_then_the_waits_go() {
        let mut throttle = Throttle::new(19, true);
        let levels = [(); 7].map(|()| {
            throttle.observe(3.0);
            let Level { least_threshold_ns, frequency, has_waits } = throttle.level();
            (least_threshold_ns / 1_000_000, frequency, has_waits)
        });
        assert_eq!(
            levels,
            [
                (3, 19, true),
                (12, 19, true),
                (48, 19, true),
                (48, 9, true),
                (48, 4, true),
                (48, 4, false),
                (48, 4, false)
            ]
        );
    }

    #[test]
    fn it_steps_back_when_calm_and_later_after_a_relapse() {
        let mut throttle = Throttle::new(19, true);
        let mut after = |load, intervals| {
            (0..intervals).for_each(|_| throttle.observe(load));
            throttle.step
        };
        assert_eq!([after(1.2, 1), after(1.2, 1), after(0.5, 99), after(0.1, 30)], [0, 1, 1, 0]);
        assert_eq!([after(9.0, 1), after(0.1, 59), after(0.1, 1)], [1, 1, 0]);
    }
}
