//! The report's threads, their lives, and their exact times.

use super::symbols::Symbols;
use super::table::{Id, Interner, Table, row};
use crate::model::{
    Leaders, ProcessKey, Profile, ThreadSeries, overlap, process_name, thread_name,
};
use crate::views::processes::command_lines;
use hotwait_capture::ThreadId;
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::collections::BTreeMap;
use std::ops::Range;

/// With more, a thread's times are given for longer intervals.
const MAX_USAGE: usize = 250_000;

row!(
    /// A thread under one name, in one cgroup.
    ThreadRow {
        pid: u32,
        tid: u32,
        name: Id,
        comm: Id,
        /// The same under other names and cgroups.
        identity: Id,
        /// Tells the users of one pid apart.
        process: Id,
        command: Option<Id>,
        container: Option<Id>,
        enclosing: Vec<Id>,
        /// Its waits may be those of many threads.
        is_summed: bool,
    }
);
row!(
    /// The part of a thread's life that it spent in one cgroup.
    Life { thread: Id, start: u64, end: u64, has_ended: bool, }
);
row!(
    /// Spread evenly from the end of the life's row before. `--exclude` makes some negative.
    UsageRow { life: Id, span: u64, running: i64, off: i64, }
);

#[derive(Default, Serialize)]
pub struct ThreadTables {
    threads: Table<ThreadRow>,
    lives: Table<Life>,
    usage: Table<UsageRow>,
}

pub struct Threads {
    pub tables: ThreadTables,
    /// One in this many of a thread's totals is kept.
    stride: usize,
    leaders: Leaders,
    commands: BTreeMap<ProcessKey, String>,
    ids: FxHashMap<ThreadId, Id>,
    identities: Interner<(u32, u64)>,
    processes: Interner<ProcessKey>,
}

impl Threads {
    /// With the lives of those that pass the filters.
    pub fn of(symbols: &mut Symbols) -> Self {
        let profile = symbols.profile;
        let all = Vec::from_iter(profile.thread_series());
        let leaders = Leaders::of(all.iter().map(|it| profile.thread(it.thread)));
        let (commands, (tables, ids, identities, processes)) =
            (command_lines(profile, &leaders), Default::default());
        let selected = || all.iter().filter(|it| it.is_selected);
        let breakpoints = selected().flat_map(ThreadSeries::breakpoints);
        let stride = breakpoints.filter(|it| profile.range.contains(it)).count() / MAX_USAGE + 1;
        let mut threads = Self { tables, stride, leaders, commands, ids, identities, processes };
        for series in selected() {
            for (thread, span) in &series.cgroup_spans {
                let whole = overlap(span.clone(), &series.life());
                let Range { start, end } = overlap(whole.clone(), &profile.range);
                if start < end {
                    let thread = threads.id(symbols, *thread);
                    let has_ended = series.has_ended() && series.life().end <= profile.range.end;
                    let life = threads.tables.lives.push(Life { thread, start, end, has_ended });
                    threads.add_usage(profile, series, life, start..end);
                }
            }
        }
        threads
    }

    pub fn warning(&self) -> Option<String> {
        (self.stride > 1).then(|| {
            format!("To keep this file small, it has one in {} of each thread's totals, so their CPU time in a range is an estimate.", self.stride)
        })
    }

    pub fn id(&mut self, symbols: &mut Symbols, id: ThreadId) -> Id {
        *self.ids.entry(id).or_insert_with(|| {
            let profile = symbols.profile;
            let (thread, is_folded) = (profile.thread(id), profile.folded_file(id).is_some());
            let process = self.leaders.of_thread(thread);
            let enclosing =
                profile.capture.cgroup_of(thread).into_iter().flat_map(|it| &it.enclosing);
            self.tables.threads.push(ThreadRow {
                pid: thread.pid,
                tid: thread.tid,
                name: symbols.text(thread_name(thread)),
                comm: symbols.text(process_name(thread)),
                identity: self.identities.id(profile.identity_of(id)),
                process: self.processes.id(process),
                command: self
                    .commands
                    .get(&process)
                    .filter(|_| profile.is_selected(id))
                    .map(|it| symbols.text(it)),
                container: profile.container_of(thread).map(|it| symbols.text(it)),
                enclosing: enclosing.map(|it| symbols.text(it.label())).collect(),
                is_summed: !is_folded && profile.capture.span_of(id).recording.is_summed,
            })
        })
    }

    fn add_usage(&mut self, profile: &Profile, series: &ThreadSeries, life: Id, times: Range<u64>) {
        let mut ends = Vec::from_iter(series.breakpoints().filter(|it| times.contains(it)));
        ends.sort_unstable();
        ends.dedup();
        let so_far = |end_ns: u64| {
            let used = series.shown_between(profile.range.start..end_ns);
            let off_ns = used.runnable_ns.saturating_add(used.blocked_ns);
            let running_ns = series.running_balance_ns(profile.range.start..end_ns) as u64;
            [end_ns, running_ns, off_ns.saturating_sub(used.probe_ns)]
        };
        let mut before = so_far(times.start);
        for now in ends.into_iter().step_by(self.stride).chain([times.end]).map(so_far) {
            let [span, running, off] = [0, 1, 2].map(|at| now[at].wrapping_sub(before[at]));
            if span > 0 {
                self.tables.usage.push(UsageRow {
                    life,
                    span,
                    running: running as i64,
                    off: off as i64,
                });
                before = now;
            }
        }
    }
}
