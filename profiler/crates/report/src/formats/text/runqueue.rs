//! The `runqueue` view.

use super::table::{Table, micros};
use crate::model::runqueue::{Group, HolderRow, RunQueue};
use hotwait_capture::sum;
use hotwait_text::percent;
use std::io::{self, Write};

const MAX_ROWS: usize = 20;
const HOLDERS_IN_ROW: usize = 3;

pub fn run_queue(view: &RunQueue, out: &mut dyn Write) -> io::Result<()> {
    if view.waiters.is_empty() {
        return writeln!(out, "\nNo thread that is shown waited for a CPU.");
    }
    let mut waiters = Table::new(&[">RUNNABLE", ">THROTTLED", ">P99", ">MAX", "PROCESS", "BEHIND"]);
    let rows = view.waiters.iter().map(|it| {
        let times =
            [it.runnable_us, it.throttled_us, it.figures.p99_us, it.figures.max_us].map(micros);
        let share = |holder: &HolderRow| {
            format!(
                "{} {}",
                name(&holder.group, holder.pid),
                percent(holder.wait_us, it.runnable_us)
            )
        };
        let holders: Vec<String> = it.holders.iter().take(HOLDERS_IN_ROW).map(share).collect();
        times.into_iter().chain([name(&it.group, it.pid), holders.join(", ")]).collect()
    });
    waiters.add_some(rows, MAX_ROWS);
    waiters.write("Waited for a CPU", out)?;

    let total_us = sum(view.holders.iter().map(|it| it.wait_us));
    let mut holders = Table::new(&[">KEPT WAITING", ">", "PROCESS"]);
    holders.add_some(
        view.holders.iter().map(|it| {
            vec![micros(it.wait_us), percent(it.wait_us, total_us), name(&it.group, it.pid)]
        }),
        MAX_ROWS,
    );
    holders.write(
        "Who had the CPU during those waits (estimated from one random instant of each)",
        out,
    )
}

fn name(group: &Group, pid: Option<u32>) -> String {
    let pid = pid.filter(|pid| *pid != 0).map(|pid| format!(" ({pid})")).unwrap_or_default();
    let container =
        group.container.as_ref().map(|container| format!(" in {container}")).unwrap_or_default();
    format!("{}{pid}{container}", group.comm)
}
