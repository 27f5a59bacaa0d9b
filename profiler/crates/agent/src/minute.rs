//! What each of the last sixty seconds has cost, as a part of the CPU budget.

use std::collections::VecDeque;

const SECONDS: usize = 60;

/// The latest first.
#[derive(Default)]
pub struct Minute(VecDeque<f64>);

impl Minute {
    pub fn add(&mut self, load: f64) {
        self.0.push_front(load);
        self.0.truncate(SECONDS);
    }

    /// The time before the first second counts as free.
    pub fn mean(&self) -> f64 {
        self.0.iter().sum::<f64>() / SECONDS as f64
    }

    pub fn median_of_last(&self, seconds: usize) -> f64 {
        let mut loads = Vec::from_iter(self.0.iter().copied().take(seconds));
        loads.sort_by(f64::total_cmp);
        loads.get(loads.len() / 2).copied().unwrap_or(0.0)
    }

    /// The highest mean of any minute from this one on, if each further second has this load.
    pub fn highest_if(&self, load: f64) -> f64 {
        let excesses = self.0.iter().scan(0.0, |excess, it| {
            *excess += it - load;
            Some(*excess)
        });
        load + excesses.fold(0.0, f64::max) / SECONDS as f64
    }
}
