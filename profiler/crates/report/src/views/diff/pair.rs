//! One weight on both sides of a comparison.

use crate::model::{add_to, noise};

/// Before, and after.
#[derive(Clone, Copy, Default)]
pub struct Pair {
    pub ns: [u64; 2],
    /// Of their difference.
    variance: f64,
}

impl Pair {
    /// Adds a weight and its variance to one side, scaled by `factor`.
    pub(super) fn add(&mut self, side: usize, ns: u64, variance: f64, factor: f64) {
        let ns = if factor == 1.0 { ns } else { (ns as f64 * factor).round() as u64 };
        add_to(&mut self.ns[side], ns);
        self.variance += variance * factor.powi(2);
    }

    pub fn change_ns(self) -> u64 {
        self.ns[0].abs_diff(self.ns[1])
    }

    pub fn noise_ns(self) -> u64 {
        noise(self.variance) as u64
    }

    pub fn is_noise(self) -> bool {
        self.change_ns() <= self.noise_ns()
    }

    /// 0 within the noise.
    pub fn certain_change_ns(self) -> u64 {
        if self.is_noise() { 0 } else { self.change_ns() }
    }

    /// 0 within the noise.
    pub fn growth_ns(self) -> u64 {
        if self.is_noise() { 0 } else { self.ns[1].saturating_sub(self.ns[0]) }
    }
}
