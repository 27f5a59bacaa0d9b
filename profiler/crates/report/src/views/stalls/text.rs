//! `stalls` as text.

use super::figures::{LongWait, StallGroup, Stalls, ThreadInfo};
use crate::render::{Screen, Table, duration_us};
use crate::views::view::TableData;
use crate::views::wait_stats::{FIGURE_COLUMNS, figure_cells};
use hotwait_text::printable;
use std::io::{self, Write};

const MAX_ROWS: usize = 20;
const MAX_IDLE_ROWS: usize = 10;

/// `time` is the first column's heading.
pub fn stall_table(time: &str, groups: &[StallGroup], most: usize) -> Table {
    let is_one_process = groups.iter().take(most).all(|it| it.comm == groups[0].comm);
    let process = if is_one_process { "PROCESS??" } else { "PROCESS" };
    let mut table =
        Table::new(&[&[time], &FIGURE_COLUMNS[..], &[process, "WHERE", "WOKEN BY"]].concat());
    let cells = |it: &StallGroup| {
        figure_cells(
            &it.figures,
            &[&it.kind, &it.comm, &it.place, it.ended_by.as_deref().unwrap_or("")],
        )
    };
    table.add_some(groups.iter().map(cells), most);
    table
}

impl TableData for Stalls {
    fn write_text(&self, _: Screen, out: &mut dyn Write) -> io::Result<()> {
        stall_table(">WAITED", &self.stalls, MAX_ROWS).write("Stalls", out)?;
        if self.stalls.is_empty() {
            writeln!(out, "\nNo thread that is shown stalled.")?;
        }
        if !self.longest.is_empty() {
            writeln!(out, "\nLongest stalls")?;
        }
        self.longest.iter().try_for_each(|long_wait| write_chain(long_wait, out))?;
        let mut runs = Table::new(&[">RAN", ">FROM", "THREAD", "LAST SEEN IN"]);
        let rows = self.runs.iter().map(|run| {
            vec![
                duration_us(run.run_us),
                format_start(run.start_us),
                thread_label(&run.thread),
                run.place.clone().unwrap_or_default(),
            ]
        });
        runs.add_some(rows, MAX_ROWS);
        runs.write("Long unbroken runs on a CPU", out)?;
        stall_table(">WAITED", &self.idle, MAX_IDLE_ROWS).write("Idle waits", out)
    }
}

fn write_chain(long_wait: &LongWait, out: &mut dyn Write) -> io::Result<()> {
    let woken =
        |by: &Option<String>| by.as_ref().map(|by| format!(", woken by {by}")).unwrap_or_default();
    let LongWait { thread, kind, place, .. } = long_wait;
    let line = format!("{}: {kind} in {place}{}", thread_label(thread), woken(&long_wait.woken_by));
    writeln!(
        out,
        "  {:>8} from {}  {}",
        duration_us(long_wait.wait_us),
        format_start(long_wait.start_us),
        printable(&line)
    )?;
    for link in &long_wait.chain {
        let place = link.place.as_ref().map(|place| format!(" in {place}")).unwrap_or_default();
        let (thread, time) = (thread_label(&link.thread), duration_us(link.overlap_us));
        let line =
            format!("{thread} meanwhile: {}{place} for {time}{}", link.kind, woken(&link.woken_by));
        writeln!(out, "{:12}↳ {}", "", printable(&line))?;
    }
    Ok(())
}

fn thread_label(thread: &ThreadInfo) -> String {
    format!("{} ({})", thread.comm, thread.tid)
}

/// As `--from` takes it.
fn format_start(us: u64) -> String {
    format!("{:.3}s", us as f64 / 1e6)
}
