//! The sampling clock: a `cpu-clock` event on each CPU, which needs no PMU.

use super::perf::{self, control};
use anyhow::{Context, Result, ensure};
use hotwait_sys::procfs::sysctl;
use perf_event_open_sys::bindings::PERF_COUNT_SW_CPU_CLOCK;
use perf_event_open_sys::ioctls;
use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

pub struct Clock {
    /// By CPU.
    events: BTreeMap<u32, File>,
    program: OwnedFd,
    /// Of the events that have been replaced.
    earlier_ticks: u64,
    pub period_ns: u64,
}

impl Clock {
    pub fn period_ns(frequency: u32) -> u64 {
        1_000_000_000 / u64::from(frequency.max(1))
    }

    /// Opens the events, stopped, with the program that they run.
    pub(super) fn open(frequency: u32, program: BorrowedFd) -> Result<Self> {
        let limit = sysctl("perf_event_max_sample_rate").unwrap_or(i64::MAX);
        ensure!(
            i64::from(frequency) <= limit,
            "the kernel drops samples above {limit} Hz (kernel.perf_event_max_sample_rate)\n  \
             Give a lower -F, or raise that setting."
        );
        let (period_ns, program) = (Self::period_ns(frequency), program.try_clone_to_owned()?);
        let mut clock = Self { events: BTreeMap::new(), program, earlier_ticks: 0, period_ns };
        hotwait_sys::cpus::online()?.into_iter().try_for_each(|cpu| clock.open_on(cpu, true))?;
        Ok(clock)
    }

    /// A CPU that goes offline loses its event, and needs another when it returns.
    pub fn open_on(&mut self, cpu: u32, is_stopped: bool) -> Result<()> {
        let mut attributes = perf::software_event(PERF_COUNT_SW_CPU_CLOCK);
        attributes.sample_period = self.period_ns;
        attributes.set_disabled(is_stopped.into());
        let Some(event) = perf::open(attributes, cpu)? else { return Ok(()) };
        control(&event, ioctls::SET_BPF, self.program.as_raw_fd() as u32)
            .context("can't attach the clock's probe")?;
        self.earlier_ticks +=
            self.events.insert(cpu, event).map_or(0, |old| perf::read(&old) / self.period_ns);
        Ok(())
    }

    /// Of a clock that is running.
    pub fn set_frequency(&mut self, frequency: u32) -> Result<()> {
        self.earlier_ticks = self.ticks_due();
        self.period_ns = Self::period_ns(frequency);
        std::mem::take(&mut self.events).into_keys().try_for_each(|cpu| self.open_on(cpu, false))
    }

    pub fn start(&self) -> Result<()> {
        self.events
            .values()
            .try_for_each(|it| control(it, ioctls::ENABLE, 0))
            .context("can't start the clock")
    }

    pub fn stop(&self) -> Result<()> {
        self.events
            .values()
            .try_for_each(|it| control(it, ioctls::DISABLE, 0))
            .context("can't stop the clock")
    }

    /// The ticks that should have reached the probe, going by the time that the events have run.
    pub fn ticks_due(&self) -> u64 {
        self.earlier_ticks
            + self.events.values().map(|event| perf::read(event) / self.period_ns).sum::<u64>()
    }
}
