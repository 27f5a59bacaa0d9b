//! The `runqueue` view: who waited for a CPU, and who had it meanwhile.

use super::request::Request;
use super::view::{TableData, TableView};
use super::wait_stats::{WaitStats, grouped};
use crate::model::{ClassifiedWait, OUTSIDE, Profile, add_to, micros, process_name};
use crate::render::{Screen, Table, duration_us, with_margin};
use hotwait_capture::schema::{Holder, HolderKind};
use hotwait_capture::{ThreadId, sum};
use hotwait_text::percent;
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::cmp::Reverse;
use std::io::{self, Write};

pub(super) const IDLE: &str = "[idle]";
const UNKNOWN: &str = "[unknown holder]";
const MAX_ROWS: usize = 20;
const HOLDERS_IN_ROW: usize = 3;

pub const VIEW: TableView =
    TableView::new("runqueue", "Who waited for a CPU, and who had it meanwhile", build);

fn build(request: &Request) -> Box<dyn TableData> {
    request.warn_if_no_waits();
    request.explain_if_no_threads();
    Box::new(RunQueue::of(request.profile))
}

#[derive(Serialize)]
pub struct RunQueue {
    pub waiters: Vec<Waiter>,
    /// Over all waiters.
    pub holders: Vec<HolderRow>,
}

/// The processes of one name in one container.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct ProcessGroup {
    pub comm: String,
    pub container: Option<String>,
}

#[derive(Serialize)]
pub struct Waiter {
    #[serde(flatten)]
    pub group: ProcessGroup,
    /// Where there is just one.
    pub pid: Option<u32>,
    #[serde(flatten)]
    pub figures: WaitStats,
    pub runnable_us: u64,
    pub throttled_us: u64,
    /// Their times sum to `runnable_us`.
    pub holders: Vec<HolderRow>,
}

#[derive(Serialize)]
pub struct HolderRow {
    #[serde(flatten)]
    pub group: ProcessGroup,
    pub pid: Option<u32>,
    pub wait_us: u64,
}

impl RunQueue {
    pub fn of(profile: &Profile) -> Self {
        let waits: Vec<ClassifiedWait> = profile.waits().filter(|it| it.wait.is_runnable).collect();
        let all_holders = holders(profile, &waits);
        let mut groups = FxHashMap::<ProcessGroup, Vec<ClassifiedWait>>::default();
        for (thread, waits) in grouped(waits, |it| it.wait.thread_id()) {
            groups.entry(group_of(profile, thread)).or_default().extend(waits);
        }
        let waiter = |(group, waits): (ProcessGroup, Vec<ClassifiedWait>)| {
            let figures = WaitStats::with_error(profile, &waits, &profile.error_of_stalled(&waits));
            let throttled_us =
                micros(sum(waits.iter().filter(|it| it.wait.is_throttled).map(|it| it.weight_ns)));
            let mut pids = waits.iter().map(|it| profile.thread(it.wait.thread_id()).pid);
            let pid = pids.next().filter(|first| pids.all(|pid| pid == *first));
            Waiter {
                group,
                pid,
                runnable_us: figures.wait_us - throttled_us,
                throttled_us,
                figures,
                holders: holders(profile, &waits),
            }
        };
        let mut waiters: Vec<Waiter> = groups.into_iter().map(waiter).collect();
        waiters.sort_by_cached_key(|it| (Reverse(it.figures.wait_us), it.group.clone()));
        RunQueue { waiters, holders: all_holders }
    }
}

fn group_of(profile: &Profile, thread: ThreadId) -> ProcessGroup {
    let thread = profile.thread(thread);
    ProcessGroup { comm: process_name(thread), container: profile.container_of(thread) }
}

/// With its pid, if it is a process.
pub fn holder_group(profile: &Profile, holder: Option<Holder>) -> (ProcessGroup, Option<u32>) {
    let label = |text: &str| (ProcessGroup { comm: text.to_owned(), container: None }, None);
    match holder.map(|it| (it.thread_id(), it.kind())) {
        Some((Some(thread), _)) => (group_of(profile, thread), Some(profile.thread(thread).pid)),
        Some((_, HolderKind::Idle)) => label(IDLE),
        Some((_, HolderKind::Outside)) => label(OUTSIDE),
        _ => label(UNKNOWN),
    }
}

pub(super) fn holders(profile: &Profile, waits: &[ClassifiedWait]) -> Vec<HolderRow> {
    let mut by_holder = FxHashMap::<Option<Holder>, u64>::default();
    for classified in waits.iter().filter(|it| !it.wait.is_throttled) {
        add_to(by_holder.entry(classified.wait.holder).or_default(), classified.weight_ns);
    }
    let mut by_group = FxHashMap::<ProcessGroup, (Option<u32>, u64)>::default();
    for (holder, ns) in by_holder {
        let (group, pid) = holder_group(profile, holder);
        let (only_pid, total_ns) = by_group.entry(group).or_insert((pid, 0));
        *only_pid = pid.filter(|_| *only_pid == pid);
        add_to(total_ns, ns);
    }
    let row = |(group, (pid, ns))| HolderRow { group, pid, wait_us: micros(ns) };
    let mut rows: Vec<HolderRow> = by_group.into_iter().map(row).collect();
    rows.sort_by_cached_key(|it| (Reverse(it.wait_us), it.group.clone()));
    rows
}

impl TableData for RunQueue {
    fn write_text(&self, _: Screen, out: &mut dyn Write) -> io::Result<()> {
        if self.waiters.is_empty() {
            return writeln!(out, "\nNo thread that is shown waited for a CPU.");
        }
        let mut waiters =
            Table::new(&[">RUNNABLE", ">THROTTLED", ">P99", ">MAX", "PROCESS", "BEHIND"]);
        let rows = self.waiters.iter().map(|it| {
            let WaitStats { margin_us, p99_us, max_us, .. } = it.figures;
            // The margin is that of the sum of the two, and stands by the greater.
            let is_throttled = it.throttled_us > it.runnable_us;
            let times = [
                with_margin(it.runnable_us, if is_throttled { 0 } else { margin_us }),
                with_margin(it.throttled_us, if is_throttled { margin_us } else { 0 }),
                duration_us(p99_us),
                duration_us(max_us),
            ];
            let share = |holder: &HolderRow| {
                format!(
                    "{} {}",
                    name(&holder.group, holder.pid),
                    percent(holder.wait_us, it.runnable_us)
                )
            };
            let holders: Vec<String> = it.holders.iter().take(HOLDERS_IN_ROW).map(share).collect();
            times.into_iter().chain([name(&it.group, it.pid), holders.join(", ")]).collect()
        });
        waiters.add_some(rows, MAX_ROWS);
        waiters.write("Waited for a CPU", out)?;

        let total_us = sum(self.holders.iter().map(|it| it.wait_us));
        let mut holders = Table::new(&[">KEPT WAITING", ">", "PROCESS"]);
        holders.add_some(
            self.holders.iter().map(|it| {
                vec![
                    duration_us(it.wait_us),
                    percent(it.wait_us, total_us),
                    name(&it.group, it.pid),
                ]
            }),
            MAX_ROWS,
        );
        holders.write(
            "Who had the CPU during those waits (estimated from one random instant of each)",
            out,
        )
    }
}

fn name(group: &ProcessGroup, pid: Option<u32>) -> String {
    let pid = pid.filter(|pid| *pid != 0).map(|pid| format!(" ({pid})")).unwrap_or_default();
    let container =
        group.container.as_ref().map(|container| format!(" in {container}")).unwrap_or_default();
    format!("{}{pid}{container}", group.comm)
}
