//! The `locks` and `stalls` views.

use super::table::{Table, micros};
use crate::model::locks::Locks;
use crate::model::stalls::{Group, Single, Stalls, ThreadId};
use crate::model::{Figures, Share};
use hotwait_text::{printable, thousands};
use std::io::{self, Write};

const MAX_ROWS: usize = 20;
const MAX_IDLE_ROWS: usize = 10;
const LOCKS_IN_DETAIL: usize = 5;
const STACKS_IN_DETAIL: usize = 3;
const FRAMES_IN_DETAIL: usize = 8;
/// After that of the time.
const FIGURE_COLUMNS: [&str; 4] = [">COUNT??", ">P99??", ">MAX?", "KIND"];

fn figure_cells(figures: &Figures, rest: &[&str]) -> Vec<String> {
    let count =
        format!("{}{}", if figures.is_estimate { "~" } else { "" }, thousands(figures.count));
    let cells = [micros(figures.wait_us), count, micros(figures.p99_us), micros(figures.max_us)];
    cells.into_iter().chain(rest.iter().map(|cell| (*cell).to_owned())).collect()
}

pub fn lock_table(view: &Locks, most: usize) -> Table {
    let mut table = Table::new(&[&[">WAITED"], &FIGURE_COLUMNS[..], &["PROCESS", "LOCK"]].concat());
    table.add_some(
        view.locks.iter().map(|it| figure_cells(&it.figures, &[&it.kind, &it.comm, &it.name])),
        most,
    );
    table
}

pub fn locks(view: &Locks, out: &mut dyn Write) -> io::Result<()> {
    lock_table(view, MAX_ROWS).write("Contended locks", out)?;
    if view.locks.is_empty() {
        writeln!(
            out,
            "\nNo thread that is shown waited for a mutex, a rwlock, a GIL or a kernel lock."
        )?;
    }
    for lock in view.locks.iter().take(LOCKS_IN_DETAIL) {
        writeln!(out, "\n{}", printable(&lock.name))?;
        for (side, shares) in [("waited in  ", &lock.waiters), ("released by", &lock.releasers)] {
            for share in shares.iter().take(STACKS_IN_DETAIL) {
                writeln!(
                    out,
                    "  {:>8}  {side}  {}",
                    micros(share.wait_us),
                    printable(&callers(share))
                )?;
            }
        }
    }
    writeln!(out, "\n{}", view.notes.join("\n"))
}

/// The place, and what led to it.
fn callers(share: &Share) -> String {
    let is_place = |frame: &&String| share.place.starts_with(frame.trim_end_matches("_[i]"));
    let frames = share.stack.iter().skip(1).rev().skip_while(|frame| !is_place(frame));
    let frames: Vec<&str> = frames.take(FRAMES_IN_DETAIL).map(String::as_str).collect();
    if frames.is_empty() { share.place.clone() } else { frames.join(" ← ") }
}

/// `time` is the first column's heading.
pub fn stall_table(time: &str, groups: &[Group], most: usize) -> Table {
    let is_one_process = groups.iter().take(most).all(|it| it.comm == groups[0].comm);
    let process = if is_one_process { "PROCESS??" } else { "PROCESS" };
    let mut table =
        Table::new(&[&[time], &FIGURE_COLUMNS[..], &[process, "WHERE", "WOKEN BY"]].concat());
    let cells = |it: &Group| {
        figure_cells(
            &it.figures,
            &[&it.kind, &it.comm, &it.place, it.woken_by.as_deref().unwrap_or("")],
        )
    };
    table.add_some(groups.iter().map(cells), most);
    table
}

pub fn stalls(view: &Stalls, out: &mut dyn Write) -> io::Result<()> {
    stall_table(">WAITED", &view.stalls, MAX_ROWS).write("Stalls", out)?;
    if view.stalls.is_empty() {
        writeln!(out, "\nNo thread that is shown stalled.")?;
    }
    if !view.longest.is_empty() {
        writeln!(out, "\nLongest stalls")?;
    }
    view.longest.iter().try_for_each(|single| chain(single, out))?;
    let mut runs = Table::new(&[">RAN", ">FROM", "THREAD", "LAST SEEN IN"]);
    let rows = view.runs.iter().map(|run| {
        vec![
            micros(run.run_us),
            moment(run.start_us),
            who(&run.thread),
            run.place.clone().unwrap_or_default(),
        ]
    });
    runs.add_some(rows, MAX_ROWS);
    runs.write("Long unbroken runs on a CPU", out)?;
    stall_table(">WAITED", &view.idle, MAX_IDLE_ROWS).write("Idle waits", out)
}

fn chain(single: &Single, out: &mut dyn Write) -> io::Result<()> {
    let woken =
        |by: &Option<String>| by.as_ref().map(|by| format!(", woken by {by}")).unwrap_or_default();
    let Single { thread, kind, place, .. } = single;
    let line = format!("{}: {kind} in {place}{}", who(thread), woken(&single.woken_by));
    writeln!(
        out,
        "  {:>8} from {}  {}",
        micros(single.wait_us),
        moment(single.start_us),
        printable(&line)
    )?;
    for link in &single.chain {
        let place = link.place.as_ref().map(|place| format!(" in {place}")).unwrap_or_default();
        let (thread, time) = (who(&link.thread), micros(link.overlap_us));
        let line =
            format!("{thread} meanwhile: {}{place} for {time}{}", link.kind, woken(&link.woken_by));
        writeln!(out, "{:12}↳ {}", "", printable(&line))?;
    }
    Ok(())
}

fn who(thread: &ThreadId) -> String {
    format!("{} ({})", thread.comm, thread.tid)
}

/// As `--from` takes it.
fn moment(us: u64) -> String {
    format!("{:.3}s", us as f64 / 1e6)
}
