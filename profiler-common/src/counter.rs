//! What the probes count, on each CPU.

use crate::event::source;

#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counter {
    /// Clock ticks that reached the probe, whatever was running.
    Ticks,
    /// Ticks that fell on the target. Each is recorded, or counted under one cause of loss.
    Samples,
    /// Ticks that fell on another of hotwait's probes.
    OwnSamples,
    SamplesLostToRing,
    SamplesLostToNesting,
    /// Stacks taken for waits and wakers, as far as `--wait-threshold auto` has a say in them.
    WaitStacks,
    WaitNsLostToRing,
    WaitNsLostToNesting,
    /// Threads that could not be followed at all.
    ThreadsLost,
    /// Long runs on a CPU, and long gaps between polls, that found no room in the ring.
    RunsLost,
    /// Threads whose last totals found no room in the ring.
    TotalsLost,
    /// Threads that have been seen in a poll for several files.
    Loops,
    /// The time in the probes of counters and faults, in which the kernel skips the clock's.
    OverflowNs,
}

impl Counter {
    const NAMED: u32 = Self::OverflowNs as u32 + 1;
    /// Whole cache lines of them, so that no two CPUs share one.
    pub const COUNT: usize = (Self::NAMED + 2 * source::COUNT).next_multiple_of(8) as usize;

    /// The place of the count of a source's overflows that reached its probe, whatever was running.
    pub const fn arrivals(source: u32) -> u32 {
        Self::NAMED + 2 * source
    }

    /// The same for its events that the recorder was never told of.
    pub const fn losses(source: u32) -> u32 {
        Self::arrivals(source) + 1
    }
}
