//! perf's side-band records: which process forks, execs and maps what, in order across the CPUs;
//! and which code the kernel has compiled.
//!
//! The kernel writes one record to each event that wants it, and older kernels pass on to the next event
//! what they changed in its header for the last: the flag for a build id, and the room for a time stamp on
//! compiled code. That would spoil another profiler's file, so neither is asked for where it does harm.
//! For the same reason, neither is believed unless it was asked for.

use super::shared;
use super::shared::Mapped;
use super::{perf, requirements};
use crate::process::Change;
use anyhow::{Context, Result};
use hotwait_binary::bytes::at;
use hotwait_symbolize::KernelCode;
use hotwait_sys::clock::now_ns;
use hotwait_sys::memory::page_bytes;
use hotwait_sys::region::{Identity, MapEvent, Region};
use nix::sched::{CpuSet, sched_getcpu, sched_setaffinity};
use nix::unistd::{Pid, gettid};
use perf_event_open_sys::bindings as abi;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::fs::File;
use std::mem::offset_of;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::Ordering;

const RING_BYTES: usize = 256 << 10;
/// With less room than this, a record with a long path may have been dropped.
const ROOM_FOR_ANY_RECORD: usize = 8 << 10;

pub struct Record {
    pub time_ns: u64,
    pub pid: u32,
    pub change: Change,
}

/// Everything up to one moment.
pub struct Batch {
    pub records: Vec<Record>,
    pub kernel_code: Vec<KernelCode>,
    /// Records were dropped at some time after this.
    pub lost_after_ns: Option<u64>,
}

struct Ring {
    event: File,
    /// It writes to the same memory, without time stamps.
    _kernel_code: File,
    memory: Mapped,
    /// How long the event had run at the last look.
    ran_ns: u64,
}

pub struct SideBand {
    /// By CPU.
    rings: BTreeMap<u32, Ring>,
    has_build_ids: bool,
    looked_ns: u64,
    /// A CPU has been without a ring at some time after this.
    deaf_after_ns: Option<u64>,
    /// Records stamped after the last batch's moment, which others may yet precede.
    early: Vec<Record>,
    drained_ns: u64,
}

impl SideBand {
    pub fn open() -> Result<Self> {
        let (rings, early) = Default::default();
        let has_build_ids = builds_each_header_anew();
        let mut side_band = Self {
            rings,
            has_build_ids,
            early,
            looked_ns: now_ns(),
            deaf_after_ns: None,
            drained_ns: now_ns(),
        };
        side_band.keep_up_with_cpus()?;
        side_band.deaf_after_ns = None;
        Ok(side_band)
    }

    /// Gives a ring to each CPU that is new, or has been offline and so lost its event. Returns those.
    pub fn keep_up_with_cpus(&mut self) -> Result<Vec<u32>> {
        let last_look_ns = std::mem::replace(&mut self.looked_ns, now_ns());
        let mut cpus = perf::online_cpus()?;
        cpus.retain(|cpu| {
            self.rings.get_mut(cpu).is_none_or(|ring| {
                let ran_ns = perf::read(&ring.event);
                std::mem::replace(&mut ring.ran_ns, ran_ns) == ran_ns
            })
        });
        for cpu in &cpus {
            // An event that stopped is noticed only at the second look after that.
            self.deaf_after_ns
                .get_or_insert(last_look_ns.saturating_sub(self.looked_ns - last_look_ns));
            self.open_on(*cpu)?;
        }
        Ok(cpus)
    }

    fn open_on(&mut self, cpu: u32) -> Result<()> {
        let mut attributes = perf::software_event(abi::PERF_COUNT_SW_DUMMY);
        attributes.clockid = libc::CLOCK_MONOTONIC;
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
            let memory = Mapped::new(event.as_fd(), page_bytes() + RING_BYTES)
                .context("can't map a perf ring: raise `ulimit -l`, or use sudo")?;
            perf::share_ring(&kernel_code, &event).context("can't share a perf ring")?;
            self.rings.insert(cpu, Ring { event, _kernel_code: kernel_code, memory, ran_ns: 0 });
        }
        Ok(())
    }

    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.rings.values().map(|ring| ring.event.as_fd())
    }

    /// Whatever led to a record was written before that record was stamped. So the records up to
    /// the moment before draining lack none of their causes.
    pub fn drain(&mut self) -> Batch {
        let moment_ns = now_ns();
        let mut records = std::mem::take(&mut self.early);
        let (mut has_lost, mut compiled) = (false, Vec::new());
        let believed = if self.has_build_ids { !0 } else { !abi::PERF_RECORD_MISC_MMAP_BUILD_ID };
        for ring in self.rings.values() {
            let bytes = take_all(&ring.memory, RING_BYTES);
            has_lost |= bytes.len() > RING_BYTES - ROOM_FOR_ANY_RECORD;
            let mut rest = &bytes[..];
            while let Some((kind, misc, body)) = next_record(&mut rest) {
                has_lost |= kind == abi::PERF_RECORD_LOST;
                if kind == abi::PERF_RECORD_KSYMBOL {
                    compiled.extend(parse_kernel_code(body));
                } else {
                    records.extend(parse(kind, misc & believed, body));
                }
            }
        }
        records.sort_by_key(|record| record.time_ns);
        self.early =
            records.split_off(records.partition_point(|record| record.time_ns <= moment_ns));
        let last_ns = std::mem::replace(&mut self.drained_ns, moment_ns);
        Batch {
            records,
            kernel_code: in_order(compiled),
            lost_after_ns: self.deaf_after_ns.take().or(has_lost.then_some(last_ns)),
        }
    }
}

/// What the side-band says of a mapping of this file. On overlayfs and btrfs `stat` says something else,
/// so the file is mapped for a moment, unread. This ties the calling thread to its CPU.
pub fn region_of(file: &File) -> Option<Region> {
    let (cpu, mut only) = (sched_getcpu().ok()?, CpuSet::new());
    only.set(cpu).and_then(|()| sched_setaffinity(Pid::from_raw(0), &only)).ok()?;
    let mut attributes = perf::software_event(abi::PERF_COUNT_SW_DUMMY);
    attributes.set_mmap_data(1);
    attributes.set_mmap2(1);
    let event = perf::open_for(attributes, -1, cpu as i32, None).ok()?;
    let ring_bytes = 4 * page_bytes();
    let ring = Mapped::new(event.as_fd(), page_bytes() + ring_bytes).ok()?;
    let address = shared::map_briefly(file.as_fd()).ok()?;
    let bytes = take_all(&ring, ring_bytes);
    let mut rest = &bytes[..];
    let records = std::iter::from_fn(|| next_record(&mut rest));
    let ours = records.filter(|(kind, _, body)| {
        *kind == abi::PERF_RECORD_MMAP2 && at(body, 4) == Some(gettid().as_raw())
    });
    ours.filter_map(|(.., body)| parse_mapping(0, body, 0))
        .filter(|it| it.addresses.contains(&address))
        .last()
}

/// The function is the mark of the kernels that do.
fn builds_each_header_anew() -> bool {
    let types = std::fs::read(requirements::BTF_PATH).unwrap_or_default();
    memchr::memmem::find(&types, b"\0perf_event_header__init\0").is_some()
}

/// Takes each piece of code, and whether the record is of its removal. What has been removed comes first:
/// a stack that is read later may still run through it, unless other code has taken its place.
fn in_order(records: Vec<(KernelCode, bool)>) -> Vec<KernelCode> {
    let mut balance = FxHashMap::<&KernelCode, i64>::default();
    for (code, is_removal) in &records {
        *balance.entry(code).or_default() += if *is_removal { -1 } else { 1 };
    }
    let mut added: Vec<_> = records.iter().filter(|it| !it.1).map(|it| it.0.clone()).collect();
    added.sort_by_key(|code| balance[code] > 0);
    added
}

fn take_all(ring: &Mapped, ring_bytes: usize) -> Vec<u8> {
    let tail = ring.word(offset_of!(abi::perf_event_mmap_page, data_tail));
    let head = ring.word(offset_of!(abi::perf_event_mmap_page, data_head)).load(Ordering::Acquire);
    let first = tail.load(Ordering::Relaxed);
    let (start, length) = (first as usize % ring_bytes, head.wrapping_sub(first) as usize);
    let before_wrap = length.min(ring_bytes - start);
    // SAFETY: the kernel leaves the bytes between the tail and the head alone.
    let bytes = unsafe {
        [
            ring.bytes(page_bytes() + start, before_wrap),
            ring.bytes(page_bytes(), length - before_wrap),
        ]
    };
    let bytes = bytes.concat();
    tail.store(head, Ordering::Release);
    bytes
}

fn next_record<'a>(rest: &mut &'a [u8]) -> Option<(u32, u32, &'a [u8])> {
    let (record, later) = rest.split_at_checked(at::<u16>(rest, 6)?.into())?;
    *rest = later;
    Some((at(record, 0)?, at::<u16>(record, 4)?.into(), record.get(8..)?))
}

fn parse(kind: u32, misc: u32, body: &[u8]) -> Option<Record> {
    let (body, time) = body.split_last_chunk()?;
    let time_ns = u64::from_ne_bytes(*time);
    // A task outside our PID namespace shows as 0.
    let pid = at(body, 0).filter(|pid| *pid != 0)?;
    let change = match kind {
        abi::PERF_RECORD_FORK => Change::Fork { parent: at(body, 4).filter(|it| *it != pid)? },
        abi::PERF_RECORD_COMM if misc & abi::PERF_RECORD_MISC_COMM_EXEC != 0 => Change::Exec,
        abi::PERF_RECORD_MMAP2 => Change::Map(parse_mapping(misc, body, time_ns)?),
        _ => return None,
    };
    Some(Record { time_ns, pid, change })
}

fn parse_mapping(misc: u32, body: &[u8], time_ns: u64) -> Option<Region> {
    let [start, length, file_offset]: [u64; 3] = at(body, 8)?;
    let identity = if misc & abi::PERF_RECORD_MISC_MMAP_BUILD_ID != 0 {
        Identity::BuildId(body.get(36..56)?.get(..at::<u8>(body, 32)?.into())?.to_vec())
    } else {
        let device = libc::makedev(at(body, 32)?, at(body, 36)?);
        Identity::Inode { device, number: at(body, 40)? }
    };
    let path = body.get(64..)?.split(|byte| *byte == 0).next()?;
    let region = Region::new(start..start.checked_add(length)?, file_offset, identity, path);
    Some(Region { event: Some(MapEvent { time_ns, generation: at(body, 48)? }), ..region })
}

/// With whether it is being removed.
fn parse_kernel_code(body: &[u8]) -> Option<(KernelCode, bool)> {
    let (start, bytes): (u64, u32) = (at(body, 0)?, at(body, 8)?);
    let [kind, flags] = at::<[u16; 2]>(body, 12)?.map(u32::from);
    let code = KernelCode {
        addresses: start..start.checked_add(bytes.into())?,
        name: String::from_utf8_lossy(body.get(16..)?.split(|byte| *byte == 0).next()?)
            .into_owned(),
        is_bpf: kind == abi::PERF_RECORD_KSYMBOL_TYPE_BPF,
    };
    Some((code, flags & abi::PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER != 0))
}
