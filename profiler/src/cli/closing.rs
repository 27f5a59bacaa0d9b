//! What a recording says as it begins and ends.

use super::report;
use hotwait_capture::sum;
use hotwait_record::{Arrived, Extras, Options, Summary, Target};
use hotwait_report::model::why_few_samples;
use hotwait_text::{counted, duration, percent, quoted, say, size, thousands, warn};
use std::path::Path;

/// Fewer samples than this make no profile, and get an explanation.
const FEW_SAMPLES: u64 = 10;

pub fn opening(options: &Options) -> String {
    let what = match (options.frequency, options.threshold) {
        (Some(hz), Some(_)) => format!("at {hz} Hz, with waits"),
        (Some(hz), None) => format!("at {hz} Hz"),
        (None, Some(_)) => "with waits only".to_owned(),
        (None, None) => "without the clock".to_owned(),
    };
    let Extras { counters, faults, allocation_period, timed } = &options.extras;
    let flags = [
        (*faults, "page faults"),
        (allocation_period.is_some(), "allocations"),
        (!timed.is_empty(), "calls"),
    ];
    let more: Vec<&str> = counters
        .iter()
        .map(|it| &*it.name)
        .chain(flags.iter().filter(|it| it.0).map(|it| it.1))
        .collect();
    let what = if more.is_empty() { what } else { format!("{what}, and {}", more.join(", ")) };
    let until = match (options.duration, &options.target) {
        (Some(length), _) => format!(", for {}", humantime::format_duration(length)),
        (None, Target::Command { .. }) => String::new(),
        (None, _) => ". Ctrl-C stops it".to_owned(),
    };
    format!("Recording {} {what}{until}.", options.target.describe())
}

pub fn print(summary: &Summary, capture: &Path) {
    let Summary { recording, health, .. } = summary;
    let (elapsed, threads) = (duration(summary.elapsed_ns), counted(summary.threads, "thread"));
    say(format_args!(
        "Recorded {elapsed} of {threads} in {} ({}).",
        quoted(capture),
        size(summary.bytes)
    ));
    let samples = health.unwound_in_kernel + health.unwound_from_copies;
    let lost = sum(health.lost_samples.iter().map(|loss| loss.amount));
    if samples + lost > 0 {
        say(format_args!(
            "  Clock: {}, {} complete, {} lost. Unwound: {} in the kernel ({}), {} from copies.",
            counted(samples, "sample"),
            percent(samples - summary.incomplete_samples, samples),
            thousands(lost),
            thousands(health.unwound_in_kernel),
            percent(health.unwound_in_kernel, samples),
            thousands(health.unwound_from_copies)
        ));
    }
    let is_explained = samples == 0 || summary.running_ns < 2 * FEW_SAMPLES * recording.period_ns;
    if recording.period_ns > 0 && samples + lost < FEW_SAMPLES && is_explained {
        let why = why_few_samples(summary.running_ns, recording.period_ns, recording.has_waits);
        say(format_args!("  {} clock samples: {why}.", if samples == 0 { "No" } else { "Few" }));
    }
    let lost_ns = sum(health.lost_wait_ns.iter().map(|loss| loss.amount));
    if summary.wait_ns + lost_ns > 0 {
        let complete = percent(summary.wait_ns - summary.incomplete_wait_ns, summary.wait_ns);
        say(format_args!(
            "  Waits: {} off the CPU, {complete} complete, {} lost.",
            duration(summary.wait_ns),
            duration(lost_ns)
        ));
    }
    for (view, Arrived { events, incomplete, lost }) in
        summary.events.iter().filter(|(_, it)| it.events > 0)
    {
        let (events, complete) = (counted(*events, "stack"), percent(events - incomplete, *events));
        say(format_args!(
            "  --view {view}: {events}, {complete} complete, {} lost.",
            thousands(*lost)
        ));
    }
    let own_ns = health.recorder_cpu_ns + health.bpf_cpu_ns.unwrap_or(0);
    let in_bpf = health.bpf_cpu_ns.map_or("unknown without CAP_SYS_ADMIN".to_owned(), duration);
    say(format_args!(
        "  Cost: {} of one CPU (probes {in_bpf}, recorder {}).",
        percent(own_ns, summary.elapsed_ns),
        duration(health.recorder_cpu_ns)
    ));
    summary.warnings.iter().for_each(warn);
}

pub fn print_next(capture: &Path) {
    say(format_args!("Next: {}", report::command_for(capture)));
}
