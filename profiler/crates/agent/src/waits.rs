//! An interval's waits. Those that are alike become one row, which has their exact sum, and the thread and
//! the length of one of them that is drawn by weight. A wait that stands out keeps a row of its own.

use crate::glossary::{Glossary, Identity};
use crate::thin::thin;
use hotwait_capture::schema::Wait;
use rustc_hash::FxHashMap;
use std::ops::Range;

/// A wait stands out if it is this long, and this many times as long as is usual for those like it.
const NOTABLE_NS: u64 = 20_000_000;
const NOTABLE_FACTOR: u64 = 2;
/// The rest of a figure's bits would only take room.
const KEPT_BITS: u32 = 14;

/// A wait, and the time that it stands for in this interval.
pub type Part = (Wait, u64);

#[derive(Default)]
pub struct OpenWaits {
    /// By thread and start, each with the time up to which it has been given.
    open: FxHashMap<(Identity, u64), (Wait, u64)>,
}

impl OpenWaits {
    /// A wait that goes on has a part in each interval.
    pub fn parts(
        &mut self,
        recorded: Vec<Wait>,
        end_ns: u64,
        glossary: &mut Glossary,
    ) -> Vec<Part> {
        let mut parts = Vec::new();
        for mut wait in recorded {
            let key = (glossary.identity(wait.thread), wait.start_ns);
            wait.threads_mut().for_each(|it| *it = glossary.thread(*it));
            wait.stack = glossary.stack(wait.stack);
            wait.waker.iter_mut().for_each(|it| it.stack = glossary.stack(it.stack));
            wait.futex
                .iter_mut()
                .flat_map(|it| &mut it.variable)
                .for_each(|it| *it = glossary.variable(*it));
            if wait.is_open {
                self.open.entry(key).or_insert((wait, wait.start_ns));
                continue;
            }
            let given_ns =
                self.open.remove(&key).map_or(0, |(_, until_ns)| until_ns - wait.start_ns);
            parts.push((wait, wait.weight_ns().saturating_sub(given_ns)));
        }
        for (wait, until_ns) in self.open.values_mut().filter(|(_, until_ns)| *until_ns < end_ns) {
            parts.push((
                Wait { length_ns: end_ns - wait.start_ns, ..*wait },
                end_ns - std::mem::replace(until_ns, end_ns),
            ));
        }
        parts.retain(|(_, weight_ns)| *weight_ns > 0);
        parts
    }
}

/// As a row whose weight is spread over the interval.
pub fn spread((wait, weight_ns): Part, times: &Range<u64>) -> Wait {
    Wait {
        start_ns: times.start,
        span_ns: (times.end - times.start).max(1),
        sampled_weight_ns: weight_ns,
        ..wait
    }
}

pub fn fit(
    parts: &[Part],
    most: usize,
    times: Range<u64>,
    glossary: &Glossary,
    random: &mut fastrand::Rng,
) -> Vec<Wait> {
    let mut groups = grouped(parts, true, glossary);
    if groups.len() > most {
        groups = grouped(parts, false, glossary);
    }
    let mut exact: Vec<(usize, Wait)> =
        groups.iter().enumerate().filter_map(|(nth, group)| Some((nth, notable(group)?))).collect();
    exact.sort_by_key(|(_, wait)| std::cmp::Reverse(wait.length_ns));
    exact.truncate(most / 4);
    exact.iter().for_each(|(nth, wait)| {
        _ = groups[*nth]
            .iter()
            .position(|(it, _)| it == wait)
            .map(|at| groups[*nth].swap_remove(at))
    });
    let mut rows: Vec<Part> = groups.iter().filter_map(|group| summed(group, random)).collect();
    rows.sort_by_key(|(wait, _)| (glossary.program_of(wait.thread), wait.stack));
    let stride = thin(&mut rows, most - exact.len(), random);
    let row = |(wait, weight_ns): Part| {
        let grain_ns = if weight_ns == stride { Some(stride) } else { wait.grain_ns };
        spread(
            (
                Wait {
                    length_ns: rounded(wait.length_ns),
                    grain_ns: grain_ns.map(rounded),
                    ..wait
                },
                rounded(weight_ns),
            ),
            &times,
        )
    };
    rows.into_iter().map(row).chain(exact.into_iter().map(|(_, wait)| wait)).collect()
}

fn grouped(parts: &[Part], by_pid: bool, glossary: &Glossary) -> Vec<Vec<Part>> {
    let mut groups = FxHashMap::<_, Vec<Part>>::default();
    for part @ (wait, _) in parts {
        let pid = glossary.threads.get(&wait.thread).filter(|_| by_pid).map(|it| it.pid);
        let cause = (
            wait.is_runnable,
            wait.is_throttled,
            wait.is_open,
            wait.syscall,
            wait.in_iowait,
            wait.futex.and_then(|it| it.variable),
        );
        let waker =
            wait.waker.map(|it| (it.kind, it.stack, it.thread.map(|it| glossary.program_of(it))));
        let holder = wait.holder.map(|it| (it.kind, it.thread.map(|it| glossary.program_of(it))));
        groups
            .entry((pid, glossary.program_of(wait.thread), wait.stack, cause, waker, holder))
            .or_default()
            .push(*part);
    }
    groups.into_values().collect()
}

fn notable(group: &[Part]) -> Option<Wait> {
    let is_whole = |(wait, weight_ns): &&Part| {
        !wait.is_open && wait.sampled_weight_ns == 0 && wait.length_ns == *weight_ns
    };
    let (longest, _) = group.iter().filter(is_whole).max_by_key(|(wait, _)| wait.length_ns)?;
    let others_ns =
        hotwait_capture::sum(group.iter().map(|(wait, _)| wait.length_ns)) - longest.length_ns;
    let usual_ns = others_ns / (group.len() as u64 - 1).max(1);
    (longest.length_ns >= NOTABLE_NS.max(NOTABLE_FACTOR * usual_ns)).then_some(*longest)
}

fn summed(group: &[Part], random: &mut fastrand::Rng) -> Option<Part> {
    let (mut chosen, mut sum_ns, mut variance) = (group.first()?.0, 0u64, 0.0);
    for (wait, weight_ns) in group {
        sum_ns += weight_ns;
        variance += *weight_ns as f64 * wait.sampled_weight_ns as f64;
        chosen = if random.u64(..sum_ns) < *weight_ns { *wait } else { chosen };
    }
    Some((Wait { grain_ns: Some((variance / sum_ns as f64) as u64), ..chosen }, sum_ns))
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
        let (mut open, mut glossary) = (OpenWaits::default(), Glossary::default());
        let intervals = [
            (vec![Wait { is_open: true, ..wait(400, 600) }], 1000),
            (vec![], 2000),
            (vec![wait(400, 1900)], 3000),
            (vec![], 4000),
        ];
        let given = intervals.map(|(waits, end_ms)| {
            open.parts(waits, end_ms * 1_000_000, &mut glossary)
                .iter()
                .map(|it| it.1 / 1_000_000)
                .sum::<u64>()
        });
        assert_eq!(given, [600, 1000, 300, 0]);
    }

    #[test]
    fn like_waits_become_one_row_beside_the_one_that_stands_out() {
        let parts: Vec<Part> = (0..100)
            .map(|nth| wait(nth * 10, 5))
            .chain([wait(1200, 800)])
            .map(|it| (it, it.length_ns))
            .collect();
        let rows = fit(
            &parts,
            50,
            0..2_000_000_000,
            &Glossary::default(),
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
