//! The `summary` view, and the heading that every text report opens with.

use super::table::{Table, micros};
use crate::model::Profile;
use crate::model::summary::{ProcessRow, Summary};
use hotwait_capture::sum;
use hotwait_text::{counted, percent, printable, size, thousands};
use std::collections::BTreeMap;
use std::io::{self, Write};

const MAX_ROWS: usize = 40;
const MAX_IN_INTERVAL: usize = 3;
const PROCESS_COLUMNS: [&str; 9] = [
    ">USER",
    ">SYSTEM",
    ">FAULTS/MAJOR",
    ">SWITCHES/FORCED",
    ">READ/DISK",
    ">WRITTEN/DISK",
    ">PEAK RSS",
    ">PID",
    "PROCESS",
];

/// What was recorded.
pub fn heading(profile: &Profile, summary: &Summary) -> String {
    let Summary { recording, host, threads, .. } = summary;
    let (target, name) = (printable(&recording.target), printable(&host.name));
    if profile.capture.is_all_folded() {
        return format!("Folded stacks from {target}.");
    }
    let busy_cpus =
        sum(threads.iter().map(|it| it.cpu_us)) as f64 / recording.elapsed_us.max(1) as f64;
    let (elapsed, threads) =
        (micros(recording.elapsed_us), counted(threads.len() as u64, "thread"));
    let from = if profile.capture.recording.is_summed {
        format!(" from {}", profile.moment(profile.range.start))
    } else {
        String::new()
    };
    let damage = profile.capture.damage.as_ref().map_or("", |_| " A damaged part is left out.");
    format!(
        "{target} on {name}, {elapsed}{from}, {threads}, {busy_cpus:.1} of {} CPUs busy.{damage}",
        host.cpus
    )
}

/// How far it can be trusted, in sentences.
pub fn trust(summary: &Summary) -> Vec<String> {
    let Summary { samples, waits, .. } = summary;
    let mut sentences = Vec::new();
    if samples.total > 0 || samples.lost > 0 {
        let complete = percent(samples.total.saturating_sub(samples.incomplete), samples.total);
        sentences.push(format!(
            "{}: {complete} of stacks reach their root, {} lost.",
            counted(samples.total, "CPU sample"),
            thousands(samples.lost)
        ));
    }
    sentences.extend((samples.thinned > 0).then(|| {
        format!(
            "{} of the samples are estimates: the agent thinned out rare stacks to fit --max-disk.",
            percent(samples.thinned, samples.total)
        )
    }));
    if let Some(waits) = waits.as_ref().filter(|waits| waits.total_us > 0 || waits.lost_us > 0) {
        let complete = percent(waits.total_us.saturating_sub(waits.incomplete_us), waits.total_us);
        sentences.push(format!(
            "Waits: {complete} of stacks reach their root, {} lost.",
            micros(waits.lost_us)
        ));
    }
    sentences.extend(summary.lost_events.iter().map(|(view, lost)| {
        format!("{} lost from the {} view.", counted(*lost, "event"), printable(view))
    }));
    sentences
}

pub fn summary(summary: &Summary, out: &mut dyn Write) -> io::Result<()> {
    let maybe = |us| super::table::maybe(us, micros);
    let mut threads =
        Table::new(&[">OBSERVED", ">RUNNING", ">RUNNABLE", ">BLOCKED", ">PID", ">TID", "THREAD"]);
    let rows = summary.threads.iter().map(|it| {
        let times = [
            micros(it.observed_us),
            micros(it.cpu_us),
            maybe(it.runnable_us),
            maybe(it.blocked_us),
        ];
        times.into_iter().chain([it.pid.to_string(), it.tid.to_string(), it.comm.clone()]).collect()
    });
    threads.add_some(rows, MAX_ROWS);
    threads.write("Threads", out)?;

    let mut processes = Table::new(&PROCESS_COLUMNS);
    processes.add_some(summary.processes.iter().map(process_cells), MAX_ROWS);
    processes.write("Processes", out)?;

    let mut intervals = Table::new(&[&[">UNTIL", ">STEAL"], &PROCESS_COLUMNS[..]].concat());
    for interval in &summary.intervals {
        let times = [micros(interval.end_us), maybe(interval.steal_us)];
        intervals.add_some(
            interval.processes.iter().map(|it| [times.to_vec(), process_cells(it)].concat()),
            MAX_IN_INTERVAL,
        );
    }
    intervals.write("The busiest processes of each interval", out)?;

    let Summary { samples, cost, host, .. } = summary;
    writeln!(
        out,
        "\nSamples: {} ({} unwound in the kernel, {} from stack copies); incomplete {}; lost {}",
        thousands(samples.total),
        thousands(samples.unwound_in_kernel),
        thousands(samples.unwound_from_copies),
        by_cause(&samples.incomplete_by_cause, thousands),
        by_cause(&samples.lost_by_cause, thousands)
    )?;
    if let Some(waits) = &summary.waits {
        writeln!(
            out,
            "Waits: {}; incomplete {}; lost {}",
            micros(waits.total_us),
            by_cause(&waits.incomplete_us_by_cause, micros),
            by_cause(&waits.lost_us_by_cause, micros)
        )?;
        if waits.highest_threshold_us > 0 {
            let threshold = micros(waits.highest_threshold_us);
            writeln!(
                out,
                "Waits shorter than {threshold} may have been sampled, so counts marked ~ are estimates."
            )?;
        }
    }
    writeln!(out, "Host: Linux {}, steal time {}", printable(&host.kernel), maybe(host.steal_us))?;
    writeln!(
        out,
        "hotwait's own CPU: {} in BPF, {} in user space",
        maybe(cost.bpf_us),
        micros(cost.user_space_us)
    )
}

fn process_cells(row: &ProcessRow) -> Vec<String> {
    let bytes = |bytes: Option<u64>| super::table::maybe(bytes, size);
    let with_part = |rest: u64, part: u64| {
        format!("{} / {}", thousands(rest.saturating_add(part)), thousands(part))
    };
    vec![
        micros(row.user_us),
        micros(row.system_us),
        with_part(row.minor_faults, row.major_faults),
        with_part(row.voluntary_switches, row.involuntary_switches),
        format!("{} / {}", bytes(row.read_bytes), bytes(row.disk_read_bytes)),
        format!("{} / {}", bytes(row.written_bytes), bytes(row.disk_written_bytes)),
        bytes(row.peak_rss_bytes),
        row.pid.to_string(),
        row.container
            .iter()
            .fold(row.comm.clone(), |name, container| format!("{name} in {container}")),
    ]
}

fn by_cause(causes: &BTreeMap<String, u64>, show: fn(u64) -> String) -> String {
    let parts: Vec<String> = causes
        .iter()
        .map(|(cause, amount)| format!("{} ({})", show(*amount), printable(cause)))
        .collect();
    if parts.is_empty() { "0".to_owned() } else { parts.join(", ") }
}
