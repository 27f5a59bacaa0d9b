//! The `timers` view: each timed function's calls, by caller.

use super::partial::Partial;
use super::stacks::StackView;
use super::tally::percentiles;
use super::{Profile, micros};
use hotwait_capture::schema::{Calls, Fate, Untimed};
use hotwait_capture::sum;
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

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
    /// What has been taken off.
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

impl Profile {
    pub fn timers(&self) -> Timers {
        let measured = &self.capture.measured;
        let key = |timer: &'_ hotwait_capture::schema::Timer| {
            (timer.name.clone(), String::from_utf8_lossy(&timer.file).into_owned())
        };
        let mut by_timer = vec![Vec::new(); measured.timers.len()];
        measured
            .calls
            .iter()
            .filter(|it| self.is_shown(it.thread, it.stack, it.time_ns))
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
            callers: self.by_caller(&rows),
            figures: self.figures(name, &rows),
            file,
        };
        let mut functions: Vec<Timed> = groups.into_iter().map(timed).collect();
        functions.sort_by_key(|it| Reverse((it.figures.total_us, it.figures.calls)));
        let mut seen = BTreeSet::new();
        let untimed = measured
            .untimed
            .iter()
            .filter(|it| seen.insert((&it.name, &it.file)))
            .map(not_timed)
            .collect();
        let costs = || self.capture.recording.trap_ns.iter().copied();
        let trap_ns = costs().min().into_iter().chain(costs().max()).collect();
        Timers { functions, untimed, trap_ns, partial: self.partial(StackView::Timers) }
    }

    fn by_caller(&self, rows: &[&Calls]) -> Vec<CallFigures> {
        let mut groups = BTreeMap::<String, Vec<&Calls>>::new();
        for row in rows {
            let caller = self
                .leaf_function(self.capture.callers_of(row.stack))
                .or_else(|| self.capture.reason_of(row.stack).map(|it| format!("[{it}]")));
            groups.entry(caller.unwrap_or("[no caller]".to_owned())).or_default().push(row);
        }
        let mut callers: Vec<_> =
            groups.into_iter().map(|(name, rows)| self.figures(name, &rows)).collect();
        callers.sort_by_key(|it| Reverse((it.total_us, it.calls)));
        callers
    }

    fn figures(&self, name: String, rows: &[&Calls]) -> CallFigures {
        let total = |field: fn(&Calls) -> u64| sum(rows.iter().map(|it| field(it)));
        let finished = || rows.iter().filter(|it| !it.is_unfinished);
        let mut lengths: Vec<_> =
            finished().map(|it| (it.total_ns / it.calls.max(1), it.calls as f64)).collect();
        let [p50_ns, p99_ns] = percentiles(&mut lengths);
        let has_cpu_time =
            self.capture.recording.has_waits && finished().all(|it| it.cpu_ns.is_some());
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
}

fn not_timed(it: &Untimed) -> NotTimed {
    NotTimed {
        name: it.name.clone(),
        file: (!it.file.is_empty()).then(|| String::from_utf8_lossy(&it.file).into_owned()),
        reason: match it.fate() {
            Fate::NotFound => "not-found",
            Fate::Inlined => "inlined",
            Fate::PartlyInlined => "partly-inlined",
            Fate::OptimizedAway => "optimized-away",
            Fate::Indirect => "indirect",
            Fate::InGo => "go",
            Fate::Undecodable => "undecodable",
        },
        inlined_into: it.inlined_into.clone(),
        explanation: it.why(),
    }
}
