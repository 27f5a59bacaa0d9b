//! Times for people. An agent's history has no start to count from, so its times are those of the day.

use super::arithmetic::micros;
use super::profile::Profile;
use hotwait_capture::DAY_NS;
use hotwait_text::{date, seconds};
use serde::Serialize;

/// In JSON it is a number of microseconds since the start.
#[derive(Clone, Serialize)]
#[serde(transparent)]
pub struct Moment {
    pub us: u64,
    /// To the millisecond, as `--from` takes it.
    #[serde(skip)]
    pub label: String,
}

impl Profile {
    pub fn moment(&self, ns: u64) -> Moment {
        let label = match self.local_ns(ns) {
            Some(local_ns) => {
                let [first_day, last_day] =
                    [0, self.capture.end_ns].map(|ns| self.local_ns(ns).map(|ns| ns / DAY_NS));
                let whole = format!("{}.{:03}", date(local_ns), local_ns / 1_000_000 % 1000);
                match whole.split_once('T') {
                    Some((_, time)) if first_day == last_day => time.to_owned(),
                    _ => whole,
                }
            }
            None => format!("{:.3}s", micros(ns) as f64 / 1e6),
        };
        Moment { us: micros(ns), label }
    }

    /// An end of a time range, as `--from` takes it back.
    pub fn format_time(&self, ns: u64) -> String {
        self.local_ns(ns).map_or_else(|| seconds(micros(ns)), date)
    }

    /// Only in a history.
    fn local_ns(&self, ns: u64) -> Option<u64> {
        let spans = &self.capture.spans;
        let span = spans.get(spans.partition_point(|it| it.times.start <= ns).saturating_sub(1))?;
        let since_ns = ns.saturating_sub(span.times.start);
        self.capture
            .recording
            .is_summed
            .then(|| span.recording.start_local_ns().saturating_add(since_ns))
    }
}
