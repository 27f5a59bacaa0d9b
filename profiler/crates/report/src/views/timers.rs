//! The `timers` view: each timed function's calls, by caller.

use super::request::Request;
use super::view::{TableData, TableView};
use crate::model::{Partial, Profile, StackView, micros, percentiles};
use crate::render::{Screen, Table, duration_us, or_dash};
use hotwait_capture::schema::{Calls, Timer, Untimed, UntimedReason};
use hotwait_capture::{StackId, sum};
use hotwait_text::{counted, decode, duration, printable, thousands};
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

const MAX_FUNCTIONS: usize = 40;
const MAX_CALLERS: usize = 5;
const MAX_UNTIMED: usize = 20;

pub const VIEW: TableView = TableView {
    stacks: Some(StackView::Timers),
    html_table: Some("timers"),
    ..TableView::new(
        "timers",
        "Each timed function's calls, by caller; or their stacks, by microseconds",
        build,
    )
};

fn build(request: &Request) -> Box<dyn TableData> {
    let table = Timers::of(request.profile);
    request.explain_if_empty(
        table.functions.is_empty() && table.untimed.is_empty(),
        StackView::Timers,
    );
    Box::new(table)
}

#[derive(Serialize)]
pub struct Timers {
    pub functions: Vec<Timed>,
    pub untimed: Vec<NotTimed>,
    /// What one uprobe costs outside its program: the least and the most.
    pub trap_ns: Vec<u64>,
    pub partial: Option<Partial>,
}

#[derive(Serialize)]
pub struct Timed {
    #[serde(flatten)]
    pub figures: CallFigures,
    pub file: String,
    pub callers: Vec<CallFigures>,
}

#[derive(Serialize)]
pub struct CallFigures {
    pub name: String,
    pub calls: u64,
    /// Among `calls`: those that have no time.
    pub unfinished_calls: u64,
    /// Not among them.
    pub recursive_calls: u64,
    pub total_us: u64,
    pub cpu_us: Option<u64>,
    pub p50_ns: Option<u64>,
    pub p99_ns: Option<u64>,
    pub max_ns: Option<u64>,
    /// The probes' overhead, which the times exclude.
    pub probe_us: u64,
}

#[derive(Serialize)]
pub struct NotTimed {
    pub name: String,
    pub file: Option<String>,
    pub reason: &'static str,
    pub inlined_into: Vec<String>,
    pub explanation: String,
}

impl Timers {
    pub fn of(profile: &Profile) -> Self {
        let measured = &profile.capture.measured;
        let key = |timer: &Timer| (timer.name.clone(), decode(&timer.file).into_owned());
        let mut by_timer = vec![Vec::new(); measured.timers.len()];
        measured
            .calls
            .iter()
            .filter(|it| profile.is_shown(it.thread_id(), it.stack_id(), it.time_ns))
            .for_each(|it| by_timer[it.timer as usize].push(it));
        let mut groups = BTreeMap::<_, Vec<&Calls>>::new();
        measured
            .timers
            .iter()
            .zip(by_timer)
            .for_each(|(timer, rows)| groups.entry(key(timer)).or_default().extend(rows));
        // A library may have an unused function of the same name.
        let called: BTreeSet<String> = groups
            .iter()
            .filter(|(_, rows)| !rows.is_empty())
            .map(|((name, _), _)| name.clone())
            .collect();
        groups.retain(|(name, _), rows| !rows.is_empty() || !called.contains(name));
        let timed = |((name, file), rows): ((String, String), Vec<&Calls>)| Timed {
            callers: by_caller(profile, &rows),
            figures: figures(profile, name, &rows),
            file,
        };
        let mut functions: Vec<Timed> = groups.into_iter().map(timed).collect();
        functions.sort_by_key(|it| Reverse((it.figures.total_us, it.figures.calls)));
        let untimed = untimed(profile);
        let costs = || profile.capture.recording.trap_ns.iter().copied();
        let trap_ns = costs().min().into_iter().chain(costs().max()).collect();
        Timers { functions, untimed, trap_ns, partial: profile.partial(StackView::Timers) }
    }
}

/// `stack` is that of a call.
pub fn caller_name(profile: &Profile, stack: StackId) -> String {
    let caller = profile
        .leaf_function(profile.callers_of(stack))
        .or_else(|| profile.capture.why_incomplete(stack).map(|it| format!("[{it}]")));
    caller.unwrap_or("[no caller]".to_owned())
}

fn by_caller(profile: &Profile, rows: &[&Calls]) -> Vec<CallFigures> {
    let mut groups = BTreeMap::<String, Vec<&Calls>>::new();
    for row in rows {
        groups.entry(caller_name(profile, row.stack_id())).or_default().push(row);
    }
    let mut callers: Vec<_> =
        groups.into_iter().map(|(name, rows)| figures(profile, name, &rows)).collect();
    callers.sort_by_key(|it| Reverse((it.total_us, it.calls)));
    callers
}

fn figures(profile: &Profile, name: String, rows: &[&Calls]) -> CallFigures {
    let total = |field: fn(&Calls) -> u64| sum(rows.iter().map(|it| field(it)));
    let finished = || rows.iter().filter(|it| !it.is_unfinished);
    let mut lengths: Vec<_> =
        finished().map(|it| (it.total_ns / it.calls.max(1), it.calls as f64)).collect();
    let [p50_ns, p99_ns] = percentiles(&mut lengths);
    let has_cpu_time =
        profile.capture.recording.has_waits && finished().all(|it| it.cpu_ns.is_some());
    CallFigures {
        name,
        calls: total(|it| it.calls),
        unfinished_calls: total(|it| if it.is_unfinished { it.calls } else { 0 }),
        recursive_calls: total(|it| it.recursive_calls),
        total_us: micros(total(|it| it.total_ns)),
        cpu_us: has_cpu_time.then(|| micros(total(|it| it.cpu_ns.unwrap_or(0)))),
        p50_ns,
        p99_ns,
        max_ns: finished().map(|it| it.longest_ns).max(),
        probe_us: micros(total(|it| it.cost_ns)),
    }
}

pub fn untimed(profile: &Profile) -> Vec<NotTimed> {
    let (all, mut seen) = (profile.capture.measured.untimed.iter(), BTreeSet::new());
    all.filter(|it| seen.insert((&it.name, &it.file))).map(not_timed).collect()
}

fn not_timed(it: &Untimed) -> NotTimed {
    NotTimed {
        name: it.name.clone(),
        file: (!it.file.is_empty()).then(|| decode(&it.file).into_owned()),
        reason: match it.fate() {
            UntimedReason::NotFound => "not-found",
            UntimedReason::Inlined => "inlined",
            UntimedReason::PartlyInlined => "partly-inlined",
            UntimedReason::OptimizedAway => "optimized-away",
            UntimedReason::Indirect => "indirect",
            UntimedReason::InGo => "go",
            UntimedReason::Undecodable => "undecodable",
        },
        inlined_into: it.inlined_into.clone(),
        explanation: it.why(),
    }
}

impl TableData for Timers {
    fn write_text(&self, screen: Screen, out: &mut dyn Write) -> io::Result<()> {
        let mark = Partial::mark(self.partial.as_ref());
        let at_least = |total: String| format!("{mark}{total}");
        let row = |it: &CallFigures, name: String| {
            let lengths = [it.p50_ns, it.p99_ns, it.max_ns].map(|ns| or_dash(ns, duration));
            let cpu = or_dash(it.cpu_us, |us| at_least(duration_us(us)));
            [at_least(thousands(it.calls)), at_least(duration_us(it.total_us)), cpu]
                .into_iter()
                .chain(lengths)
                .chain([name])
                .collect()
        };
        let mut table =
            Table::new(&[">CALLS", ">TOTAL", ">ON CPU?", ">P50", ">P99?", ">MAX??", "FUNCTION"]);
        let (shown, rest) = self.functions.split_at(self.functions.len().min(MAX_FUNCTIONS));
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
            self.untimed
                .iter()
                .take(MAX_UNTIMED)
                .map(|it| format!("{}: {}.", it.name, it.explanation)),
        );
        if let ([least_ns, .., most_ns], false) = (&self.trap_ns[..], shown.is_empty()) {
            notes.push(format!(
            "Times exclude {} of probe overhead: the probes' run time, plus {} to {} for each breakpoint trap.",
            duration_us(sum(self.functions.iter().map(|it| it.figures.probe_us))),
            duration(*least_ns),
            duration(*most_ns)
        ));
        }
        writeln!(out)?;
        notes.iter().try_for_each(|note| screen.write_wrapped(&printable(note), out))
    }

    fn partial(&self) -> Option<&Partial> {
        self.partial.as_ref()
    }
}
