//! Finishing a stack from its copy, with the same steps as the probes.

use super::copy::StackCopy;
use super::managed::copies::{self, HeapWords, Stepped};
use super::tracker::ProcessTracker;
use crate::process::Layout;
use hotwait_common::frame::{Frame, Incomplete, ModuleId};
use hotwait_common::unwind::{Step, Tables};
use std::cell::Cell;
use std::rc::Rc;

/// Each native library without frame pointers between managed frames takes one more.
const MAX_LOOKS_AHEAD: u32 = 8;

pub enum Outcome {
    Finished(Option<Incomplete>),
    /// Call again once this executable's table is there.
    Needs(ModuleId),
}

pub struct Unfinished {
    pub copy: StackCopy,
    layout: Rc<Layout>,
    /// Leaf first, and each with its part of the stack.
    pub frames: Vec<(Frame, std::ops::Range<u64>)>,
    heap: HeapWords,
    /// None is left once it has waited, as the process's memory then tells of another moment.
    looks_left: u32,
}

impl Unfinished {
    pub fn new(copy: StackCopy, layout: Rc<Layout>) -> Self {
        Self {
            copy,
            layout,
            frames: Vec::new(),
            heap: HeapWords::default(),
            looks_left: MAX_LOOKS_AHEAD,
        }
    }

    /// What it holds of a virtual machine's memory.
    pub fn heap_bytes(&self) -> usize {
        size_of::<[u64; 2]>() * self.heap.capacity()
    }

    /// Adds to its frames, until it holds `most`.
    pub fn unwind(&mut self, most: usize, tracker: &mut ProcessTracker) -> Outcome {
        let ProcessTracker { tables, managed: machines, .. } = tracker;
        let (process, tables) = (self.layout.program.exec_id, tables.of(&self.layout));
        let info = machines.info(process);
        while self.frames.len() < most {
            let (mut cursor, has_missed) = (self.copy.header.cursor, Cell::new(false));
            let heap = |address| {
                self.heap.get(&address).copied().unwrap_or_else(|| {
                    has_missed.set(true);
                    0
                })
            };
            let Stepped { step, frame, managed } =
                copies::step(&mut cursor, (&self.copy, &heap), &tables, &info);
            let needs_table = step == Step::NeedsTable;
            if (has_missed.get() || needs_table) && info.kind != 0 && self.looks_left > 0 {
                self.looks_left = if needs_table { 0 } else { self.looks_left - 1 };
                self.heap.extend(machines.look_ahead(&self.copy, &self.layout));
                continue;
            }
            let start = std::mem::replace(&mut self.copy.header.cursor, cursor).stack_pointer();
            self.frames.extend(frame.map(|frame| (frame, start..cursor.stack_pointer())));
            frame
                .zip(managed)
                .into_iter()
                .for_each(|(key, it)| machines.add_frame(process, key, it));
            match step {
                Step::Caller => {}
                Step::Root => return Outcome::Finished(None),
                Step::Failed(reason) => return Outcome::Finished(Some(reason)),
                Step::NeedsTable => {
                    self.looks_left = 0;
                    let mapping = tables.mapping_near(cursor.address());
                    let unmapped = Outcome::Finished(Some(Incomplete::UnmappedCode));
                    return mapping.map_or(unmapped, |mapping| Outcome::Needs(mapping.module));
                }
            }
        }
        Outcome::Finished(Some(Incomplete::TooDeep))
    }
}
