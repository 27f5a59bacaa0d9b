//! When tasks are read, and how much CPU time that may take.

use hotwait_common::frame::mix;
use hotwait_common::instants::{PERIOD_NS, instant_of_stride};

/// Times in units of [`TICK_NS`], from the origin of the shared instants.
pub type Tick = u64;

pub const TICK_NS: u64 = 4 * PERIOD_NS;
pub const SECOND: Tick = 1_000_000_000 / TICK_NS;
/// Waking up, and the caches that are cold by then, cost about this much in a virtual machine.
const WAKE_NS: f64 = 50_000.0;
/// A short recording needs more instants. Up to each of these times, its stride is one tick, two, or four.
const EARLY: [Tick; 3] = [6 * SECOND, 12 * SECOND, 24 * SECOND];
/// With more tasks than this, it is the budget that limits what is known, and not the instants.
const FEW_TASKS: usize = 1000;

#[derive(Clone, Copy)]
pub struct Pace {
    /// The ticks between two instants; a power of two.
    stride: Tick,
    /// Of one CPU.
    share: f64,
    starts_faster: bool,
}

impl Pace {
    /// For a command or a pid.
    pub const FOCUSED: Self = Self { stride: 8, share: 0.005, starts_faster: true };
    pub const BROAD: Self = Self { stride: 8, share: 0.004, starts_faster: false };
    /// For a recording that is left running.
    pub const LIVE: Self = Self { stride: 16, share: 0.002, starts_faster: false };

    pub fn at(self, now: Tick, tasks: usize) -> Self {
        let early = EARLY.iter().position(|until| now < *until);
        let stride = early
            .filter(|_| self.starts_faster && tasks <= FEW_TASKS)
            .map_or(self.stride, |it| 1 << it);
        Self {
            stride,
            share: self.share
                * (self.stride / stride) as f64
                * if stride < self.stride { 0.75 } else { 1.0 },
            ..self
        }
    }

    pub fn stride(self) -> Tick {
        self.stride
    }

    /// What is left for reading, in each tick.
    pub fn reading_ns(self) -> f64 {
        self.share * TICK_NS as f64 - WAKE_NS / self.stride as f64
    }

    /// One of the shared instants in the stride that begins then. Any fixed one could fall in step with a loop.
    pub fn instant_ns(self, start: Tick) -> u64 {
        let periods = self.stride * TICK_NS / PERIOD_NS;
        instant_of_stride(start * TICK_NS + (mix(start, 2) >> 32) % periods * PERIOD_NS, PERIOD_NS)
    }
}
