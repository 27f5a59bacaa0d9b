//! The `runqueue` view: who waited for a CPU, and who had it meanwhile.

use super::tally::{Figures, grouped};
use super::waits::{OUTSIDE, Waited};
use super::{Profile, add_to, micros, process_name};
use hotwait_capture::schema::{Holder, HolderKind};
use hotwait_capture::sum;
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::cmp::Reverse;

const IDLE: &str = "[idle]";
const UNKNOWN: &str = "[unknown holder]";

#[derive(Serialize)]
pub struct RunQueue {
    pub waiters: Vec<Waiter>,
    /// Over all waiters.
    pub holders: Vec<HolderRow>,
}

/// The processes of one name in one container.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Group {
    pub comm: String,
    pub container: Option<String>,
}

#[derive(Serialize)]
pub struct Waiter {
    #[serde(flatten)]
    pub group: Group,
    /// Where there is just one.
    pub pid: Option<u32>,
    #[serde(flatten)]
    pub figures: Figures,
    pub runnable_us: u64,
    pub throttled_us: u64,
    /// Their times sum to `runnable_us`.
    pub holders: Vec<HolderRow>,
}

#[derive(Serialize)]
pub struct HolderRow {
    #[serde(flatten)]
    pub group: Group,
    pub pid: Option<u32>,
    pub wait_us: u64,
}

impl Profile {
    pub fn run_queue(&self) -> RunQueue {
        let waits: Vec<Waited> = self.waits().filter(|it| it.wait.is_runnable).collect();
        let holders = self.holders(&waits);
        let mut groups = FxHashMap::<Group, Vec<Waited>>::default();
        for (thread, waits) in grouped(waits, |it| it.wait.thread) {
            groups.entry(self.group_of(thread)).or_default().extend(waits);
        }
        let waiter = |(group, waits): (Group, Vec<Waited>)| {
            let figures = Figures::of(&waits);
            let throttled_us =
                micros(sum(waits.iter().filter(|it| it.wait.is_throttled).map(|it| it.weight_ns)));
            let mut pids = waits.iter().map(|it| self.thread(it.wait.thread).pid);
            let pid = pids.next().filter(|first| pids.all(|pid| pid == *first));
            Waiter {
                group,
                pid,
                runnable_us: figures.wait_us - throttled_us,
                throttled_us,
                figures,
                holders: self.holders(&waits),
            }
        };
        let mut waiters: Vec<Waiter> = groups.into_iter().map(waiter).collect();
        waiters.sort_by_cached_key(|it| (Reverse(it.figures.wait_us), it.group.clone()));
        RunQueue { waiters, holders }
    }

    fn group_of(&self, thread: u32) -> Group {
        let thread = self.thread(thread);
        Group { comm: process_name(thread), container: self.container_of(thread) }
    }

    fn holders(&self, waits: &[Waited]) -> Vec<HolderRow> {
        let mut by_holder = FxHashMap::<Option<Holder>, u64>::default();
        for waited in waits.iter().filter(|it| !it.wait.is_throttled) {
            add_to(by_holder.entry(waited.wait.holder).or_default(), waited.weight_ns);
        }
        let mut by_group = FxHashMap::<Group, (Option<u32>, u64)>::default();
        for (holder, ns) in by_holder {
            let label = |text: &str| (Group { comm: text.to_owned(), container: None }, None);
            let (group, pid) = match holder {
                Some(Holder { thread: Some(thread), .. }) => {
                    (self.group_of(thread), Some(self.thread(thread).pid))
                }
                Some(holder) if holder.kind() == HolderKind::Idle => label(IDLE),
                Some(holder) if holder.kind() == HolderKind::Outside => label(OUTSIDE),
                _ => label(UNKNOWN),
            };
            let (only_pid, total_ns) = by_group.entry(group).or_insert((pid, 0));
            *only_pid = pid.filter(|_| *only_pid == pid);
            add_to(total_ns, ns);
        }
        let row = |(group, (pid, ns))| HolderRow { group, pid, wait_us: micros(ns) };
        let mut rows: Vec<HolderRow> = by_group.into_iter().map(row).collect();
        rows.sort_by_cached_key(|it| (Reverse(it.wait_us), it.group.clone()));
        rows
    }
}
