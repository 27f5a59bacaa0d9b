//! The longest waits, each once.

use super::chain::{self, ChainLink};
use super::figures::{ended_by, woken_by};
use crate::model::{ClassifiedWait, Moment, Profile, micros, overlap};
use crate::views::thread_info::ThreadInfo;
use serde::Serialize;
use std::cmp::Reverse;
use std::ops::Range;

/// The agent rounds the length in a sum by less than one part in this many.
const ROUNDING: u64 = 1 << 12;

#[derive(Serialize)]
pub struct LongWait {
    #[serde(flatten)]
    pub thread: ThreadInfo,
    pub kind: String,
    pub place: String,
    pub peer: Option<String>,
    pub start_us: Moment,
    /// How far that may be off, where the wait is known only from a sum.
    pub start_margin_us: u64,
    pub wait_us: u64,
    /// It began before the first of an agent's files that was read, so it was longer.
    pub began_earlier: bool,
    /// It is a task's in that thread's process, and may have been a little longer.
    pub is_of_tasks: bool,
    pub stack: Vec<String>,
    pub woken_by: Option<String>,
    pub ended_by: Option<String>,
    /// The thread that it waited for, then the one that this waited for, and so on.
    pub chain: Vec<ChainLink>,
}

pub fn find(profile: &Profile, mut waits: Vec<&ClassifiedWait>, most: usize) -> Vec<LongWait> {
    // These have their stacks and wakers from other waits.
    waits
        .retain(|it| it.wait.borrowed_ns == 0 && (it.wait.length_ns > 0 || !it.wait.is_of_tasks()));
    waits.sort_by_key(|it| {
        Reverse(it.wait.length_ns - if is_placed(it) { 0 } else { it.wait.length_ns / ROUNDING })
    });
    let mut longest = Vec::<&ClassifiedWait>::new();
    for wait in waits {
        // A long wait has a share in the sums of several intervals, and a thread waits once at a time.
        let is_same = |other: &&ClassifiedWait| {
            let [ours, theirs] = [wait, other].map(|it| profile.identity_of(it.wait.thread_id()));
            ours == theirs
                && wait.site.call_site == other.site.call_site
                && !overlap(reach(wait), &reach(other)).is_empty()
        };
        if longest.len() == most {
            break;
        } else if is_placed(wait) || !longest.iter().any(is_same) {
            longest.push(wait);
        }
    }
    longest.into_iter().map(|it| long_wait(profile, it)).collect()
}

fn is_placed(classified: &ClassifiedWait) -> bool {
    classified.wait.span_ns == 0 || classified.wait.earlier_ns != 0
}

/// The earliest and the latest time at which it may have begun.
fn starts(classified @ ClassifiedWait { wait, .. }: &ClassifiedWait) -> [u64; 2] {
    let Range { start, end } = wait.times();
    if is_placed(classified) {
        return [start.saturating_sub(wait.earlier_ns); 2];
    }
    if wait.is_of_tasks() {
        // A wait is in one sum whole, unless it is long.
        let latest_ns = end.saturating_sub(wait.length_ns);
        return [start.min(latest_ns), latest_ns];
    }
    // It ended within the sum's times, or was still open at their end.
    [if wait.is_open { end } else { start }, end].map(|ns| ns.saturating_sub(wait.length_ns))
}

/// The times in which it may have lain.
fn reach(classified: &ClassifiedWait) -> Range<u64> {
    let [earliest_ns, latest_ns] = starts(classified);
    earliest_ns..latest_ns + classified.wait.length_ns
}

fn long_wait(profile: &Profile, classified: &ClassifiedWait) -> LongWait {
    let ClassifiedWait { wait, site, .. } = classified;
    let [earliest_ns, latest_ns] = starts(classified);
    // A sum weighs more than the one wait whose length it has, or less.
    let mut alone = classified.clone();
    alone.weight_ns = if wait.span_ns == 0 { alone.weight_ns } else { wait.length_ns };
    LongWait {
        thread: ThreadInfo::of(profile, wait.thread_id()),
        kind: site.kind.name(),
        place: site.call_site.clone(),
        peer: profile.peer_of(wait).map(str::to_owned),
        start_us: profile.moment(earliest_ns.midpoint(latest_ns)),
        start_margin_us: micros((latest_ns - earliest_ns) / 2),
        wait_us: micros(wait.length_ns),
        began_earlier: wait.earlier_ns > wait.start_ns,
        is_of_tasks: wait.is_of_tasks(),
        stack: profile.stack_in_process(wait.thread_id(), wait.stack_id()),
        woken_by: woken_by(profile, classified),
        ended_by: ended_by(profile, classified),
        chain: chain::behind(profile, &alone),
    }
}
