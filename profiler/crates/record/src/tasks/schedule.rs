//! Which tasks are due, and how long their next windows are.

use super::budget::Average;
use super::pace::{SECOND, Tick};
use hotwait_common::frame::mix;
use std::collections::BTreeMap;
use std::ops::Range;

/// Tasks this near to each other in memory are due together, and then are read as one piece.
const BLOCK_BITS: u32 = 13;
const MOVING: [Stratum; 2] = [Stratum::Suspect, Stratum::Active];
const FEW_MOVING: usize = 256;
/// Reading a stack costs as much as checking this many tasks.
pub const STACK_UNITS: f64 = 12.0;
const LONGEST_WINDOW: Tick = 1 << 16;
/// A window is made longer by up to this much, to cover a time in which the recorder did not run.
const LONGEST_GAP: Tick = SECOND;

/// Each has an equal claim on the budget, so that a few tasks that matter are not lost among thousands.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stratum {
    /// It was lately seen at a lock, or in the middle of a request.
    Suspect,
    /// It has lately run.
    Active,
    /// No task has been at its address for a while.
    Free,
    Still,
}

#[derive(Clone, Copy)]
struct Load {
    tasks: usize,
    /// The cost of reading one.
    units: Average,
    window: Tick,
}

pub struct Schedule {
    strata: [Load; 4],
    /// The numbers of tasks.
    due: BTreeMap<Tick, Vec<u32>>,
    seed: u64,
    /// A new task's window also covers the time since the last listing.
    longest_gap: Tick,
}

impl Schedule {
    /// `units` is a first guess at the cost of reading one. All processes have one `seed`.
    pub fn new(units: f64, seed: u64) -> Self {
        Self {
            strata: [Load { tasks: 0, units: Average(units), window: 1 }; 4],
            due: BTreeMap::new(),
            seed,
            longest_gap: LONGEST_GAP,
        }
    }

    pub fn count(&mut self, stratum: Stratum, change: isize) {
        let tasks = &mut self.strata[stratum as usize].tasks;
        *tasks = tasks.saturating_add_signed(change);
    }

    pub fn note_cost(&mut self, stratum: Stratum, units: f64) {
        self.strata[stratum as usize].units.add(units, 1.0, 256.0);
    }

    /// The units that it takes to read each stratum once. Those of group 0 are evened out, to get one window.
    pub fn passes(&self) -> [f64; 4] {
        let mut passes = self.strata.map(|it| it.tasks as f64 * it.units.0);
        if MOVING.iter().all(|it| self.group_of(*it, 0) == 0) {
            let [one, other] = MOVING.map(|it| it as usize);
            [passes[one], passes[other]] = [passes[one].midpoint(passes[other]); 2];
        }
        passes
    }

    /// `units` is what each stratum may take in a tick.
    pub fn fit(&mut self, units: f64, stride: Tick, listing_interval: Tick) {
        self.longest_gap = LONGEST_GAP + listing_interval;
        for (load, pass) in self.passes().into_iter().enumerate() {
            self.strata[load].window = window_for(pass / units, stride);
        }
    }

    /// Opens a task's next window, which ends after `now`, and returns it. With `haste`, it is that many times
    /// shorter than its stratum's.
    pub fn plan(
        &mut self,
        task: u32,
        address: u64,
        (stratum, haste): (Stratum, Tick),
        from: Tick,
        now: &Range<Tick>,
    ) -> Range<Tick> {
        let length = (self.strata[stratum as usize].window / haste).max(now.end - now.start);
        let mut start = from.max(now.start.saturating_sub(self.longest_gap));
        let group = self.group_of(stratum, address);
        // It has a window whole or not at all, so that a short task's successor is read when that would have been.
        if group == 0 {
            start = self.next_shared_tick(start, length) / length * length;
        }
        let end = (start.max(now.start) / length + 1) * length;
        let random = mix(mix(self.seed, group), end) >> 16;
        let due = match group {
            0 if end - start == length => shared_tick(self.seed, start..end),
            _ => start + random % (end - start),
        };
        self.due.entry(due).or_default().push(task);
        start..end
    }

    /// The tasks of one group are due together. While few tasks move, they are all in group 0, as a chain of
    /// them is found only at one instant.
    pub fn group_of(&self, stratum: Stratum, address: u64) -> u64 {
        if MOVING.contains(&stratum) && self.strata[stratum as usize].tasks <= FEW_MOVING {
            0
        } else {
            1 + (address >> BLOCK_BITS)
        }
    }

    /// The first from then on, of the ticks at which group 0 is read if its windows have that length.
    pub fn next_shared_tick(&self, from: Tick, length: Tick) -> Tick {
        let of_window = |nth: Tick| shared_tick(self.seed, nth * length..(nth + 1) * length);
        Some(of_window(from / length))
            .filter(|it| *it >= from)
            .unwrap_or_else(|| of_window(from / length + 1))
    }

    pub fn next_due(&self) -> Option<Tick> {
        self.due.first_key_value().map(|it| *it.0)
    }

    pub fn take_due(&mut self, before: Tick) -> Vec<u32> {
        let later = self.due.split_off(&before);
        std::mem::replace(&mut self.due, later).into_values().flatten().collect()
    }
}

/// A random one in an aligned window. It is also that of each shorter such window that it lies in.
fn shared_tick(seed: u64, Range { mut start, end }: Range<Tick>) -> Tick {
    for level in (0..(end - start).ilog2()).rev() {
        start += (mix(mix(seed, start), level.into()) >> 63) << level;
    }
    start
}

/// A power of two, so that neighbours' windows end together.
pub fn window_for(ticks: f64, stride: Tick) -> Tick {
    ((ticks / std::f64::consts::SQRT_2).ceil() as Tick)
        .clamp(stride, LONGEST_WINDOW)
        .next_power_of_two()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The task is busy in bursts, and is read far more often once it has been seen to be.
    #[test]
    fn windows_that_follow_what_was_seen_leave_a_sum_right_on_average() {
        const TICKS: Tick = 4096;
        let is_busy = |tick: Tick| tick % 500 < 50;
        let estimate = |seed| {
            let mut schedule = Schedule::new(1.0, seed);
            schedule.count(Stratum::Still, 64);
            schedule.fit(1.0, 1, 1);
            let (mut window, mut busy) = (schedule.plan(0, 0, (Stratum::Still, 1), 0, &(0..1)), 0);
            for now in 0..TICKS {
                if !schedule.take_due(now + 1).is_empty() {
                    busy += if is_busy(now) { window.end - window.start } else { 0 };
                    let stratum = if is_busy(now) { Stratum::Active } else { Stratum::Still };
                    window = schedule.plan(0, 0, (stratum, 1), window.end, &(now..now + 1));
                }
            }
            busy
        };
        let truth = (0..TICKS).filter(|it| is_busy(*it)).count() as u64;
        let mean = (0..400).map(estimate).sum::<u64>() / 400;
        assert!(mean.abs_diff(truth) < truth / 25, "{mean} for {truth}");
    }

    #[test]
    fn short_tasks_that_follow_each_other_add_up_like_one_long_one() {
        const LIFE: Tick = 23;
        for seed in 0..20 {
            let mut schedule = Schedule::new(64.0, seed);
            schedule.count(Stratum::Active, 1);
            schedule.fit(1.0, 1, 1);
            let (mut windows, mut sum) = (Vec::new(), 0);
            for now in 0..4096 {
                let mut plan = |task, from| {
                    schedule.plan(task, 0, (Stratum::Active, 1), from, &(now..now + 1))
                };
                let alive = (now / LIFE) as usize;
                if now % LIFE == 0 {
                    windows.push(plan(alive as u32, now));
                }
                if schedule.take_due(now + 1).contains(&(alive as u32)) {
                    let Range { start, end } = windows[alive];
                    sum += end - start;
                    windows[alive] =
                        schedule.plan(alive as u32, 0, (Stratum::Active, 1), end, &(now..now + 1));
                }
            }
            assert_eq!(sum, 4096);
        }
    }
}
