//! perf's side-band records: which process forks, execs and maps what, in order across the CPUs;
//! and which code the kernel has compiled.
//!
//! The kernel writes one record to each event that wants it, and older kernels pass on to the next event
//! what they changed in its header for the last: the flag for a build id, and the room for a time stamp on
//! compiled code. That would spoil another profiler's file, so neither is asked for where it does harm.
//! For the same reason, neither is believed unless it was asked for.

mod identify;
mod records;
mod ring;

pub use identify::region_of;
pub use records::{Change, Record};

use super::kernel::KernelInfo;
use super::perf;
use anyhow::{Context, Result};
use hotwait_symbolize::KernelCode;
use hotwait_sys::clock::now_ns;
use linux_perf_data::linux_perf_event_reader::RecordType;
use perf_event_open_sys::{bindings as abi, ioctls};
use ring::Ring;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};

const RING_BYTES: usize = 256 << 10;
/// With less room than this, a record with a long path may have been dropped.
const ROOM_FOR_ANY_RECORD: usize = 8 << 10;

/// Everything up to one moment.
pub struct Batch {
    pub records: Vec<Record>,
    pub kernel_code: Vec<KernelCode>,
    /// Records were dropped at some time after this.
    pub lost_after_ns: Option<u64>,
}

struct CpuEvents {
    event: File,
    /// It writes to the same memory, without time stamps.
    _kernel_code: File,
    ring: Ring,
    /// How long the event had run at the last poll.
    ran_ns: u64,
}

pub struct SideBand {
    /// By CPU.
    cpus: BTreeMap<u32, CpuEvents>,
    has_build_ids: bool,
    polled_ns: u64,
    /// A CPU has been without a ring at some time after this.
    unwatched_after_ns: Option<u64>,
    /// Records stamped after the last batch's moment, which others may yet precede.
    early: Vec<Record>,
    drained_ns: u64,
}

impl SideBand {
    pub fn open() -> Result<Self> {
        let (cpus, early) = Default::default();
        let has_build_ids = KernelInfo::get()?.has_separate_sideband_headers;
        let mut side_band = Self {
            cpus,
            has_build_ids,
            early,
            polled_ns: now_ns(),
            unwatched_after_ns: None,
            drained_ns: now_ns(),
        };
        side_band.poll_cpus()?;
        side_band.unwatched_after_ns = None;
        Ok(side_band)
    }

    /// Gives a ring to each CPU that is new, or has been offline and so lost its event. Returns those.
    pub fn poll_cpus(&mut self) -> Result<Vec<u32>> {
        let last_poll_ns = std::mem::replace(&mut self.polled_ns, now_ns());
        let mut cpus = hotwait_sys::cpus::online()?;
        cpus.retain(|cpu| {
            self.cpus.get_mut(cpu).is_none_or(|events| {
                let ran_ns = perf::read(&events.event);
                std::mem::replace(&mut events.ran_ns, ran_ns) == ran_ns
            })
        });
        for cpu in &cpus {
            // An event that stopped is noticed only at the second poll after that.
            self.unwatched_after_ns
                .get_or_insert(last_poll_ns.saturating_sub(self.polled_ns - last_poll_ns));
            self.open_on(*cpu)?;
        }
        Ok(cpus)
    }

    fn open_on(&mut self, cpu: u32) -> Result<()> {
        let mut attributes = perf::software_event(abi::PERF_COUNT_SW_DUMMY);
        attributes.clockid = rustix::time::ClockId::Monotonic as i32;
        attributes.wakeup_watermark = 1;
        attributes.set_watermark(1);
        attributes.set_use_clockid(1);
        let mut for_kernel_code = attributes;
        for_kernel_code.set_ksymbol(1);
        attributes.sample_type = abi::PERF_SAMPLE_TIME.into();
        attributes.set_sample_id_all(1);
        attributes.set_mmap(1);
        attributes.set_mmap2(1);
        attributes.set_build_id(self.has_build_ids.into());
        attributes.set_comm(1);
        attributes.set_comm_exec(1);
        attributes.set_task(1);
        attributes.read_format = abi::PERF_FORMAT_TOTAL_TIME_RUNNING.into();
        let events = perf::open(attributes, cpu)?.zip(perf::open(for_kernel_code, cpu)?);
        if let Some((event, kernel_code)) = events {
            let ring = Ring::new(&event, RING_BYTES)
                .context("can't map a perf ring: raise `ulimit -l`, or use sudo")?;
            perf::share_ring(&kernel_code, &event).context("can't share a perf ring")?;
            self.cpus.insert(cpu, CpuEvents { event, _kernel_code: kernel_code, ring, ran_ns: 0 });
        }
        Ok(())
    }

    /// Meanwhile the kernel drops all records, and wakes nobody.
    pub fn pause(&mut self, is_paused: bool) -> Result<()> {
        if !is_paused {
            self.unwatched_after_ns.get_or_insert(now_ns());
        }
        let pause =
            |it: &CpuEvents| perf::control(&it.event, ioctls::PAUSE_OUTPUT, is_paused.into());
        self.cpus.values().try_for_each(pause).context("can't pause a perf ring")
    }

    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.cpus.values().map(|events| events.event.as_fd())
    }

    /// Whatever led to a record was written before that record was stamped. So the records up to
    /// the moment before draining lack none of their causes.
    pub fn drain(&mut self) -> Batch {
        let moment_ns = now_ns();
        let mut records = std::mem::take(&mut self.early);
        let (mut has_lost, mut compiled) = (false, Vec::new());
        for events in self.cpus.values() {
            let bytes = events.ring.take_all();
            has_lost |= bytes.len() > RING_BYTES - ROOM_FOR_ANY_RECORD;
            for record in records::split(&bytes, self.has_build_ids) {
                match record.kind {
                    RecordType::LOST => has_lost = true,
                    RecordType::KSYMBOL => compiled.extend(record.kernel_code()),
                    _ => records.extend(record.change()),
                }
            }
        }
        records.sort_by_key(|record| record.time_ns);
        self.early =
            records.split_off(records.partition_point(|record| record.time_ns <= moment_ns));
        let last_ns = std::mem::replace(&mut self.drained_ns, moment_ns);
        Batch {
            records,
            kernel_code: removed_first(compiled),
            lost_after_ns: self.unwatched_after_ns.take().or(has_lost.then_some(last_ns)),
        }
    }
}

/// Takes each piece of code, and whether the record is of its removal. What has been removed comes first:
/// a stack that is read later may still run through it, unless other code has taken its place.
fn removed_first(records: Vec<(KernelCode, bool)>) -> Vec<KernelCode> {
    let mut balance = FxHashMap::<&KernelCode, i64>::default();
    for (code, is_removal) in &records {
        *balance.entry(code).or_default() += if *is_removal { -1 } else { 1 };
    }
    let mut added: Vec<_> = records.iter().filter(|it| !it.1).map(|it| it.0.clone()).collect();
    added.sort_by_key(|code| balance[code] > 0);
    added
}
