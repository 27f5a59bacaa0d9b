//! The figures of `processes`, which are also its JSON.

use super::critical_path;
use crate::model::{
    Leaders, Moment, ProcessKey, Profile, StepFunction, ThreadSeries, add_to, micros, overlap,
    process_name,
};
use hotwait_capture::schema::Command;
use hotwait_capture::{ThreadId, scaled, sum};
use hotwait_text::quoted;
use rustc_hash::FxHashSet;
use serde::Serialize;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;

const SLICES: u64 = 40;

#[derive(Serialize)]
pub struct ProcessTree {
    /// Each before its children, and those by their start.
    pub processes: Vec<ProcessNode>,
    /// The time range that is shown, in equal parts.
    pub timeline: Vec<ProcessSlice>,
    pub most_alive: u64,
    /// The command's elapsed time, all of which is on its critical path; 0 without one.
    pub critical_path_us: u64,
}

#[derive(Serialize)]
pub struct ProcessNode {
    pub pid: u32,
    pub parent_pid: Option<u32>,
    pub depth: usize,
    pub comm: String,
    pub command: Option<String>,
    pub container: Option<String>,
    pub start_us: Moment,
    pub wall_us: u64,
    pub cpu_us: u64,
    /// With that of its descendants.
    pub tree_cpu_us: u64,
    /// The threads of all these processes that were on a CPU, on average, while it lived.
    pub at_once: f64,
    pub has_ended: bool,
    /// Its time on the critical path, and that as a part of the elapsed time.
    pub critical_us: u64,
    pub critical_share: f64,
}

#[derive(Serialize)]
pub struct ProcessSlice {
    pub start_us: u64,
    pub end_us: u64,
    /// Processes, and threads on a CPU, on average.
    pub alive: f64,
    pub running: f64,
}

struct Process {
    /// The one that it is named after.
    thread: ThreadId,
    parent: ProcessKey,
    life: Range<u64>,
    cpu_ns: u64,
    has_ended: bool,
}

impl ProcessTree {
    pub fn of(profile: &Profile) -> Self {
        let all: Vec<ThreadSeries> = profile.thread_series().collect();
        let leaders = Leaders::of(all.iter().map(|series| profile.thread(series.thread)));
        let selected = || all.iter().filter(|series| series.is_selected);
        let mut processes = BTreeMap::new();
        selected().for_each(|series| add_thread(profile, &mut processes, &leaders, series));

        let load = |series: &ThreadSeries, times: Range<u64>| {
            series.shown_between(times.clone()).running_ns as f64 / (times.end - times.start) as f64
        };
        let running = StepFunction::of(
            selected()
                .flat_map(|it| it.intervals().map(move |times| (times.clone(), load(it, times)))),
        );
        let alive = StepFunction::of(processes.values().map(|process| (process.life.clone(), 1.0)));
        let commands = command_lines(profile, &leaders);

        let mut critical = BTreeMap::<ProcessKey, u64>::new();
        for (key, times) in critical_path::walk(profile, &all, &leaders) {
            add_to(critical.entry(key).or_default(), times.end - times.start);
        }
        let path_ns = sum(critical.values().copied());

        let node = |(key, depth): (ProcessKey, usize)| {
            let Process { thread, parent, life, cpu_ns, has_ended } = &processes[&key];
            let critical_ns = critical.get(&key).copied().unwrap_or(0);
            ProcessNode {
                critical_us: micros(critical_ns),
                critical_share: critical_ns as f64 / path_ns.max(1) as f64,
                pid: key.0,
                parent_pid: (parent.0 != 0).then_some(parent.0),
                depth,
                comm: process_name(profile.thread(*thread)),
                command: commands.get(&key).cloned(),
                container: profile.container_of(profile.thread(*thread)),
                start_us: profile.moment(life.start),
                wall_us: micros(life.end - life.start),
                cpu_us: micros(*cpu_ns),
                tree_cpu_us: 0,
                at_once: running.mean(life),
                has_ended: *has_ended,
            }
        };
        let mut nodes: Vec<ProcessNode> = in_tree_order(&processes).into_iter().map(node).collect();
        sum_up_trees(&mut nodes);

        let bound = |nth| {
            profile.range.start + scaled(profile.range.end - profile.range.start, nth, SLICES)
        };
        let slice = |times: Range<u64>| ProcessSlice {
            start_us: micros(times.start),
            end_us: micros(times.end),
            alive: alive.mean(&times),
            running: running.mean(&times),
        };
        ProcessTree {
            processes: nodes,
            timeline: (0..SLICES).map(|nth| slice(bound(nth)..bound(nth + 1))).collect(),
            critical_path_us: micros(path_ns),
            most_alive: alive.highest().round() as u64,
        }
    }
}

fn add_thread(
    profile: &Profile,
    processes: &mut BTreeMap<ProcessKey, Process>,
    leaders: &Leaders,
    series: &ThreadSeries,
) {
    let whole = series.life();
    let shown = series
        .cgroup_spans
        .first()
        .zip(series.cgroup_spans.last())
        .map_or(0..0, |(first, last)| first.1.start..last.1.end);
    let life = overlap(overlap(shown, &whole), &profile.range);
    if life.is_empty() {
        return;
    }
    let thread = profile.thread(series.thread);
    let parent = leaders.at(series.parent_pid(), thread.serial);
    let new =
        Process { thread: series.thread, parent, life: life.clone(), cpu_ns: 0, has_ended: true };
    let process = processes.entry(leaders.of_thread(thread)).or_insert(new);
    if thread.pid == thread.tid {
        (process.thread, process.parent) = (series.thread, parent);
    }
    process.life = process.life.start.min(life.start)..process.life.end.max(life.end);
    process.has_ended &= series.has_ended() && whole.end <= profile.range.end;
    add_to(&mut process.cpu_ns, series.shown_between(profile.range.clone()).running_ns);
}

/// With each one's depth. A process whose parent is not there is a root.
fn in_tree_order(processes: &BTreeMap<ProcessKey, Process>) -> Vec<(ProcessKey, usize)> {
    let mut by_start: Vec<ProcessKey> = processes.keys().copied().collect();
    by_start.sort_by_key(|key| processes[key].life.start);
    let mut children = BTreeMap::<ProcessKey, Vec<ProcessKey>>::new();
    by_start.iter().for_each(|key| children.entry(processes[key].parent).or_default().push(*key));
    // In a damaged capture, parents may go round in a circle that has no root.
    let roots = by_start
        .iter()
        .filter(|key| !processes.contains_key(&processes[*key].parent))
        .chain(&by_start);
    let (mut ordered, mut placed) = (Vec::new(), FxHashSet::default());
    for root in roots {
        let mut next = vec![(*root, 0)];
        while let Some((key, depth)) = next.pop() {
            if placed.insert(key) {
                ordered.push((key, depth));
                next.extend(
                    children.get(&key).into_iter().flatten().rev().map(|child| (*child, depth + 1)),
                );
            }
        }
    }
    ordered
}

fn sum_up_trees(nodes: &mut [ProcessNode]) {
    // By depth: the sum of the trees that still await their parent.
    let mut sums = vec![0u64; nodes.len() + 1];
    for node in nodes.iter_mut().rev() {
        node.tree_cpu_us = node.cpu_us.saturating_add(std::mem::take(&mut sums[node.depth + 1]));
        add_to(&mut sums[node.depth], node.tree_cpu_us);
    }
}

pub fn command_lines(profile: &Profile, leaders: &Leaders) -> BTreeMap<ProcessKey, String> {
    let commands = profile.capture.commands.iter();
    commands
        .map(|it| (leaders.of_thread(profile.thread(it.thread_id())), command_line(it)))
        .collect()
}

fn command_line(command: &Command) -> String {
    let arguments =
        command.arguments.strip_suffix(&[0]).unwrap_or(&command.arguments).split(|byte| *byte == 0);
    let words = arguments
        .map(|word| quoted(OsStr::from_bytes(word)))
        .chain(command.is_cut.then(|| "…".to_owned()));
    words.collect::<Vec<_>>().join(" ")
}
