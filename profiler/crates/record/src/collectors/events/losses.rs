//! The events that never arrived, and the counters that did not count all the time.

use crate::bpf::counters::Sampled;
use crate::bpf::probes::Counters;
use hotwait_common::event::source;
use hotwait_text::{counted, percent};

/// The kernel skips a perf event's probe while another runs on its CPU. Less than one in this many is usual.
const MISSED_WORTH_A_WARNING: u64 = 100;

/// The view that a source's events are in.
pub fn view_of(source: u32, counters: &[String]) -> &str {
    match source {
        source::MINOR_FAULT | source::MAJOR_FAULT => "faults",
        source::ALLOCATION => "alloc",
        source::RELEASE => "unfreed",
        source::CALL => "timers",
        counter => counters.get(counter as usize).map_or("", String::as_str),
    }
}

pub fn warnings(sampled: &Sampled, counts: &Counters) -> impl Iterator<Item = String> {
    let (name, reading) = (&sampled.counter.name, sampled.read());
    let due = reading.count / sampled.counter.period;
    let missed = due.saturating_sub(
        counts.arrivals(sampled.source) + u64::from(hotwait_sys::cpus::online_cpus()),
    );
    [
        (reading.running_ns < reading.enabled_ns / 100 * 99).then(|| {
            let share = percent(reading.running_ns, reading.enabled_ns);
            format!("`{name}` took turns with other counters, and counted for {share} of the time: its counts are scaled up from that")
        }),
        reading.is_throttled.then(|| format!("the kernel throttled `{name}`, so its counts are too low: give it a longer period")),
        (missed > due / MISSED_WORTH_A_WARNING).then(|| {
            format!("{} of the overflows of `{name}`, in all processes, never reached the probe, so its counts may be that much too low", percent(missed, due))
        }),
        (reading.cpus_without > 0).then(|| format!("`{name}` could not be counted on {}", counted(reading.cpus_without, "CPU"))),
    ]
    .into_iter()
    .flatten()
}
