//! The last seconds of a recording that goes on.

use anyhow::Result;
use hotwait_capture::schema::Chunk;
use hotwait_capture::{Capture, TimeSpec};
use hotwait_report::model::{Filter, Profile, Rules};
use std::time::Duration;

/// A recording that has defined more starts afresh.
const MAX_DEFINITIONS: usize = 2 << 20;

pub struct Window {
    length_ns: u64,
    rules: Rules,
    capture: Capture,
}

impl Window {
    pub fn new(length: Duration, rules: Rules) -> Self {
        Self {
            length_ns: length.as_nanos() as u64,
            rules,
            capture: Capture::new(Default::default()),
        }
    }

    pub fn add(&mut self, chunk: Chunk) -> Result<()> {
        if let Some(recording) = chunk.recording.clone() {
            self.capture = Capture::new(recording);
        }
        self.capture.advance(chunk, self.length_ns)
    }

    pub fn is_full(&self) -> bool {
        self.capture.definitions() > MAX_DEFINITIONS
    }

    /// A copy, which stays as it is while the display is paused.
    pub fn profile(&self) -> Result<Profile> {
        let from =
            Some(TimeSpec::SinceStart { ns: self.capture.end_ns.saturating_sub(self.length_ns) });
        let filter = Filter { from, shows_idle: Some(false), ..Filter::default() };
        Profile::new(self.capture.clone(), filter, self.rules.clone())
    }
}
