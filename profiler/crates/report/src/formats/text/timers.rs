//! The `timers` view.

use super::partial::mark;
use super::screen::Screen;
use super::table::{Table, maybe, micros};
use crate::model::timers::{CallFigures, Timers};
use hotwait_capture::sum;
use hotwait_text::{counted, duration, printable, thousands};
use std::io::{self, Write};

const MAX_FUNCTIONS: usize = 40;
const MAX_CALLERS: usize = 5;
const MAX_UNTIMED: usize = 20;

pub fn timers(view: &Timers, screen: Screen, out: &mut dyn Write) -> io::Result<()> {
    let mark = mark(view.partial.as_ref());
    let at_least = |total: String| format!("{mark}{total}");
    let row = |it: &CallFigures, name: String| {
        let lengths = [it.p50_ns, it.p99_ns, it.max_ns].map(|ns| maybe(ns, duration));
        let cpu = maybe(it.cpu_us, |us| at_least(micros(us)));
        [at_least(thousands(it.calls)), at_least(micros(it.total_us)), cpu]
            .into_iter()
            .chain(lengths)
            .chain([name])
            .collect()
    };
    let mut table =
        Table::new(&[">CALLS", ">TOTAL", ">ON CPU?", ">P50", ">P99?", ">MAX??", "FUNCTION"]);
    let (shown, rest) = view.functions.split_at(view.functions.len().min(MAX_FUNCTIONS));
    for function in shown {
        table.add_some([row(&function.figures, function.figures.name.clone())], 1);
        table.add_some(
            function.callers.iter().map(|it| row(it, format!("  from {}", it.name))),
            MAX_CALLERS,
        );
    }
    table.add_some(rest.iter().map(|_| Vec::new()), 0);
    table.write_on(screen, "Timed calls", out)?;

    let mut notes = Vec::new();
    for CallFigures { name, unfinished_calls, recursive_calls, .. } in
        shown.iter().map(|it| &it.figures)
    {
        notes.extend((*unfinished_calls > 0).then(|| {
            format!("{name}: no return was seen for {}, whose time is left out (still running, left by an exception or longjmp, or returned from another file).", counted(*unfinished_calls, "call"))
        }));
        notes.extend((*recursive_calls > 0).then(|| {
            format!(
                "{name}: the time of {} is included in that of the outermost call.",
                counted(*recursive_calls, "recursive call")
            )
        }));
    }
    notes.extend(
        view.untimed.iter().take(MAX_UNTIMED).map(|it| format!("{}: {}.", it.name, it.explanation)),
    );
    if let ([least_ns, .., most_ns], false) = (&view.trap_ns[..], shown.is_empty()) {
        notes.push(format!(
            "Times exclude {} of probe overhead: the probes' run time, plus {} to {} for each breakpoint trap.",
            micros(sum(view.functions.iter().map(|it| it.figures.probe_us))),
            duration(*least_ns),
            duration(*most_ns)
        ));
    }
    writeln!(out)?;
    notes.iter().try_for_each(|note| screen.write_wrapped(&printable(note), out))
}
