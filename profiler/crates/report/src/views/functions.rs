//! The `functions` view: each function's own weight, and that with its callees.

use super::request::Request;
use super::view::{TableData, TableView, ViewFlag};
use crate::model::{
    CallGraph, FunctionWeight, Name, NameKind, ONE, OncePerPath, Partial, Profile, StackView,
    Stacks, Unit, Weight, name_matches, view_of,
};
use crate::render::{BOLD, Screen, Table, cut};
use hotwait_capture::schema::Counter;
use hotwait_text::{percent, printable};
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::cmp::Reverse;
use std::io::{self, Write};

/// With fewer samples of either counter, their ratio says little.
const SAMPLES_FOR_A_RATIO: u64 = 10;
const MAX_ROWS: usize = 30;
const MAX_IN_FOCUS: usize = 5;
const MAX_CALLS: usize = 10;

pub const VIEW: TableView = TableView {
    flags: &[ViewFlag::Of],
    html_table: Some("functions"),
    takes_folded_text: true,
    ..TableView::new(
        "functions",
        "Each function's self and total weight; its callers and callees under --focus",
        build,
    )
};

fn build(request: &Request) -> Box<dyn TableData> {
    Box::new(Functions::requested(request, request.stack_view()))
}

#[derive(Serialize)]
pub struct Functions {
    pub view: StackView,
    pub unit: &'static str,
    pub total: Weight,
    pub total_us: Option<u64>,
    pub functions: Vec<FunctionRow>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partial: Option<Partial>,
    #[serde(skip)]
    pub exact: (Unit, u64),
}

#[derive(Serialize)]
pub struct FunctionRow {
    pub name: String,
    pub kind: NameKind,
    #[serde(rename = "self")]
    pub own: Weight,
    pub total: Weight,
    pub self_us: Option<u64>,
    pub total_us: Option<u64>,
    /// Only with both counters, and enough samples of each.
    pub self_ipc: Option<f64>,
    pub total_ipc: Option<f64>,
    /// Only for those that `--focus` matches.
    pub callers: Option<Vec<Call>>,
    pub callees: Option<Vec<Call>>,
    #[serde(skip)]
    pub exact_ns: [u64; 2],
}

#[derive(Serialize)]
pub struct Call {
    pub name: String,
    pub weight: Weight,
    #[serde(skip)]
    pub ns: u64,
}

impl Functions {
    /// It is also what a stack view is as text.
    pub fn requested(request: &Request, view: StackView) -> Self {
        let table = Self::of(request.profile, &request.profile.stacks(view, request.by));
        request.warn_if_no_causes(view);
        request.explain_if_empty(table.functions.is_empty(), view);
        table
    }

    pub fn of(profile: &Profile, stacks: &Stacks) -> Self {
        let (unit, names) = (stacks.unit, stacks.names());
        let mut is_focus = vec![false; names.len()];
        let functions =
            if profile.has_focus() { stacks.function_of_each_name() } else { Vec::new() };
        for (name, function) in names.iter().zip(functions) {
            is_focus[function] |= profile.filter.focus.iter().any(|it| name_matches(it, name));
        }
        let calls = if is_focus.contains(&true) {
            stacks.call_graph(&is_focus)
        } else {
            CallGraph::default()
        };
        let listed = |found: &FxHashMap<usize, OncePerPath>| {
            let call = |(other, sum): (&usize, &OncePerPath)| Call {
                name: names[*other].of_function(),
                weight: unit.weight(sum.ns),
                ns: sum.ns,
            };
            let mut calls: Vec<Call> = found.iter().map(call).collect();
            calls.sort_by_cached_key(|it| (Reverse(it.ns), it.name.clone()));
            calls
        };
        let calls: FxHashMap<&Name, _> =
            calls.iter().map(|(at, sides)| (&names[*at], sides)).collect();
        let is_on_cpu = matches!(stacks.view, StackView::Cpu | StackView::Counter(_));
        let ratios = if is_on_cpu { instructions_per_cycle(profile) } else { FxHashMap::default() };
        let ratio = |name: &Name, which: usize| {
            ratios.get(&(!ratios.is_empty()).then(|| name.of_function())?)?[which]
        };
        let row = |FunctionWeight { name, self_ns, total_ns }| FunctionRow {
            name: name.of_function(),
            kind: name.kind,
            own: unit.weight(self_ns),
            total: unit.weight(total_ns),
            self_us: unit.micros(self_ns),
            total_us: unit.micros(total_ns),
            self_ipc: ratio(name, 0),
            total_ipc: ratio(name, 1),
            callers: calls.get(name).map(|[callers, _]| listed(callers)),
            callees: calls.get(name).map(|[_, callees]| listed(callees)),
            exact_ns: [self_ns, total_ns],
        };
        let total_ns = stacks.total_ns();
        Functions {
            view: stacks.view,
            unit: unit.name(),
            total: unit.weight(total_ns),
            total_us: unit.micros(total_ns),
            functions: stacks.functions().into_iter().map(row).collect(),
            partial: profile.partial(stacks.view),
            exact: (unit, total_ns),
        }
    }
}

/// By function: in itself, and with its callees. Empty unless both counters were recorded.
fn instructions_per_cycle(profile: &Profile) -> FxHashMap<String, [Option<f64>; 2]> {
    let counter = |event| profile.capture.recording.counters.iter().find(|it| it.event == event);
    let counts = |counter: &Counter| -> Option<FxHashMap<String, [Option<u64>; 2]>> {
        let enough =
            |ns: u64| Some(ns).filter(|ns| ns / ONE / SAMPLES_FOR_A_RATIO >= counter.period);
        let stacks = profile.stacks(view_of(counter)?, &[]);
        Some(
            stacks
                .functions()
                .into_iter()
                .map(|it| (it.name.of_function(), [it.self_ns, it.total_ns].map(enough)))
                .collect(),
        )
    };
    let both = counter("instructions")
        .zip(counter("cycles"))
        .and_then(|(first, second)| counts(first).zip(counts(second)));
    let (instructions, cycles) = both.unwrap_or_default();
    let ratios = |(name, instructions): (String, [Option<u64>; 2])| {
        let cycles = cycles.get(&name)?;
        Some((
            name,
            [0, 1].map(|at| {
                Some((100.0 * instructions[at]? as f64 / cycles[at]?.max(1) as f64).round() / 100.0)
            }),
        ))
    };
    instructions.into_iter().filter_map(ratios).collect()
}

/// "On the CPU: 2,000 samples"
pub fn weight_title(view: StackView, (unit, total_ns): (Unit, u64)) -> String {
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

impl TableData for Functions {
    fn write_text(&self, screen: Screen, out: &mut dyn Write) -> io::Result<()> {
        function_table(self, MAX_ROWS).write_on(
            screen,
            &weight_title(self.view, self.exact),
            out,
        )?;
        let mut in_focus: Vec<&FunctionRow> =
            self.functions.iter().filter(|it| it.callers.is_some()).collect();
        in_focus.sort_by_key(|it| Reverse(it.exact_ns[1]));
        for function in in_focus.into_iter().take(MAX_IN_FOCUS) {
            let (unit, [self_ns, total_ns]) = (self.exact.0, function.exact_ns);
            let mut table = Table::new(&[">WEIGHT", ">", "", "FUNCTION"]);
            let row = |ns, side: &str, name: &str| {
                vec![unit.show(ns), percent(ns, total_ns), side.to_owned(), name.to_owned()]
            };
            let rows = |calls: &Option<Vec<Call>>, side| {
                let calls = calls.as_deref().unwrap_or_default();
                let more = calls.len().checked_sub(MAX_CALLS).filter(|more| *more > 0);
                let more = more.map(|more| {
                    ["", "", side, &format!("{more} more")].map(str::to_owned).to_vec()
                });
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
            writeln!(
                out,
                "\n{}",
                screen.paint(BOLD, &cut(&printable(&function.name), screen.width))
            )?;
            writeln!(out, "{}", table.lines(screen).join("\n"))?;
        }
        Ok(())
    }

    fn partial(&self) -> Option<&Partial> {
        self.partial.as_ref()
    }
}
