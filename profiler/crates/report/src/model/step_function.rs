//! A step function of time, such as the number of threads that run.

use std::ops::Range;

#[derive(Default)]
pub struct StepFunction {
    /// In order of time: the value from then on, and its integral up to then.
    steps: Vec<(u64, f64, f64)>,
}

impl StepFunction {
    /// The sum of some heights, each over its own time range.
    pub fn of(pieces: impl Iterator<Item = (Range<u64>, f64)>) -> Self {
        let mut changes: Vec<(u64, f64)> =
            pieces.flat_map(|(it, height)| [(it.start, height), (it.end, -height)]).collect();
        changes.sort_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
        let mut function = Self::default();
        for (time_ns, change) in changes {
            let before = function.steps.last().map_or(0.0, |step| step.1);
            function.steps.push((time_ns, before + change, function.integral(time_ns)));
        }
        function
    }

    pub fn area(&self, times: &Range<u64>) -> f64 {
        (self.integral(times.end) - self.integral(times.start)).max(0.0)
    }

    /// To two decimals.
    pub fn mean(&self, times: &Range<u64>) -> f64 {
        (self.area(times) / (times.end - times.start).max(1) as f64 * 100.0).round() / 100.0
    }

    pub fn times(&self) -> impl Iterator<Item = u64> {
        self.steps.iter().map(|step| step.0)
    }

    pub fn highest(&self) -> f64 {
        self.steps.iter().map(|step| step.1).fold(0.0, f64::max)
    }

    fn integral(&self, time_ns: u64) -> f64 {
        let before = self.steps[..self.steps.partition_point(|step| step.0 <= time_ns)].last();
        before.map_or(0.0, |(since_ns, value, integral)| {
            integral + value * (time_ns - since_ns) as f64
        })
    }
}
