//! The page faults of `--faults`, summed where they run through adjacent pages.

use super::collector::{Collector, Context, Input};
use super::events::{Event, EventQueue, SLOT_NS};
use crate::options::Options;
use crate::summary::Summary;
use anyhow::Result;
use hotwait_capture::ThreadId;
use hotwait_capture::schema::{self, Health, Measured, Segment, SegmentKind};
use hotwait_common::event::{Fault, FileMessage, source};
use hotwait_common::frame::CodeId;
use hotwait_common::message::tag;
use hotwait_sys::memory::page_bytes;
use rangemap::RangeMap;
use rustc_hash::FxHashMap;

/// Beyond this many they are forgotten, and one that comes again is defined again.
const KEPT_SEGMENTS: usize = 1 << 16;

pub struct FaultCollector {
    queue: EventQueue,
    /// Each thread's latest row in the chunk.
    rows: FxHashMap<ThreadId, usize>,
    segments: Segments,
}

impl Collector for FaultCollector {
    fn new(options: &Options, cx: &mut Context) -> Result<Option<Self>> {
        Ok(options.events.faults.then(|| {
            cx.recording.fault_page_bytes = page_bytes() as u32;
            let views = [source::MINOR_FAULT, source::MAJOR_FAULT].map(|it| (it, "faults"));
            Self {
                queue: EventQueue::new(views),
                rows: FxHashMap::default(),
                segments: Segments::default(),
            }
        }))
    }

    fn receive(&mut self, input: Input, _: &mut Context) {
        self.queue.receive(input);
        if let Input::Message(message) = input
            && let Some(file) = message.decode::<FileMessage>(tag::FILE)
        {
            let name = file.name.split(|byte| *byte == 0).next().unwrap_or_default();
            self.segments.files.insert(file.id, name.to_vec());
        }
    }

    fn resolve(&mut self, cx: &mut Context) {
        while let Some((message, event)) = self.queue.next(cx) {
            let is_major = message.source == source::MAJOR_FAULT;
            self.add(event, bytemuck::cast(message.detail), is_major, cx.capture.measured());
        }
    }

    fn end_chunk(&mut self, health: &mut Health, cx: &mut Context) -> Result<()> {
        self.rows.clear();
        self.segments.evict(|pid| cx.tracker.processes.knows(pid));
        self.queue.report_losses(health, cx)
    }

    fn finish(&mut self, summary: &mut Summary, cx: &mut Context) -> Result<()> {
        self.queue.summarize(summary, cx)
    }
}

impl FaultCollector {
    fn add(&mut self, event: Event, fault: Fault, is_major: bool, into: &mut Measured) {
        let (thread, stack, time_ns) = (event.thread.0, event.stack.0, event.time_ns);
        let (segment, address) = (self.segments.intern(event.pid, fault, into), fault.address);
        let page_of = |address: u64| address / page_bytes() as u64;
        let is_continued = |it: &&mut schema::Fault| {
            (it.stack, it.segment, it.is_major, it.time_ns / SLOT_NS)
                == (stack, segment, is_major, time_ns / SLOT_NS)
                && page_of(it.address) + it.pages == page_of(address)
        };
        let latest = self.rows.entry(event.thread).or_insert(usize::MAX);
        match into.faults.get_mut(*latest).filter(is_continued) {
            Some(row) => row.pages += 1,
            None => {
                *latest = into.faults.len();
                into.faults.push(schema::Fault {
                    thread,
                    stack,
                    time_ns,
                    segment,
                    address,
                    pages: 1,
                    is_major,
                });
            }
        }
    }
}

/// The mappings in which faults lie.
#[derive(Default)]
struct Segments {
    files: FxHashMap<CodeId, Vec<u8>>,
    numbers: FxHashMap<Segment, u32>,
    defined: u32,
    /// By pid, for the faults whose mapping could not be looked up.
    layouts: FxHashMap<u32, RangeMap<u64, u32>>,
}

impl Segments {
    fn intern(&mut self, pid: u32, fault: Fault, into: &mut Measured) -> u32 {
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
        let number = *self.numbers.entry(found).or_insert_with_key(|found| {
            into.segments.push(found.clone());
            self.defined += 1;
            self.defined - 1
        });
        if !addresses.is_empty() && layout.get(&fault.address) != Some(&number) {
            layout.insert(addresses, number);
        }
        number
    }

    fn evict(&mut self, is_alive: impl Fn(u32) -> bool) {
        self.layouts.retain(|pid, _| is_alive(*pid));
        if self.numbers.len() > KEPT_SEGMENTS {
            self.numbers.clear();
            self.layouts.clear();
        }
    }
}
