//! Counters' overflows and page faults, summed where they lie close together.

use super::Seen;
use hotwait_capture::scaled;
use hotwait_capture::schema;
use hotwait_capture::schema::{Measured, Segment, SegmentKind};
use hotwait_common::event::{Fault, FileMessage, Overflow};
use hotwait_common::frame::CodeId;
use rangemap::RangeMap;
use rustc_hash::FxHashMap;

/// Events are summed only within one slot of this length.
const SLOT_NS: u64 = 10_000_000;
/// Beyond this many they are forgotten, and one that comes again is defined again.
const KEPT_SEGMENTS: usize = 1 << 16;

#[derive(Default)]
pub struct Tallies {
    /// By thread, stack and counter: the latest row in the chunk.
    overflows: FxHashMap<(u32, u32, u32), usize>,
    /// By thread.
    faults: FxHashMap<u32, usize>,
    files: FxHashMap<CodeId, Vec<u8>>,
    segments: FxHashMap<Segment, u32>,
    segments_defined: u32,
    /// By pid, for the faults whose mapping could not be looked up.
    layouts: FxHashMap<u32, RangeMap<u64, u32>>,
}

impl Tallies {
    pub fn add_overflow(
        &mut self,
        seen: Seen,
        counter: u32,
        period: u64,
        overflow: Overflow,
        into: &mut Measured,
    ) {
        let Seen { thread, stack, time_ns, .. } = seen;
        let count =
            scaled(period, overflow.enabled_ns.max(1), overflow.running_ns.max(1)).max(period);
        let row = self.overflows.entry((thread, stack, counter)).or_insert(usize::MAX);
        match into.overflows.get_mut(*row).filter(|it| it.time_ns / SLOT_NS == time_ns / SLOT_NS) {
            Some(row) => (row.samples, row.count) = (row.samples + 1, row.count + count),
            None => {
                *row = into.overflows.len();
                into.overflows.push(schema::Overflow {
                    thread,
                    stack,
                    time_ns,
                    counter,
                    samples: 1,
                    count,
                });
            }
        }
    }

    pub fn add_file(&mut self, message: &FileMessage) {
        self.files.insert(
            message.id,
            message.name.split(|byte| *byte == 0).next().unwrap_or_default().to_vec(),
        );
    }

    pub fn add_fault(&mut self, seen: Seen, fault: Fault, is_major: bool, into: &mut Measured) {
        let Seen { thread, stack, time_ns, pid, .. } = seen;
        let segment = self.segment(pid, fault, into);
        let page_of = |address: u64| address / hotwait_sys::memory::page_bytes() as u64;
        let goes_on = |it: &&mut schema::Fault| {
            (it.stack, it.segment, it.is_major, it.time_ns / SLOT_NS)
                == (stack, segment, is_major, time_ns / SLOT_NS)
                && page_of(it.address) + it.pages == page_of(fault.address)
        };
        let row = self.faults.entry(thread).or_insert(usize::MAX);
        match into.faults.get_mut(*row).filter(goes_on) {
            Some(row) => row.pages += 1,
            None => {
                *row = into.faults.len();
                into.faults.push(schema::Fault {
                    thread,
                    stack,
                    time_ns,
                    segment,
                    address: fault.address,
                    pages: 1,
                    is_major,
                });
            }
        }
    }

    fn segment(&mut self, pid: u32, fault: Fault, into: &mut Measured) -> u32 {
        let layout = self.layouts.entry(pid).or_default();
        let Fault { start, end, .. } = fault;
        let found = match SegmentKind::try_from(fault.kind as i32).unwrap_or(SegmentKind::Unknown) {
            SegmentKind::Unknown => match layout.get(&fault.address) {
                Some(known) => return *known,
                None => Segment::default(),
            },
            kind => {
                let name =
                    self.files.get(&fault.file).filter(|_| kind == SegmentKind::File).cloned();
                Segment { kind: kind.into(), start, end, name: name.unwrap_or_default() }
            }
        };
        let addresses = found.start..found.end;
        let number = *self.segments.entry(found).or_insert_with_key(|found| {
            into.segments.push(found.clone());
            self.segments_defined += 1;
            self.segments_defined - 1
        });
        if !addresses.is_empty() && layout.get(&fault.address) != Some(&number) {
            layout.insert(addresses, number);
        }
        number
    }

    pub fn end_chunk(&mut self, is_alive: impl Fn(u32) -> bool) {
        self.overflows.clear();
        self.faults.clear();
        self.layouts.retain(|pid, _| is_alive(*pid));
        if self.segments.len() > KEPT_SEGMENTS {
            self.segments.clear();
            self.layouts.clear();
        }
    }
}
