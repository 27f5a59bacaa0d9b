//! A file's code that has been copied to anonymous memory at its own address, as loaders do to put it on
//! huge pages. It counts as the file's once the bytes are seen to match.

use super::executable::Executables;
use super::program::ExecId;
use hotwait_binary::elf::Image;
use hotwait_common::frame::ProcessAddress;
use hotwait_common::table::Mapping;
use hotwait_sys::files;
use hotwait_sys::region::Region;
use std::fs::File;
use std::os::unix::fs::FileExt;

const PIECE_BYTES: u64 = 4096;
/// Of longer code, so many pieces are compared, evenly spread from its first byte to its last.
const MAX_PIECES: u64 = 64;
/// The memory may be executable before the copy is made.
const TIME_TO_COPY_NS: u64 = 1_000_000_000;
const CHECK_INTERVAL_NS: u64 = 2_000_000;
/// A JIT may fill the place of a library that was unloaded with thousands, which get one check each.
pub const MAX_WAITING: usize = 16;

/// Anonymous code in the place of a file's.
#[derive(Clone, Copy)]
pub struct Candidate {
    pub pid: u32,
    pub exec_id: ExecId,
    /// As the file would have it.
    pub mapping: Mapping,
    pub since_ns: u64,
    next_check_ns: u64,
}

pub enum Verdict {
    Same,
    Other,
    NotYet,
}

impl Candidate {
    pub fn new(pid: u32, exec_id: ExecId, mapping: Mapping, since_ns: u64) -> Self {
        Self { pid, exec_id, mapping, since_ns, next_check_ns: 0 }
    }

    pub fn in_fork(self, pid: u32) -> Self {
        Self { pid, next_check_ns: 0, ..self }
    }

    pub fn check(&mut self, now_ns: u64, executables: &mut Executables) -> Verdict {
        if now_ns < self.next_check_ns {
            return Verdict::NotYet;
        }
        self.next_check_ns = now_ns + CHECK_INTERVAL_NS;
        match is_copy(self.pid, self.mapping, executables) {
            Some(true) => Verdict::Same,
            Some(false) if now_ns < self.since_ns + TIME_TO_COPY_NS => Verdict::NotYet,
            _ => Verdict::Other,
        }
    }
}

/// Where a file's code would lie, going by any other part of it that is mapped.
pub fn code_beside(tid: u32, region: &Region, executables: &mut Executables) -> Vec<Mapping> {
    let Some(module) = executables.module_of(tid, region) else { return Vec::new() };
    let image = &executables[module].image;
    let page = region.file_offset
        ..region.file_offset.saturating_add(hotwait_sys::memory::page_bytes() as u64);
    // Two segments may share a page of the file.
    let segments = image
        .segments
        .iter()
        .filter(|it| it.in_file.start < page.end && page.start < it.in_file.end);
    let mut found = Vec::new();
    for segment in segments {
        let address =
            segment.addresses.start.wrapping_add(page.start).wrapping_sub(segment.in_file.start);
        let bias = region.addresses.start.wrapping_sub(address);
        found.extend(image.code().map(|code| Mapping {
            start: ProcessAddress(code.addresses.start.wrapping_add(bias)),
            end: ProcessAddress(code.addresses.end.wrapping_add(bias)),
            offset_at_start: code.addresses.start.wrapping_sub(image.code_base) as u32,
            module,
        }));
    }
    found.retain(|it| it.start < it.end);
    found
}

/// Whether a thread's memory holds what the mapping would. `None` where either can't be read.
pub fn is_copy(tid: u32, mapping: Mapping, executables: &mut Executables) -> Option<bool> {
    let held = executables.hold(mapping.module)?.clone();
    let image = executables[mapping.module].image.clone();
    files::with_timeout(files::TIMEOUT, move || compare(&held.file, &image, tid, mapping))?
}

fn compare(file: &File, image: &Image, tid: u32, mapping: Mapping) -> Option<bool> {
    // A mapping's first and last pages reach beyond the code, and a loader need not copy that.
    let last = ProcessAddress(mapping.end.0 - 1);
    let end = image.address_of(mapping.offset_of(last)).checked_add(1)?;
    let (start, bias) =
        (end.saturating_sub(mapping.end.0 - mapping.start.0), mapping.end.0.wrapping_sub(end));
    let code = image.code().find(|it| it.addresses.start < end && start < it.addresses.end)?;
    let (start, end) = (start.max(code.addresses.start), end.min(code.addresses.end));

    let memory = File::open(format!("/proc/{tid}/mem")).ok()?;
    let length = PIECE_BYTES.min(end.checked_sub(start)?);
    let pieces = (end - start).div_ceil(PIECE_BYTES).min(MAX_PIECES);
    let (mut theirs, mut files) = (vec![0; length as usize], vec![0; length as usize]);
    for nth in 0..pieces {
        let address = start + (end - start - length).checked_mul(nth)? / (pieces - 1).max(1);
        memory.read_exact_at(&mut theirs, address.wrapping_add(bias)).ok()?;
        file.read_exact_at(
            &mut files,
            code.in_file.start.checked_add(address - code.addresses.start)?,
        )
        .ok()?;
        if theirs != files {
            return Some(false);
        }
    }
    Some(pieces > 0)
}
