//! `summary` as text.

use super::figures::{ProcessRow, Summary};
use crate::render::{Screen, Table, duration_us, or_dash};
use crate::views::view::TableData;
use hotwait_text::{printable, size, thousands};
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

impl TableData for Summary {
    fn write_text(&self, _: Screen, out: &mut dyn Write) -> io::Result<()> {
        let maybe = |us| or_dash(us, duration_us);
        let mut threads = Table::new(&[
            ">OBSERVED",
            ">RUNNING",
            ">RUNNABLE",
            ">BLOCKED",
            ">PID",
            ">TID",
            "THREAD",
        ]);
        let rows = self.threads.iter().map(|it| {
            let times = [
                duration_us(it.observed_us),
                duration_us(it.cpu_us),
                maybe(it.runnable_us),
                maybe(it.blocked_us),
            ];
            times
                .into_iter()
                .chain([it.pid.to_string(), it.tid.to_string(), it.comm.clone()])
                .collect()
        });
        threads.add_some(rows, MAX_ROWS);
        threads.write("Threads", out)?;

        let mut processes = Table::new(&PROCESS_COLUMNS);
        processes.add_some(self.processes.iter().map(process_cells), MAX_ROWS);
        processes.write("Processes", out)?;

        let mut intervals = Table::new(&[&[">UNTIL", ">STEAL"], &PROCESS_COLUMNS[..]].concat());
        for interval in &self.intervals {
            let times = [interval.end_us.label.clone(), maybe(interval.steal_us)];
            intervals.add_some(
                interval.processes.iter().map(|it| [times.to_vec(), process_cells(it)].concat()),
                MAX_IN_INTERVAL,
            );
        }
        intervals.write("The busiest processes of each interval", out)?;

        let Summary { samples, cost, host, .. } = self;
        writeln!(
            out,
            "\nSamples: {} ({} unwound in the kernel, {} from stack copies); incomplete {}; lost {}",
            thousands(samples.total),
            thousands(samples.unwound_in_kernel),
            thousands(samples.unwound_from_copies),
            by_cause(&samples.incomplete_by_cause, thousands),
            by_cause(&samples.lost_by_cause, thousands)
        )?;
        if let Some(waits) = &self.waits {
            writeln!(
                out,
                "Waits: {}; incomplete {}; lost {}",
                duration_us(waits.total_us),
                by_cause(&waits.incomplete_us_by_cause, duration_us),
                by_cause(&waits.lost_us_by_cause, duration_us)
            )?;
            if waits.estimated_stall_us > 0 {
                writeln!(
                    out,
                    "{} of the stalls is estimated from samples. ± is a margin at 95%, and ~ marks an estimated count.",
                    duration_us(waits.estimated_stall_us)
                )?;
            }
        }
        writeln!(
            out,
            "Host: Linux {}, steal time {}",
            printable(&host.kernel),
            maybe(host.steal_us)
        )?;
        writeln!(
            out,
            "hotwait's own CPU: {} in BPF, {} in user space",
            maybe(cost.bpf_us),
            duration_us(cost.user_space_us)
        )
    }
}

fn process_cells(row: &ProcessRow) -> Vec<String> {
    let bytes = |bytes: Option<u64>| or_dash(bytes, size);
    let with_part = |rest: u64, part: u64| {
        format!("{} / {}", thousands(rest.saturating_add(part)), thousands(part))
    };
    vec![
        duration_us(row.user_us),
        duration_us(row.system_us),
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
