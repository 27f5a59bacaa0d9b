//! Counters that run a probe as they overflow: an event on each CPU, as for the clock.

mod names;
mod sysfs;

pub use names::{Event, Family};

use super::shared::Mmap;
use super::{perf, syscall};
use anyhow::{Context, Result, anyhow};
use hotwait_common::event::source;
use hotwait_sys::memory::page_bytes;
use perf_event_open_sys::bindings::{self as abi, perf_event_attr};
use perf_event_open_sys::ioctls;
use std::fs::File;
use std::io::{self, Read};
use std::mem::offset_of;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::atomic::Ordering;

#[derive(Clone, Debug)]
pub struct Counter {
    /// As the user gave it.
    pub name: String,
    pub event: Event,
    pub period: u64,
}

pub fn has_pmu() -> bool {
    !sysfs::core_pmus(Path::new(sysfs::DEVICES)).is_empty()
}

impl Counter {
    pub fn of(event: Event) -> Self {
        Self { name: event.name.clone(), period: event.periods[1], event }
    }

    /// Says why it can't be sampled on any CPU, if it can't.
    pub fn check(&self) -> Result<()> {
        let (name, mut last_error) = (&self.name, None);
        for cpu in hotwait_sys::cpus::online()? {
            match self.open(-1, cpu as i32, None) {
                Ok(_) => return Ok(()),
                Err(error) => last_error = Some(error),
            }
        }
        Err(if self.event.family != Family::Software && !has_pmu() {
            anyhow!(
                "this machine has no hardware counters (no PMU: usual in virtual machines), so `{name}` can't be sampled\n  \
                 Clock sampling needs none: leave out --counter. `hotwait counters` lists what works here."
            )
        } else {
            let why = last_error.map_or(String::new(), |error| format!(" ({error})"));
            anyhow!(
                "this machine's PMU can't sample `{name}`{why}\n  `hotwait counters` lists what works here."
            )
        })
    }

    /// Without privileges, this goes by what a process may count of its own code.
    pub fn can_be_opened(&self) -> io::Result<()> {
        let mut cpus = hotwait_sys::cpus::online().unwrap_or_default().into_iter();
        let mut tries = cpus.by_ref().map(|cpu| self.open(-1, cpu as i32, None));
        match tries.find(|it| {
            it.as_ref().err().is_none_or(|it| it.kind() == io::ErrorKind::PermissionDenied)
        }) {
            Some(Ok(_)) => Ok(()),
            Some(Err(_)) => self.open(0, -1, None).map(drop),
            None => Err(io::ErrorKind::Unsupported.into()),
        }
    }

    /// Stopped.
    fn open(&self, task: i32, cpu: i32, leader: Option<&File>) -> io::Result<File> {
        let mut outcome = Err(io::ErrorKind::Unsupported.into());
        for code in &self.event.codes {
            let mut attributes = perf_event_attr {
                type_: code.kind,
                config: code.configs[0],
                ..perf::software_event(0)
            };
            (attributes.config1, attributes.config2) = (code.configs[1], code.configs[2]);
            attributes.sample_period = self.period;
            attributes.read_format =
                (abi::PERF_FORMAT_TOTAL_TIME_ENABLED | abi::PERF_FORMAT_TOTAL_TIME_RUNNING).into();
            // The kernel checks a group only for those of its members that would run.
            attributes.set_disabled(leader.is_none().into());
            attributes.set_exclude_kernel((task == 0).into());
            attributes.set_exclude_hv((task == 0).into());
            outcome = outcome.or_else(|_| perf::open_for(attributes, task, cpu, leader));
        }
        outcome
    }
}

/// Whether the PMU has room for all of these at once.
pub fn fit_together(counters: &[Counter]) -> bool {
    let cpu = hotwait_sys::cpus::online().unwrap_or_default().first().map_or(0, |cpu| *cpu as i32);
    let mut in_hardware = counters
        .iter()
        .filter(|it| it.event.family != Family::Software && it.open(-1, cpu, None).is_ok());
    let Some(Ok(leader)) = in_hardware.next().map(|first| first.open(-1, cpu, None)) else {
        return true;
    };
    // A stopped leader is left out of the kernel's check. It has no program, and nothing comes of its overflows.
    let _ = perf::control(&leader, ioctls::ENABLE, 0);
    in_hardware.map(|it| it.open(-1, cpu, Some(&leader))).collect::<io::Result<Vec<_>>>().is_ok()
}

struct CpuEvent {
    event: File,
    _link: OwnedFd,
    /// The probe takes every sample, so all that comes here is word that the kernel has throttled it.
    ring: Option<Mmap>,
}

/// What a counter has come to, on all CPUs and for all tasks.
#[derive(Default)]
pub struct Reading {
    pub count: u64,
    pub enabled_ns: u64,
    pub running_ns: u64,
    pub is_throttled: bool,
    /// Those that don't have this event.
    pub cpus_without: u64,
}

pub struct OpenCounter {
    pub counter: Counter,
    pub source: u32,
    opened: Vec<CpuEvent>,
    cpus_without: u64,
}

/// The user's counters, and the two of `--faults`.
pub struct PerfCounters {
    pub all: Vec<OpenCounter>,
    program: OwnedFd,
}

impl PerfCounters {
    pub(super) fn open(
        counters: &[Counter],
        with_faults: bool,
        program: BorrowedFd,
    ) -> Result<Self> {
        let faults = [("minor-faults", source::MINOR_FAULT), ("major-faults", source::MAJOR_FAULT)];
        let faults = faults.into_iter().filter(|_| with_faults).filter_map(|(name, source)| {
            Some((
                source,
                Counter { period: 1, name: "faults".to_owned(), event: Event::named(name)? },
            ))
        });
        let sampled = |(source, counter)| OpenCounter {
            counter,
            source,
            opened: Vec::new(),
            cpus_without: 0,
        };
        let all = (0..).zip(counters.iter().cloned()).chain(faults).map(sampled).collect();
        let mut counters = Self { all, program: program.try_clone_to_owned()? };
        hotwait_sys::cpus::online()?.into_iter().try_for_each(|cpu| counters.open_on(cpu, true))?;
        Ok(counters)
    }

    pub fn open_on(&mut self, cpu: u32, is_stopped: bool) -> Result<()> {
        for sampled in &mut self.all {
            let Ok(event) = sampled.counter.open(-1, cpu as i32, None) else {
                sampled.cpus_without += 1;
                continue;
            };
            let link = syscall::link_perf_event(
                self.program.as_fd(),
                event.as_fd(),
                sampled.source.into(),
            );
            let _link = link
                .with_context(|| format!("can't attach the probe of `{}`", sampled.counter.name))?;
            if !is_stopped {
                perf::control(&event, ioctls::ENABLE, 0).context("can't start a counter")?;
            }
            let ring = Mmap::new(event.as_fd(), 2 * page_bytes()).ok();
            sampled.opened.push(CpuEvent { event, _link, ring });
        }
        Ok(())
    }

    pub fn run(&self, runs: bool) -> Result<()> {
        let call = if runs { ioctls::ENABLE } else { ioctls::DISABLE };
        let mut all = self.all.iter().flat_map(|sampled| &sampled.opened);
        all.try_for_each(|it| perf::control(&it.event, call, 0))
            .context("can't start or stop a counter")
    }
}

impl OpenCounter {
    pub fn read(&self) -> Reading {
        let mut sum = Reading { cpus_without: self.cpus_without, ..Reading::default() };
        for CpuEvent { event, ring, .. } in &self.opened {
            let mut words = [0u64; 3];
            // One whose CPU has gone offline adds nothing.
            let _ = (&*event).read_exact(bytemuck::cast_slice_mut(&mut words));
            sum.count += words[0];
            sum.enabled_ns += words[1];
            sum.running_ns += words[2];
            let head = |ring: &Mmap| {
                ring.word(offset_of!(abi::perf_event_mmap_page, data_head)).load(Ordering::Acquire)
            };
            sum.is_throttled |= ring.as_ref().is_some_and(|ring| head(ring) != 0);
        }
        sum
    }
}
