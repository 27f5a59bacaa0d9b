//! An interval's waits. Those that are alike become one row, which has their exact sum, and the thread and
//! the length of one of them that is drawn by weight. A long one keeps a row of its own.

use super::definitions::Definitions;
use super::open::{Slice, WaitKey};
use super::thin::thin;
use super::threads::Threads;
use hotwait_capture::schema::Wait;
use hotwait_capture::{scaled, sum};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::ops::Range;

/// A wait is an outlier if it is this long, and this many times as long as is usual for those like it.
const OUTLIER_NS: u64 = 20_000_000;
const OUTLIER_FACTOR: u64 = 2;
/// From this length on, it may have its own row however long the others are.
const LONG_NS: u64 = 500_000_000;
/// As many as a report lists of the longest.
const OWN_ROWS_OF_GROUP: usize = 10;
/// The rest of a figure's bits would only take room.
const KEPT_BITS: u32 = 14;

pub struct Rows {
    /// Each is of one wait.
    pub own: Vec<(WaitKey, Wait)>,
    /// What is left to be summed.
    pub groups: Vec<Vec<Slice>>,
}

/// A quarter of the rows can go to single waits. Every group gets its first before any gets a second.
pub fn choose(waits: &[Slice], most: usize, file_start_ns: u64, definitions: &Definitions) -> Rows {
    let (with_rows, waits): (Vec<Slice>, Vec<Slice>) =
        waits.iter().partition(|it| it.row_start_ns.is_some());
    let ended = with_rows.iter().filter(|it| !it.wait.is_open);
    let mut own =
        Vec::from_iter(ended.filter_map(|it| Some((it.key, it.row_from(it.row_start_ns?)))));
    let mut groups = grouped(&waits, true, &definitions.threads);
    if groups.len() > most {
        groups = grouped(&waits, false, &definitions.threads);
    }
    let mut candidates =
        Vec::from_iter(groups.iter_mut().flat_map(|it| longest(it, file_start_ns).enumerate()));
    candidates.sort_by_key(|(rank, it)| (*rank, Reverse(it.wait.length_ns)));
    for (_, slice) in candidates.into_iter().take(most / 4) {
        // One that came too late for its own file leaves that part in the sum.
        let row = slice.row_from((slice.wait.times().end - slice.weight_ns).max(file_start_ns));
        slice.weight_ns -= row.length_ns;
        own.push((slice.key, row));
    }
    groups.iter_mut().for_each(|group| group.retain(|it| it.weight_ns > 0));
    Rows { own, groups }
}

/// As a row whose weight is spread over the interval.
pub fn spread(wait: Wait, weight_ns: u64, times: &Range<u64>) -> Wait {
    Wait {
        start_ns: times.start,
        span_ns: (times.end - times.start).max(1),
        sampled_weight_ns: weight_ns,
        ..wait
    }
}

pub fn downsample(
    groups: &[Vec<Slice>],
    most: usize,
    times: Range<u64>,
    Definitions { threads, stacks }: &Definitions,
    random: &mut fastrand::Rng,
) -> Vec<Wait> {
    let mut rows = Vec::from_iter(groups.iter().filter_map(|group| summed(group, random)));
    rows.sort_by_cached_key(|(wait, _)| {
        (threads.program_of(wait.thread_id()), stacks.shape_of(wait.stack_id()), wait.stack)
    });
    let stride = thin(&mut rows, most, random);
    let row = |(wait, weight_ns): (Wait, u64)| {
        let sample_weight_ns =
            if weight_ns == stride { Some(stride) } else { wait.sample_weight_ns };
        let wait = Wait {
            length_ns: rounded(wait.length_ns),
            longest_ns: rounded(wait.longest_ns),
            borrowed_ns: rounded(wait.borrowed_ns),
            sample_weight_ns: sample_weight_ns.map(rounded),
            ..wait
        };
        spread(wait, rounded(weight_ns), &times)
    };
    rows.into_iter().map(row).collect()
}

fn grouped(waits: &[Slice], by_pid: bool, threads: &Threads) -> Vec<Vec<Slice>> {
    let mut groups = FxHashMap::<_, Vec<Slice>>::default();
    for slice @ Slice { wait, .. } in waits {
        let pid = threads.all.get(&wait.thread_id()).filter(|_| by_pid).map(|it| it.pid);
        let cause = (
            wait.is_runnable,
            wait.is_throttled,
            wait.is_open,
            wait.syscall,
            wait.in_iowait,
            wait.futex.and_then(|it| it.variable),
            wait.socket,
        );
        let waker = wait
            .waker
            .map(|it| (it.kind, it.stack, it.thread_id().map(|it| threads.program_of(it))));
        let holder =
            wait.holder.map(|it| (it.kind, it.thread_id().map(|it| threads.program_of(it))));
        groups
            .entry((pid, threads.program_of(wait.thread_id()), wait.stack, cause, waker, holder))
            .or_default()
            .push(*slice);
    }
    groups.into_values().collect()
}

/// Those that deserve their own rows, the longest first.
fn longest(group: &mut [Slice], file_start_ns: u64) -> impl Iterator<Item = &mut Slice> {
    let (all_ns, others) = (sum(group.iter().map(|it| it.wait.length_ns)), group.len() as u64 - 1);
    let deserves = move |Slice { wait, .. }: &Slice| {
        let usual_ns = (all_ns - wait.length_ns) / others.max(1);
        wait.sampled_weight_ns == 0
            && wait.times().end > file_start_ns
            && wait.length_ns >= OUTLIER_NS.max(OUTLIER_FACTOR * usual_ns).min(LONG_NS)
    };
    group.sort_unstable_by_key(|it| Reverse(it.wait.length_ns));
    group.iter_mut().filter(move |it| deserves(it)).take(OWN_ROWS_OF_GROUP)
}

fn summed(group: &[Slice], random: &mut fastrand::Rng) -> Option<(Wait, u64)> {
    let (mut chosen, mut sum_ns) = (group.first()?.wait, 0u64);
    for Slice { wait, weight_ns, .. } in group {
        sum_ns += weight_ns;
        chosen = if random.u64(..sum_ns) < *weight_ns { *wait } else { chosen };
    }
    let mean = |field: fn(&Wait) -> u64| {
        sum(group.iter().map(|it| scaled(field(&it.wait), it.weight_ns, sum_ns)))
    };
    let longest_ns = group.iter().map(|it| it.wait.max_length_ns()).max()?;
    let borrower = group.iter().filter(|it| it.wait.borrowed_ns != 0).max_by_key(|it| it.weight_ns);
    let row = Wait {
        sample_weight_ns: Some(mean(|it| it.sample_weight_ns.unwrap_or(it.sampled_weight_ns))),
        borrowed_ns: mean(|it| it.borrowed_ns),
        site: borrower.map_or(0, |it| it.wait.site),
        longest_ns: if longest_ns > chosen.length_ns { longest_ns } else { 0 },
        ..chosen
    };
    Some((row, sum_ns))
}

pub fn rounded(ns: u64) -> u64 {
    let step = 1 << (ns.max(1).ilog2() + 1).saturating_sub(KEPT_BITS);
    ns.saturating_add(step / 2) / step * step
}
