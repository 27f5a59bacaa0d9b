//! What the probes count, on each CPU.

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
    SamplesLostToCounts,
    SamplesLostToNesting,
    /// Stacks taken for waits and wakers, which `--wait-threshold auto` keeps within a budget.
    WaitStacks,
    WaitNsLostToRing,
    WaitNsLostToNesting,
    /// Threads that could not be followed at all.
    ThreadsLost,
    /// Long runs on a CPU that found no room in the ring.
    RunsLost,
    /// Threads whose last totals found no room in the ring.
    TotalsLost,
}

impl Counter {
    pub const COUNT: usize = Self::TotalsLost as usize + 1;
}
