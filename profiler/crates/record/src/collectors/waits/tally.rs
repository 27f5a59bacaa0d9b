//! How much waiting reached the capture, and how much did not.

use crate::capture::CaptureBuilder;
use hotwait_capture::schema::Wait;

#[derive(Default)]
pub struct Tally {
    pub recorded_ns: u64,
    pub incomplete_ns: u64,
    pub without_stack_ns: u64,
    /// Of waits that the probes count as lost whole: the part that a sweep had seen.
    pub rescued_ns: u64,
}

impl Tally {
    /// For a wait that has ended.
    pub fn write(&mut self, wait: Wait, is_incomplete: bool, capture: &mut CaptureBuilder) {
        self.count(wait.weight_ns(), is_incomplete);
        capture.chunk().waits.push(wait);
    }

    pub fn count(&mut self, weight_ns: u64, is_incomplete: bool) {
        self.recorded_ns += weight_ns;
        self.incomplete_ns += if is_incomplete { weight_ns } else { 0 };
    }
}
