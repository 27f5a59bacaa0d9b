//! The sampling clock: a `cpu-clock` event on each CPU, which needs no PMU.

use super::{perf, requirements};
use anyhow::{Context, Result, ensure};
use perf_event_open_sys::bindings::PERF_COUNT_SW_CPU_CLOCK;
use perf_event_open_sys::ioctls;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, BorrowedFd};

pub struct Clock {
    events: Vec<File>,
    period_ns: u64,
}

impl Clock {
    pub fn period_ns(frequency: u32) -> u64 {
        1_000_000_000 / u64::from(frequency.max(1))
    }

    /// Opens the events, stopped, with the program that they run.
    pub(super) fn open(frequency: u32, program: BorrowedFd) -> Result<Self> {
        let limit = requirements::sysctl("perf_event_max_sample_rate").unwrap_or(i64::MAX);
        ensure!(
            i64::from(frequency) <= limit,
            "the kernel drops samples above {limit} Hz (kernel.perf_event_max_sample_rate)\n  \
             Give a lower -F, or raise that setting."
        );
        let period_ns = Self::period_ns(frequency);
        let mut attributes = perf::software_event(PERF_COUNT_SW_CPU_CLOCK);
        attributes.sample_period = period_ns;
        attributes.set_disabled(1);
        let events = perf::open_on_each_cpu(attributes)?.into_iter().map(File::from).collect();
        let clock = Self { events, period_ns };
        let attached = clock.control(ioctls::SET_BPF, program.as_raw_fd() as u32);
        attached.context("can't attach the clock's probe")?;
        Ok(clock)
    }

    pub fn start(&self) -> Result<()> {
        self.control(ioctls::ENABLE, 0).context("can't start the clock")
    }

    pub fn stop(&self) -> Result<()> {
        self.control(ioctls::DISABLE, 0).context("can't stop the clock")
    }

    /// The ticks that should have reached the probe, going by the time that the events have run.
    pub fn ticks_due(&self) -> u64 {
        let ticks = |mut event: &File| {
            let mut ran_ns = [0; 8];
            event
                .read_exact(&mut ran_ns)
                .map_or(0, |()| u64::from_ne_bytes(ran_ns) / self.period_ns)
        };
        self.events.iter().map(ticks).sum()
    }

    fn control(&self, call: unsafe fn(i32, u32) -> i32, argument: u32) -> io::Result<()> {
        for event in &self.events {
            // SAFETY: these calls take a perf event and an integer.
            if unsafe { call(event.as_raw_fd(), argument) } < 0 {
                return Err(io::Error::last_os_error());
            }
        }
        Ok(())
    }
}
