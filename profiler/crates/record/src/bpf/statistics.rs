//! The probes' CPU time. The kernel's statistics slow every BPF program of the host by two readings of
//! its clock, so they are on for a part of the time, and the rest is taken to be like that part.

use std::os::fd::OwnedFd;

/// A recording's first moments are unlike the rest, so they are all measured.
const TICKS_AT_START: u64 = 4;
/// Odd, so that the measured ticks take all places in a chunk.
const ONE_TICK_IN: u64 = 7;

pub struct Statistics {
    /// They are on while this is open.
    switch: Option<OwnedFd>,
    /// Counters and uprobes come in bursts, which a part of the time says little of.
    stays_on: bool,
    ticks: u64,
    /// Of the current span, in which they were on or off throughout: its time, and the kernel's count.
    since: (u64, u64),
    /// Of the spans before that.
    before_ns: u64,
    /// The share of one CPU that the last measured span took.
    load: f64,
}

impl Statistics {
    /// `None` without CAP_SYS_ADMIN.
    pub fn start(stays_on: bool, now_ns: u64, counted_ns: u64) -> Option<Self> {
        let (switch, since) = (Some(turn_on()?), (now_ns, counted_ns));
        Some(Self { switch, stays_on, ticks: 0, since, before_ns: 0, load: 0.0 })
    }

    /// `counted_ns` gives the kernel's count for all probes.
    pub fn run_ns(&self, now_ns: u64, counted_ns: impl FnOnce() -> u64) -> u64 {
        self.before_ns
            + match self.switch {
                Some(_) => counted_ns().saturating_sub(self.since.1),
                None => (self.load * now_ns.saturating_sub(self.since.0) as f64) as u64,
            }
    }

    pub fn tick(&mut self, now_ns: u64, counted_ns: impl FnOnce() -> u64) {
        self.ticks += 1;
        let later = self.ticks.checked_sub(TICKS_AT_START - 1);
        let is_wanted = self.stays_on || later.is_none_or(|it| it.is_multiple_of(ONE_TICK_IN));
        if !is_wanted && self.switch.is_none() {
            return;
        }
        let counted_ns = counted_ns();
        let run_ns = self.run_ns(now_ns, || counted_ns);
        if self.switch.is_some() {
            let length_ns = now_ns.saturating_sub(self.since.0).max(1);
            self.load = (run_ns - self.before_ns) as f64 / length_ns as f64;
        }
        (self.before_ns, self.since) = (run_ns, (now_ns, counted_ns));
        self.switch = is_wanted.then(|| self.switch.take().or_else(turn_on)).flatten();
    }
}

fn turn_on() -> Option<OwnedFd> {
    aya::sys::enable_stats(aya::sys::Stats::RunTime).ok()
}
