//! The `timeline` view.

use super::screen::Screen;
use super::table::{Table, micros};
use crate::model::timeline::{Slice, Timeline};
use hotwait_text::counted;
use std::io::{self, Write};

const HEIGHTS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// The highest level fills its cell, unless it is under 1.
pub fn sparkline(levels: impl Iterator<Item = f64> + Clone) -> String {
    let top = levels.clone().fold(1.0, f64::max);
    levels.map(|level| HEIGHTS[((level / top * 8.0).ceil() as usize).min(8)]).collect()
}

/// "worst at 41s: 64 threads, longest 1.9 s"
pub fn worst(slice: &Slice) -> String {
    let threads = counted(slice.stalled_threads as u64, "thread");
    let stalls = if slice.stalled_threads == 0 {
        "short waits".to_owned()
    } else {
        format!("{threads}, longest {}", micros(slice.longest_stall_us))
    };
    format!("worst at {}: {stalls}", slice.label())
}

pub fn timeline(view: &Timeline, screen: Screen, out: &mut dyn Write) -> io::Result<()> {
    let mut table = Table::new(&[
        ">FROM",
        ">RUNNING",
        ">STALLED",
        ">RUNNABLE?",
        ">IDLE?",
        ">LONGEST?",
        "TOP FUNCTION",
        "TOP STALL",
    ]);
    let row = |it: &Slice| {
        let threads = [Some(it.running_us), it.stalled_us, it.runnable_us, it.idle_us];
        let threads =
            threads.map(|us| us.map_or("-".to_owned(), |us| format!("{:.2}", it.threads(us))));
        let longest =
            if it.longest_stall_us == 0 { String::new() } else { micros(it.longest_stall_us) };
        let tops = [&it.top_function, &it.top_stall].map(|name| name.clone().unwrap_or_default());
        [it.from.clone()].into_iter().chain(threads).chain([longest]).chain(tops).collect()
    };
    table.add_some(view.timeline.iter().map(row), usize::MAX);
    table.write_on(
        screen,
        &format!("Average number of threads in each state, per {}", micros(view.step_us)),
        out,
    )?;
    view.worst.iter().try_for_each(|slice| writeln!(out, "\nStalls were {}", worst(slice)))
}
