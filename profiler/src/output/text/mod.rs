//! Plain text, for people.

mod modules;
mod processes;
mod runqueue;
mod summary;
mod table;
mod waits;

pub use modules::modules;
pub use processes::processes;
pub use runqueue::run_queue;
pub use summary::{heading, summary};
pub use waits::{locks, stalls};

use crate::profile::stacks::{StackView, Stacks};
use crate::profile::{Profile, sum};
use crate::text::{counted, duration, percent, thousands};
use std::io::{self, Write};
use table::{Table, micros};

const TOP_FUNCTIONS: usize = 30;
const TOP_IN_OVERVIEW: usize = 8;

pub fn functions(stacks: &Stacks, out: &mut dyn Write) -> io::Result<()> {
    top_functions(stacks, TOP_FUNCTIONS, out)
}

fn top_functions(stacks: &Stacks, most: usize, out: &mut dyn Write) -> io::Result<()> {
    let total_ns = stacks.total_ns();
    let (title, last_column) = match stacks.view {
        StackView::Cpu => {
            (format!("On the CPU: {}", counted(stacks.weight(total_ns), "sample")), "FUNCTION")
        }
        StackView::OffCpu => (format!("Off the CPU: {}", duration(total_ns)), "FUNCTION"),
        StackView::Wall => (format!("On and off the CPU: {}", duration(total_ns)), "FUNCTION"),
        StackView::Wakers => (format!("Blocked: {}", duration(total_ns)), "WOKEN BY"),
    };
    let amount = |ns| {
        if stacks.view == StackView::Cpu { thousands(stacks.weight(ns)) } else { duration(ns) }
    };
    let mut table = Table::new(&[">SELF", ">", ">TOTAL", ">", last_column]);
    let rows = stacks.functions().into_iter().map(|it| {
        let [own, total] = [it.self_ns, it.total_ns];
        vec![
            amount(own),
            percent(own, total_ns),
            amount(total),
            percent(total, total_ns),
            it.name.to_string(),
        ]
    });
    table.add_some(rows, most);
    table.write(&title, out)
}

/// Everything that was recorded, briefly. `report` is the command that reads this capture.
pub fn overview(
    profile: &Profile,
    shows_idle: bool,
    report: &str,
    out: &mut dyn Write,
) -> io::Result<()> {
    let summary = profile.summary();
    heading(&summary, out)?;
    let running_us = sum(summary.threads.iter().map(|thread| thread.cpu_us));
    write!(out, "\nThread time: running {}", micros(running_us))?;
    if let Some(waits) = &summary.waits {
        let off_us =
            sum(summary.threads.iter().flat_map(|it| [it.runnable_us, it.blocked_us]).flatten());
        let off_us = off_us.saturating_sub(sum(summary.threads.iter().map(|it| it.probe_us)));
        let idle_us = waits.idle_us.min(off_us);
        let hidden = if shows_idle { "" } else { " (hidden)" };
        write!(out, ", stalled {}, idle {}{hidden}", micros(off_us - idle_us), micros(idle_us))?;
    }
    writeln!(out)?;
    if summary.waits.is_some() {
        let stalls = profile.stalls();
        waits::groups("Stalls", &stalls.stalls, TOP_IN_OVERVIEW, out)?;
        if shows_idle {
            waits::groups("Idle waits", &stalls.idle, TOP_IN_OVERVIEW, out)?;
        }
    }
    let cpu = profile.stacks(StackView::Cpu, &[]);
    if cpu.total_ns() == 0 {
        writeln!(
            out,
            "\nNo clock samples: {}.",
            crate::text::printable(&profile.why_no_samples())
        )?;
    } else {
        top_functions(&cpu, TOP_IN_OVERVIEW, out)?;
    }
    let is_stalled = summary
        .waits
        .is_some_and(|waits| waits.total_us.saturating_sub(waits.idle_us) > running_us);
    writeln!(out, "\nNext: {report} {}", if is_stalled { "--view stalls" } else { "-o flame.svg" })
}
