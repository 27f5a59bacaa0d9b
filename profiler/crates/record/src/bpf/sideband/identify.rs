//! Asking the side-band which file an open file is.

use super::records::mappings_by;
use super::ring::Ring;
use crate::bpf::{perf, shared};
use hotwait_sys::memory::page_bytes;
use hotwait_sys::region::Region;
use perf_event_open_sys::bindings as abi;
use rustix::thread::{CpuSet, gettid, sched_getcpu, sched_setaffinity};
use std::fs::File;
use std::os::fd::AsFd;

/// What the side-band says of a mapping of this file. On overlayfs and btrfs `stat` says something else,
/// so the file is mapped for a moment, unread. This ties the calling thread to its CPU.
pub fn region_of(file: &File) -> Option<Region> {
    let cpu = Some(sched_getcpu()).filter(|cpu| *cpu < CpuSet::MAX_CPU)?;
    let mut only = CpuSet::new();
    only.set(cpu);
    sched_setaffinity(None, &only).ok()?;
    let mut attributes = perf::software_event(abi::PERF_COUNT_SW_DUMMY);
    attributes.set_mmap_data(1);
    attributes.set_mmap2(1);
    let event = perf::open_for(attributes, -1, cpu as i32, None).ok()?;
    let ring = Ring::new(&event, 4 * page_bytes()).ok()?;
    let address = shared::map_briefly(file.as_fd()).ok()?;
    let bytes = ring.take_all();
    mappings_by(gettid().as_raw_pid(), &bytes).filter(|it| it.addresses.contains(&address)).last()
}
