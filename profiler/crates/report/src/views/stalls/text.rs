//! `stalls` as text.

use super::figures::{StallGroup, Stalls};
use super::longest::LongWait;
use crate::render::{Screen, Table, duration_us};
use crate::views::view::TableData;
use crate::views::wait_stats::{FIGURE_COLUMNS, figure_cells, share};
use crate::views::{deadlocks, pauses};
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
    headings.push("BECAUSE OF");
    let cells = |it: &StallGroup| {
        let number = reasons.iter().position(|reason| *reason == it.reason);
        let why = number.map(|at| format!("({})", at + 1)).unwrap_or_default();
        let mut cells = vec![&*it.kind, &it.comm, &it.place];
        cells.extend(has_peers.then(|| it.peer.as_deref().unwrap_or("")));
        cells.extend((!reasons.is_empty()).then_some(&*why));
        let cause = it
            .cause
            .as_ref()
            .map(|cause| format!("{} {}", cause.text, share(cause.wait_us, it.figures.wait_us)));
        cells.push(cause.as_deref().or(it.ended_by.as_deref()).unwrap_or("").trim_end());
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
        deadlocks::write(&self.deadlocks, out)?;
        write_groups("Stalls", &self.stalls, MAX_ROWS, out)?;
        if self.stalls.is_empty() {
            writeln!(out, "\nNo thread that is shown stalled.")?;
        }
        if !self.longest.is_empty() {
            writeln!(out, "\nLongest stalls")?;
        }
        self.longest.iter().try_for_each(|long_wait| write_chain(long_wait, out))?;
        let mut loops = Table::new(&[">BLOCKED", ">FROM", "THREAD", "WHERE"]);
        let rows = self.blocked_loops.iter().map(|it| {
            vec![
                it.length(),
                it.start_us.label.clone(),
                it.thread.label(),
                format!("{}, {}", it.place, it.doing),
            ]
        });
        loops.add_some(rows, MAX_IDLE_ROWS);
        loops.write("Event loops that did not return to their poll", out)?;
        if self.blocked_loops.iter().take(MAX_IDLE_ROWS).any(|it| !it.is_confirmed) {
            writeln!(out, "  ≤ The loop may have polled in between, without sleeping.")?;
        }
        pauses::table(&self.gc_pauses, MAX_IDLE_ROWS)
            .write("Pauses for garbage collection", out)?;
        if !self.gc_pauses.is_empty() {
            writeln!(out, "  {}", pauses::NOTE)?;
        }
        let mut runs = Table::new(&[">RAN", ">FROM", "THREAD", "LAST SEEN IN"]);
        let rows = self.runs.iter().map(|run| {
            vec![
                duration_us(run.run_us),
                run.start_us.label.clone(),
                run.thread.label(),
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
    // The next line names it, if it is a thread.
    let woken = |by: &Option<String>, is_last: bool| {
        by.as_ref().filter(|_| is_last).map(|by| format!(", woken by {by}")).unwrap_or_default()
    };
    let LongWait { thread, kind, place, chain, .. } = long_wait;
    let peer = long_wait.peer.as_ref().map(|peer| format!(" for {peer}")).unwrap_or_default();
    let line = format!(
        "{}{}: {kind} in {place}{peer}{}",
        if long_wait.is_of_tasks { "a task of " } else { "" },
        thread.label(),
        woken(&long_wait.ended_by, chain.is_empty())
    );
    writeln!(
        out,
        "  {:>8} from {}  {}",
        format!(
            "{}{}",
            if long_wait.began_earlier || long_wait.is_of_tasks { "≥ " } else { "" },
            duration_us(long_wait.wait_us)
        ),
        match long_wait.start_margin_us {
            0 => long_wait.start_us.label.clone(),
            us => format!("{} ±{}", long_wait.start_us.label, duration_us(us)),
        },
        printable(&line)
    )?;
    for (nth, link) in (1..).zip(chain) {
        let place = link.place.as_ref().map(|place| format!(" in {place}")).unwrap_or_default();
        let (thread, time) = (link.thread.label(), duration_us(link.overlap_us));
        let waker = woken(&link.ended_by, nth == chain.len());
        let line = format!("{thread} meanwhile: {}{place} for {time}{waker}", link.kind);
        writeln!(out, "{:12}↳ {}", "", printable(&line))?;
    }
    Ok(())
}
