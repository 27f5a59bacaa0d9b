//! The `timeline` view: how many threads ran and stalled in each slice of time, and on what.

use super::events::{Ending, Event};
use super::stacks::StackView;
use super::{Profile, add_to, micros};
use hotwait_capture::scaled;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;
use std::hash::Hash;
use std::ops::Range;

const ROUND_STEPS_MS: [u64; 21] = [
    1, 2, 5, 10, 25, 50, 100, 250, 500, 1_000, 2_000, 5_000, 10_000, 15_000, 30_000, 60_000,
    120_000, 300_000, 600_000, 1_800_000, 3_600_000,
];

/// A stretch of time in slices of one length. The last may be shorter, or have a sliver more.
#[derive(Clone)]
pub struct Slicing {
    pub range: Range<u64>,
    pub step_ns: u64,
}

impl Slicing {
    /// With a round length.
    pub fn at_most(slices: usize, range: Range<u64>) -> Self {
        let least_ns = (range.end - range.start).div_ceil(slices.max(1) as u64);
        let mut steps = ROUND_STEPS_MS.map(|ms| ms * 1_000_000).into_iter();
        let step_ns = steps.find(|step_ns| *step_ns >= least_ns);
        Self { range, step_ns: step_ns.unwrap_or(least_ns.next_multiple_of(3_600_000_000_000)) }
    }

    pub fn count(&self) -> usize {
        (self.range.end - self.range.start)
            .saturating_sub(self.step_ns / 8)
            .div_ceil(self.step_ns)
            .max(1) as usize
    }

    pub fn slice(&self, index: usize) -> Range<u64> {
        let bound = |index: usize| {
            if index < self.count() {
                self.range.start + index as u64 * self.step_ns
            } else {
                self.range.end
            }
        };
        bound(index)..bound(index + 1)
    }

    /// The slices that an event covers, with its part in each. The parts sum to the whole.
    pub fn spread(&self, times: &Range<u64>, ns: u64) -> impl Iterator<Item = (usize, u64)> {
        let index = |time_ns: u64| {
            ((time_ns.saturating_sub(self.range.start) / self.step_ns) as usize)
                .min(self.count() - 1)
        };
        let (first, last) =
            (index(times.start), index(times.end.saturating_sub(1).max(times.start)));
        let (Range { start, end }, mut given_ns) = (times.clone(), 0);
        (first..=last).map(move |index| {
            let so_far_ns = if index == last {
                ns
            } else {
                scaled(ns, self.slice(index).end - start, end - start)
            };
            (index, so_far_ns - std::mem::replace(&mut given_ns, so_far_ns))
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum State {
    Running,
    Runnable,
    Blocked,
    Idle,
}

impl Event<'_> {
    pub fn state(&self) -> State {
        match &self.waited {
            Some(waited) if waited.site.is_idle => State::Idle,
            Some(waited) if waited.wait.is_runnable => State::Runnable,
            Some(_) => State::Blocked,
            None if self.ending == Ending::ShortWaits => State::Blocked,
            None => State::Running,
        }
    }
}

#[derive(Serialize)]
pub struct Timeline {
    pub step_us: u64,
    pub timeline: Vec<Slice>,
    /// The slice with the most stalled time.
    pub worst: Option<Slice>,
}

/// The last three times are null under `--no-waits`.
#[derive(Clone, Serialize)]
pub struct Slice {
    pub start_us: u64,
    pub end_us: u64,
    /// The same, as `--from` and `--to` take them.
    pub from: String,
    pub to: String,
    pub running_us: u64,
    pub stalled_us: Option<u64>,
    /// A part of `stalled_us`.
    pub runnable_us: Option<u64>,
    pub idle_us: Option<u64>,
    pub stalled_threads: usize,
    /// The whole length of the longest stall that reaches into it.
    pub longest_stall_us: u64,
    pub top_function: Option<String>,
    pub top_stall: Option<String>,
}

impl Slice {
    /// Its start, without a date.
    pub fn label(&self) -> &str {
        self.from.rsplit('T').next().unwrap_or_default()
    }

    /// The mean number of threads that some time of its stands for.
    pub fn threads(&self, us: u64) -> f64 {
        us as f64 / (self.end_us - self.start_us).max(1) as f64
    }
}

#[derive(Default)]
struct Sums {
    /// By [`State`].
    ns: [u64; 4],
    threads: FxHashSet<(u32, u64)>,
    longest_ns: u64,
    functions: FxHashMap<super::NameId, u64>,
    stalls: FxHashMap<(super::WaitKind, String), u64>,
}

impl Profile {
    fn by_function(&self, by_name: FxHashMap<super::NameId, u64>) -> FxHashMap<String, u64> {
        let mut sums = FxHashMap::default();
        for (id, ns) in by_name {
            add_to(sums.entry(self.names.table[id].of_function()).or_default(), ns);
        }
        sums
    }

    pub fn timeline(&self, slicing: &Slicing) -> Timeline {
        let mut sums: Vec<Sums> = (0..slicing.count()).map(|_| Sums::default()).collect();
        self.for_each_event(StackView::Wall, |event| {
            if self.capture.part_of(event.thread).is_folded {
                return;
            }
            let state = event.state();
            for (index, ns) in slicing.spread(&event.times, event.ns) {
                let sums = &mut sums[index];
                add_to(&mut sums.ns[state as usize], ns);
                match &event.waited {
                    Some(_) if state == State::Idle => {}
                    Some(it) => {
                        sums.threads.insert(self.identity_of(event.thread));
                        sums.longest_ns = sums.longest_ns.max(it.wait.length_ns);
                        add_to(
                            sums.stalls.entry((it.site.kind, it.site.place.clone())).or_default(),
                            ns,
                        );
                    }
                    None => {
                        let leaf = self.frames(event.stack).next();
                        leaf.into_iter()
                            .for_each(|it| add_to(sums.functions.entry(it).or_default(), ns));
                    }
                }
            }
        });
        let waited = |ns| self.capture.recording.has_waits.then(|| micros(ns));
        let slice = |(index, sums): (usize, Sums)| {
            let ([running, runnable, blocked, idle], times) = (sums.ns, slicing.slice(index));
            Slice {
                start_us: micros(times.start),
                end_us: micros(times.end),
                from: self.moment(times.start),
                to: self.moment(times.end),
                running_us: micros(running),
                stalled_us: waited(runnable.saturating_add(blocked)),
                runnable_us: waited(runnable),
                idle_us: waited(idle),
                stalled_threads: sums.threads.len(),
                longest_stall_us: micros(sums.longest_ns),
                top_function: top(self.by_function(sums.functions)),
                top_stall: top(sums.stalls)
                    .map(|(kind, place)| format!("{} in {place}", kind.name())),
            }
        };
        let timeline: Vec<Slice> = sums.into_iter().enumerate().map(slice).collect();
        let stalled = timeline.iter().rev().filter(|it| it.stalled_us > Some(0));
        let worst = stalled.max_by_key(|it| it.stalled_us).cloned();
        Timeline { step_us: micros(slicing.step_ns), timeline, worst }
    }
}

fn top<K: Ord + Hash>(sums: FxHashMap<K, u64>) -> Option<K> {
    sums.into_iter().map(|(key, ns)| (ns, key)).max().map(|(_, key)| key)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn an_event_is_spread_whole_and_evenly_over_the_slices_that_it_covers(
            [start, before, length, after] in prop::array::uniform4(0u64..5_000_000_000),
            ns in 0u64..1 << 50,
            most in 1usize..90,
        ) {
            let times = start + before..start + before + length + 1;
            let slicing = Slicing::at_most(most, start..times.end + after);
            prop_assert!(slicing.count() <= most);
            prop_assert_eq!(slicing.spread(&times, ns).map(|(_, ns)| ns).sum::<u64>(), ns);
            for (index, part) in slicing.spread(&times, ns) {
                let inside = crate::model::overlap(slicing.slice(index), &times);
                prop_assert!(part.abs_diff(scaled(ns, inside.end - inside.start, length + 1)) <= 1);
            }
        }
    }
}
