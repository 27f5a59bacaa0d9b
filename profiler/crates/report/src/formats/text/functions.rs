//! The `functions` view, which is also what a stack view is as text.

use super::screen::{BOLD, Screen, cut};
use super::table::Table;
use crate::model::functions::{Call, FunctionRow, Functions};
use crate::model::stacks::StackView;
use crate::model::{NameKind, Unit};
use hotwait_text::{percent, printable};
use std::cmp::Reverse;
use std::io::{self, Write};

const MAX_ROWS: usize = 30;
const MAX_IN_FOCUS: usize = 5;
const MAX_CALLS: usize = 10;

/// "On the CPU: 2,000 samples"
pub fn title(view: StackView, (unit, total_ns): (Unit, u64)) -> String {
    format!("{}: {}", view.title(), unit.show_in_full(total_ns))
}

/// A self and a total weight, each with its share.
pub fn weight_cells(exact_ns: [u64; 2], (unit, total_ns): (Unit, u64)) -> Vec<String> {
    exact_ns.into_iter().flat_map(|ns| [unit.show(ns), percent(ns, total_ns)]).collect()
}

pub fn function_table(view: &Functions, most: usize) -> Table {
    let last = if view.view == StackView::Wakers { "WOKEN BY" } else { "FUNCTION" };
    let has_ratios = view.functions.iter().any(|it| it.total_ipc.is_some());
    let ratios: &[&str] = if has_ratios { &[">IPC", ">TOTAL IPC?"] } else { &[] };
    let mut table = Table::new(&[&[">SELF?", ">", ">TOTAL?", ">"], ratios, &[last]].concat());
    let row = |it: &FunctionRow| {
        let suffix = if it.kind == NameKind::Inlined { "_[i]" } else { "" };
        let ipc = [it.self_ipc, it.total_ipc]
            .map(|it| it.map_or("-".to_owned(), |it| format!("{it:.2}")));
        [
            &weight_cells(it.exact_ns, view.exact),
            &ipc[..ratios.len()],
            &[format!("{}{suffix}", it.name)],
        ]
        .concat()
    };
    table.add_some(view.functions.iter().map(row), most);
    table
}

pub fn functions(view: &Functions, screen: Screen, out: &mut dyn Write) -> io::Result<()> {
    function_table(view, MAX_ROWS).write_on(screen, &title(view.view, view.exact), out)?;
    let mut in_focus: Vec<&FunctionRow> =
        view.functions.iter().filter(|it| it.callers.is_some()).collect();
    in_focus.sort_by_key(|it| Reverse(it.exact_ns[1]));
    for function in in_focus.into_iter().take(MAX_IN_FOCUS) {
        let (unit, [self_ns, total_ns]) = (view.exact.0, function.exact_ns);
        let mut table = Table::new(&[">WEIGHT", ">", "", "FUNCTION"]);
        let row = |ns, side: &str, name: &str| {
            vec![unit.show(ns), percent(ns, total_ns), side.to_owned(), name.to_owned()]
        };
        let rows = |calls: &Option<Vec<Call>>, side| {
            let calls = calls.as_deref().unwrap_or_default();
            let more = calls.len().checked_sub(MAX_CALLS).filter(|more| *more > 0);
            let more = more
                .map(|more| ["", "", side, &format!("{more} more")].map(str::to_owned).to_vec());
            calls
                .iter()
                .take(MAX_CALLS)
                .map(|it| row(it.ns, side, &it.name))
                .chain(more)
                .collect::<Vec<_>>()
        };
        table.add_some(rows(&function.callers, "called by"), usize::MAX);
        table.add_some((self_ns > 0).then(|| row(self_ns, "itself", "")), 1);
        table.add_some(rows(&function.callees, "calls"), usize::MAX);
        writeln!(out, "\n{}", screen.paint(BOLD, &cut(&printable(&function.name), screen.width)))?;
        writeln!(out, "{}", table.lines(screen).join("\n"))?;
    }
    Ok(())
}
