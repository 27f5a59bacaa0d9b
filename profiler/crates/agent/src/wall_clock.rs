//! The times of day in a recording that lasts for weeks. Its own clock is never set, and stands still while
//! the host is suspended.

use hotwait_capture::schema::Recording;
use hotwait_sys::clock::{now_ns, utc_offset_seconds};
use std::time::SystemTime;

/// A smaller change is not worth a new file.
const LEAST_STEP_NS: u64 = 500_000_000;

pub struct WallClock {
    /// The recording's start, by the clock on the wall as that was last read.
    origin_unix_ns: u64,
    /// How far that was ahead of the recording's clock.
    lead_ns: i64,
    utc_offset_seconds: i32,
}

impl WallClock {
    /// Of a recording that has just begun.
    pub fn of(recording: &Recording) -> Self {
        let Recording { start_unix_ns: origin_unix_ns, utc_offset_seconds, .. } = *recording;
        Self { origin_unix_ns, lead_ns: lead_ns(), utc_offset_seconds }
    }

    /// Whether the clock has been set, or daylight saving time has begun or ended.
    pub fn has_changed(&self) -> bool {
        lead_ns().abs_diff(self.lead_ns) >= LEAST_STEP_NS
            || utc_offset_seconds() != self.utc_offset_seconds
    }

    /// Dates a file that begins at this time of the recording. Unless the clock has changed, that is
    /// exactly where the last one ended.
    pub fn date(&mut self, recording: &mut Recording, start_ns: u64) {
        let step_ns = lead_ns() - self.lead_ns;
        if step_ns.unsigned_abs() >= LEAST_STEP_NS {
            self.origin_unix_ns = self.origin_unix_ns.saturating_add_signed(step_ns);
            self.lead_ns += step_ns;
        }
        self.utc_offset_seconds = utc_offset_seconds();
        recording.start_unix_ns = self.origin_unix_ns + start_ns;
        recording.utc_offset_seconds = self.utc_offset_seconds;
    }
}

fn lead_ns() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as i64 - now_ns() as i64
}
