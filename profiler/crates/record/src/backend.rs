//! Where the recorder's inputs come from: the running kernel, or in tests a replay.

use crate::bpf::probes::{ProbeCounters, Probes, TaskIterator};
use crate::bpf::shared::Controls;
use crate::bpf::sideband::{Batch, SideBand};
use anyhow::Result;
use hotwait_common::message::Snapshot;
use std::os::fd::BorrowedFd;

pub trait Backend {
    /// By the probes' clock.
    fn now_ns(&self) -> u64;

    fn read_side_band(&mut self) -> Batch;

    /// Replaces the buffer's content by the ring's next message. Returns whether there was one.
    fn read_message(&mut self, buffer: &mut Vec<u8>) -> bool;

    /// The next few threads of a sweep over all of them. Empty at its end; a further call starts another.
    fn read_sweep(&mut self) -> Result<Vec<Snapshot>>;

    fn counters(&self) -> ProbeCounters;

    /// `None` where there are no probes to control.
    fn live(&mut self) -> Option<&mut Live>;
}

impl dyn Backend + '_ {
    pub fn probes(&mut self) -> Option<&mut Probes> {
        self.live().map(|live| &mut live.probes)
    }

    pub fn control<T>(&mut self, change: impl FnOnce(&Controls) -> T) -> Option<T> {
        self.probes().map(|probes| change(&probes.controls))
    }
}

/// The attached probes and perf's side-band.
pub struct Live {
    probes: Probes,
    side_band: SideBand,
    sweep: Option<TaskIterator>,
}

impl Live {
    pub fn new(probes: Probes, side_band: SideBand) -> Self {
        Self { probes, side_band, sweep: None }
    }

    /// One of these is readable when there is input.
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.side_band.descriptors().chain([self.probes.ring_descriptor()])
    }

    /// Starts or stops the clock and the counters.
    pub fn set_sampling(&self, is_on: bool) -> Result<()> {
        self.probes.clock.iter().try_for_each(|it| if is_on { it.start() } else { it.stop() })?;
        self.probes.overflows.iter().try_for_each(|it| it.run(is_on))
    }

    /// Without the side-band, a process's mappings are read from /proc when a stack needs them.
    pub fn follow_mappings(&mut self, follows: bool) -> Result<()> {
        self.side_band.pause(!follows)
    }

    /// Opens perf events on the CPUs that have come online. Returns how many those are.
    pub fn poll_cpus(&mut self) -> Result<usize> {
        let cpus = self.side_band.poll_cpus()?;
        for cpu in &cpus {
            self.probes.clock.iter_mut().try_for_each(|clock| clock.open_on(*cpu, false))?;
            self.probes.overflows.iter_mut().try_for_each(|it| it.open_on(*cpu, false))?;
        }
        Ok(cpus.len())
    }
}

impl Backend for Live {
    fn now_ns(&self) -> u64 {
        hotwait_sys::clock::now_ns()
    }

    fn read_side_band(&mut self) -> Batch {
        self.side_band.drain()
    }

    fn read_message(&mut self, buffer: &mut Vec<u8>) -> bool {
        self.probes.next_message(|bytes| bytes.clone_into(buffer)).is_some()
    }

    fn read_sweep(&mut self) -> Result<Vec<Snapshot>> {
        let mut sweep = self.sweep.take().map_or_else(|| self.probes.iterate_tasks(), Ok)?;
        let threads = sweep.next_threads()?;
        self.sweep = (!threads.is_empty()).then_some(sweep);
        Ok(threads)
    }

    fn counters(&self) -> ProbeCounters {
        self.probes.counters()
    }

    fn live(&mut self) -> Option<&mut Live> {
        Some(self)
    }
}
