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
    table(time, groups, most, &[])
}

/// Each row has the number of its reason, if there is a list of those.
fn table(time: &str, groups: &[StallGroup], most: usize, reasons: &[&str]) -> Table {
    let shown = || groups.iter().take(most);
    let has_peers = shown().any(|it| it.peer.is_some());
    let mut headings = [&[time], &FIGURE_COLUMNS[..]].concat();
    headings.push(if shown().all(|it| it.comm == groups[0].comm) {
        "PROCESS??"
    } else {
        "PROCESS"
    });
    headings.push("WHERE");
    headings.extend(has_peers.then_some("PEER"));
    headings.extend((!reasons.is_empty()).then_some(">WHY"));
    headings.push("WOKEN BY");
    let cells = |it: &StallGroup| {
        let number = reasons.iter().position(|reason| *reason == it.reason);
        let why = number.map(|at| format!("({})", at + 1)).unwrap_or_default();
        let mut cells = vec![&*it.kind, &it.comm, &it.place];
        cells.extend(has_peers.then(|| it.peer.as_deref().unwrap_or("")));
        cells.extend((!reasons.is_empty()).then_some(&*why));
        cells.push(it.ended_by.as_deref().unwrap_or(""));
        figure_cells(&it.figures, &cells)
    };
    let mut table = Table::new(&headings);
    table.add_some(groups.iter().map(cells), most);
    table
}

fn write_groups(
    title: &str,
    groups: &[StallGroup],
    most: usize,
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut reasons = Vec::new();
    for group in groups.iter().take(most) {
        if !reasons.contains(&&*group.reason) {
            reasons.push(&*group.reason);
        }
    }
    table(">WAITED", groups, most, &reasons).write(title, out)?;
    let mut numbered = (1..).zip(reasons);
    numbered.try_for_each(|(number, reason)| writeln!(out, "  ({number}) {}", printable(reason)))
}

impl TableData for Stalls {
    fn write_text(&self, _: Screen, out: &mut dyn Write) -> io::Result<()> {
        write_groups("Stalls", &self.stalls, MAX_ROWS, out)?;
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
        write_groups("Idle waits", &self.idle, MAX_IDLE_ROWS, out)?;
        self.notes.iter().try_for_each(|note| writeln!(out, "\n{note}"))
    }
}

fn write_chain(long_wait: &LongWait, out: &mut dyn Write) -> io::Result<()> {
    let woken =
        |by: &Option<String>| by.as_ref().map(|by| format!(", woken by {by}")).unwrap_or_default();
    let LongWait { thread, kind, place, .. } = long_wait;
    let peer = long_wait.peer.as_ref().map(|peer| format!(" for {peer}")).unwrap_or_default();
    let (thread, waker) = (thread_label(thread), woken(&long_wait.ended_by));
    let line = format!("{thread}: {kind} in {place}{peer}{waker}");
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
            format!("{thread} meanwhile: {}{place} for {time}{}", link.kind, woken(&link.ended_by));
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
