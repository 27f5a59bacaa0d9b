//! `timeline` as text.

use super::figures::{Slice, Timeline};
use crate::render::{Screen, Table, duration_us};
use crate::views::view::TableData;
use hotwait_text::counted;
use std::io::{self, Write};

/// "worst at 41s: 64 threads, longest 1.9 s"
pub fn describe_worst(slice: &Slice) -> String {
    let threads = counted(slice.stalled_threads as u64, "thread");
    let stalls = if slice.stalled_threads == 0 {
        "short waits".to_owned()
    } else {
        format!("{threads}, longest {}", duration_us(slice.longest_stall_us))
    };
    format!("worst at {}: {stalls}", slice.label())
}

impl TableData for Timeline {
    fn write_text(&self, screen: Screen, out: &mut dyn Write) -> io::Result<()> {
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
            let mut threads =
                threads.map(|us| us.map_or("-".to_owned(), |us| format!("{:.2}", it.threads(us))));
            let margin = it.threads(it.margin_us);
            threads[1].extend((margin >= 0.005).then(|| format!(" ±{margin:.2}")));
            let longest = if it.longest_stall_us == 0 {
                String::new()
            } else {
                duration_us(it.longest_stall_us)
            };
            let tops =
                [&it.top_function, &it.top_stall].map(|name| name.clone().unwrap_or_default());
            [it.from.clone()].into_iter().chain(threads).chain([longest]).chain(tops).collect()
        };
        table.add_some(self.timeline.iter().map(row), usize::MAX);
        table.write_on(
            screen,
            &format!("Average number of threads in each state, per {}", duration_us(self.step_us)),
            out,
        )?;
        match (&self.worst, &self.spike) {
            (Some(worst), Some(_)) => writeln!(out, "\nStalls were {}", describe_worst(worst)),
            (Some(_), None) => writeln!(out, "\nNo slice's stalls stand out from the others'."),
            (None, _) => Ok(()),
        }
    }
}
