//! An interval's waits. Those that are alike become one row, which has their exact sum, and the thread and
//! the length of one of them that is drawn by weight. An outlier keeps a row of its own.

use super::definitions::Definitions;
use super::ids::IdMap;
use super::thin::thin;
use super::threads::{ThreadKey, Threads};
use hotwait_capture::schema::Wait;
use hotwait_capture::{scaled, sum};
use rustc_hash::FxHashMap;
use std::ops::Range;

/// A wait is an outlier if it is this long, and this many times as long as is usual for those like it.
const OUTLIER_NS: u64 = 20_000_000;
const OUTLIER_FACTOR: u64 = 2;
/// The rest of a figure's bits would only take room.
const KEPT_BITS: u32 = 14;

/// A wait, and the time that it stands for in this interval.
pub type WeightedWait = (Wait, u64);

#[derive(Default)]
pub struct OpenWaits {
    /// By thread and start, each with the time up to which it has been given.
    open: FxHashMap<(ThreadKey, u64), (Wait, u64)>,
}

impl OpenWaits {
    /// The waits of one interval. One that goes on has a share of its time in each.
    pub fn slice(
        &mut self,
        recorded: Vec<Wait>,
        end_ns: u64,
        definitions: &mut Definitions,
    ) -> Vec<WeightedWait> {
        let mut waits = Vec::new();
        for mut wait in recorded {
            let key = (definitions.threads.key(wait.thread_id()), wait.start_ns);
            definitions.apply_to_wait(&mut wait);
            if wait.is_open {
                self.open.entry(key).or_insert((wait, wait.start_ns));
                continue;
            }
            let given_ns =
                self.open.remove(&key).map_or(0, |(_, until_ns)| until_ns - wait.start_ns);
            waits.push((wait, wait.weight_ns().saturating_sub(given_ns)));
        }
        for (wait, until_ns) in self.open.values_mut().filter(|(_, until_ns)| *until_ns < end_ns) {
            waits.push((
                Wait { length_ns: end_ns - wait.start_ns, ..*wait },
                end_ns - std::mem::replace(until_ns, end_ns),
            ));
        }
        waits.retain(|(_, weight_ns)| *weight_ns > 0);
        waits
    }
}

/// As a row whose weight is spread over the interval.
pub fn spread((wait, weight_ns): WeightedWait, times: &Range<u64>) -> Wait {
    Wait {
        start_ns: times.start,
        span_ns: (times.end - times.start).max(1),
        sampled_weight_ns: weight_ns,
        ..wait
    }
}

pub fn downsample(
    waits: &[WeightedWait],
    most: usize,
    times: Range<u64>,
    threads: &Threads,
    random: &mut fastrand::Rng,
) -> Vec<Wait> {
    let mut groups = grouped(waits, true, threads);
    if groups.len() > most {
        groups = grouped(waits, false, threads);
    }
    let mut exact: Vec<(usize, Wait)> =
        groups.iter().enumerate().filter_map(|(nth, group)| Some((nth, outlier(group)?))).collect();
    exact.sort_by_key(|(_, wait)| std::cmp::Reverse(wait.length_ns));
    exact.truncate(most / 4);
    exact.iter().for_each(|(nth, wait)| {
        _ = groups[*nth]
            .iter()
            .position(|(it, _)| it == wait)
            .map(|at| groups[*nth].swap_remove(at))
    });
    let mut rows: Vec<WeightedWait> =
        groups.iter().filter_map(|group| summed(group, random)).collect();
    rows.sort_by_key(|(wait, _)| (threads.program_of(wait.thread_id()), wait.stack));
    let stride = thin(&mut rows, most - exact.len(), random);
    let row = |(wait, weight_ns): WeightedWait| {
        let sample_weight_ns =
            if weight_ns == stride { Some(stride) } else { wait.sample_weight_ns };
        spread(
            (
                Wait {
                    length_ns: rounded(wait.length_ns),
                    longest_ns: rounded(wait.longest_ns),
                    borrowed_ns: rounded(wait.borrowed_ns),
                    sample_weight_ns: sample_weight_ns.map(rounded),
                    ..wait
                },
                rounded(weight_ns),
            ),
            &times,
        )
    };
    rows.into_iter().map(row).chain(exact.into_iter().map(|(_, wait)| wait)).collect()
}

fn grouped(waits: &[WeightedWait], by_pid: bool, threads: &Threads) -> Vec<Vec<WeightedWait>> {
    let mut groups = FxHashMap::<_, Vec<WeightedWait>>::default();
    for weighted @ (wait, _) in waits {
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
            .push(*weighted);
    }
    groups.into_values().collect()
}

fn outlier(group: &[WeightedWait]) -> Option<Wait> {
    let is_whole = |(wait, weight_ns): &&WeightedWait| {
        !wait.is_open && wait.sampled_weight_ns == 0 && wait.length_ns == *weight_ns
    };
    let (longest, _) = group.iter().filter(is_whole).max_by_key(|(wait, _)| wait.length_ns)?;
    let others_ns = sum(group.iter().map(|(wait, _)| wait.length_ns)) - longest.length_ns;
    let usual_ns = others_ns / (group.len() as u64 - 1).max(1);
    (longest.length_ns >= OUTLIER_NS.max(OUTLIER_FACTOR * usual_ns)).then_some(*longest)
}

fn summed(group: &[WeightedWait], random: &mut fastrand::Rng) -> Option<WeightedWait> {
    let (mut chosen, mut sum_ns) = (group.first()?.0, 0u64);
    for (wait, weight_ns) in group {
        sum_ns += weight_ns;
        chosen = if random.u64(..sum_ns) < *weight_ns { *wait } else { chosen };
    }
    let mean = |field: fn(&Wait) -> u64| {
        sum(group.iter().map(|(wait, weight_ns)| scaled(field(wait), *weight_ns, sum_ns)))
    };
    let longest_ns = group.iter().map(|(wait, _)| wait.max_length_ns()).max()?;
    let borrower = group.iter().filter(|(wait, _)| wait.borrowed_ns != 0).max_by_key(|it| it.1);
    let row = Wait {
        sample_weight_ns: Some(mean(|it| it.sample_weight_ns.unwrap_or(it.sampled_weight_ns))),
        borrowed_ns: mean(|it| it.borrowed_ns),
        site: borrower.map_or(0, |(wait, _)| wait.site),
        longest_ns: if longest_ns > chosen.length_ns { longest_ns } else { 0 },
        ..chosen
    };
    Some((row, sum_ns))
}

fn rounded(ns: u64) -> u64 {
    let step = 1 << (ns.max(1).ilog2() + 1).saturating_sub(KEPT_BITS);
    ns.saturating_add(step / 2) / step * step
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wait(start_ms: u64, length_ms: u64) -> Wait {
        Wait { start_ns: start_ms * 1_000_000, length_ns: length_ms * 1_000_000, ..Wait::default() }
    }

    #[test]
    fn a_wait_that_goes_on_is_given_once_over_its_intervals() {
        let (mut open, mut definitions) = (OpenWaits::default(), Definitions::default());
        let intervals = [
            (vec![Wait { is_open: true, ..wait(400, 600) }], 1000),
            (vec![], 2000),
            (vec![wait(400, 1900)], 3000),
            (vec![], 4000),
        ];
        let given = intervals.map(|(waits, end_ms)| {
            open.slice(waits, end_ms * 1_000_000, &mut definitions)
                .iter()
                .map(|it| it.1 / 1_000_000)
                .sum::<u64>()
        });
        assert_eq!(given, [600, 1000, 300, 0]);
    }

    #[test]
    fn like_waits_become_one_row_beside_the_one_that_stands_out() {
        let waits: Vec<WeightedWait> = (0..100)
            .map(|nth| wait(nth * 10, 5))
            .chain([wait(1200, 800)])
            .map(|it| (it, it.length_ns))
            .collect();
        let rows = downsample(
            &waits,
            50,
            0..2_000_000_000,
            &Threads::default(),
            &mut fastrand::Rng::with_seed(1),
        );
        let figures: Vec<_> = rows
            .iter()
            .map(|it| {
                [it.start_ns, it.span_ns, it.length_ns, it.weight_ns()]
                    .map(|ns| (ns + 500_000) / 1_000_000)
            })
            .collect();
        assert_eq!(figures, [[0, 2000, 5, 500], [1200, 0, 800, 800]]);
    }
}
