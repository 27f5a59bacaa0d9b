//! What a recording says as it begins and ends.

use super::report;
use hotwait_capture::sum;
use hotwait_record::{EventConfig, EventCounts, Options, Summary, Target};
use hotwait_report::model::why_few_samples;
use hotwait_text::{counted, duration, percent, quoted, say, size, thousands, warn};
use std::path::Path;

/// Fewer samples than this make no profile, and get an explanation.
const FEW_SAMPLES: u64 = 10;

pub fn opening(options: &Options) -> String {
    let rate =
        options.frequency.map_or("without CPU samples".to_owned(), |hz| format!("at {hz} Hz"));
    let EventConfig { counters, faults, allocation_period, timed } = &options.events;
    let flags = [
        (*faults, "page faults"),
        (allocation_period.is_some(), "allocations"),
        (!timed.is_empty(), "timed calls"),
    ];
    let more: Vec<&str> = (options.threshold.map(|_| "waits").into_iter())
        .chain(counters.iter().map(|it| &*it.name))
        .chain(flags.iter().filter(|it| it.0).map(|it| it.1))
        .collect();
    let what = match &more[..] {
        [] => rate,
        [only] => format!("{rate}, with {only}"),
        [others @ .., last] => format!("{rate}, with {} and {last}", others.join(", ")),
    };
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
            "  CPU: {}, {} of stacks reach their root, {} lost. Unwound: {} in the kernel ({}), {} from \
             stack copies.",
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
        say(format_args!("  {} CPU samples: {why}.", if samples == 0 { "No" } else { "Few" }));
    }
    let lost_ns = sum(health.lost_wait_ns.iter().map(|loss| loss.amount));
    if summary.wait_ns + lost_ns > 0 {
        let complete = percent(summary.wait_ns - summary.incomplete_wait_ns, summary.wait_ns);
        say(format_args!(
            "  Waits: {} off the CPU, {complete} of stacks reach their root, {} lost.",
            duration(summary.wait_ns),
            duration(lost_ns)
        ));
    }
    for (view, EventCounts { events, incomplete, lost }) in
        summary.events.iter().filter(|(_, it)| it.events > 0)
    {
        let (events, complete) = (counted(*events, "stack"), percent(events - incomplete, *events));
        say(format_args!(
            "  --view {view}: {events}, {complete} reach their root, {} lost.",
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
