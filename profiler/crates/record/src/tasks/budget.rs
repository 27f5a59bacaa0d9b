//! Sharing the CPU time among all that is to be read.

/// What a demand gets at most. Those that ask for less than an equal share leave the rest to the others.
pub fn fair_share(demands: impl IntoIterator<Item = f64>, mut budget: f64) -> f64 {
    let mut demands = Vec::from_iter(demands.into_iter().filter(|it| *it > 0.0));
    demands.sort_unstable_by(f64::total_cmp);
    for (left, demand) in (1..=demands.len()).rev().zip(demands) {
        if demand * left as f64 > budget {
            return budget / left as f64;
        }
        budget -= demand;
    }
    f64::INFINITY
}

/// A running average of costs.
#[derive(Clone, Copy)]
pub struct Average(pub f64);

impl Average {
    /// `memory` is the count after which old costs have mostly faded.
    pub fn add(&mut self, total: f64, count: f64, memory: f64) {
        self.0 += (total - self.0 * count) / (count + memory);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn modest_demands_are_met_and_the_others_share_the_rest() {
        assert_eq!(fair_share([1.0, 500.0, 0.0, 3.0, 90.0], 24.0), 10.0);
        assert_eq!(fair_share([1.0, 3.0], 24.0), f64::INFINITY);
    }
}
