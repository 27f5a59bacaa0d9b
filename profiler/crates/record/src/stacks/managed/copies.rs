//! A virtual machine's frames in a stack's copy. Its steps also read the process, which has moved on
//! since. So all that they are likely to need is read at once, and kept while the copy waits for tables.

use crate::stacks::copy::StackCopy;
use hotwait_common::frame::{
    CodeOffset, Frame, Incomplete, MAX_USER_FRAMES, ModuleId, ProcessAddress,
};
use hotwait_common::managed::{self, Callee, ManagedFrame};
use hotwait_common::runtimes::RuntimeInfo;
use hotwait_common::table::{Mapping, Rule};
use hotwait_common::unwind::{Cursor, Memory, Step, Tables};
use rustc_hash::FxHashMap;
use std::cell::{Cell, RefCell};

/// The probes' keys have a random seed, so these never meet them.
const SEED: u64 = 0;

/// What has been read of the process, by address.
pub type HeapWords = FxHashMap<u64, u64>;

pub struct Stepped {
    pub step: Step,
    pub frame: Option<Frame>,
    /// What the frame is the key of, if it is one.
    pub managed: Option<ManagedFrame>,
}

struct CopyAndHeap<'a> {
    copy: &'a StackCopy,
    heap: &'a dyn Fn(u64) -> u64,
    /// Why a word of the stack was missing.
    error: Cell<Option<Incomplete>>,
}

impl Memory for CopyAndHeap<'_> {
    fn word(&self, address: u64) -> Result<u64, Incomplete> {
        self.copy.word(address).inspect_err(|error| self.error.set(Some(*error)))
    }

    fn peek(&self, address: u64) -> u64 {
        (self.heap)(address)
    }
}

/// As the probes' step.
pub fn step(
    cursor: &mut Cursor,
    (copy, heap): (&StackCopy, &dyn Fn(u64) -> u64),
    tables: &impl Tables,
    info: &RuntimeInfo,
) -> Stepped {
    let memory = CopyAndHeap { copy, heap, error: None.into() };
    let (mut callee, mut found, mut frame) = (Callee::default(), ManagedFrame::default(), None);
    let step = match managed::step(info, &mut callee, cursor, tables, &memory, &mut found) {
        // It has no frame, as other code may have taken the place of that which ran.
        Some(Step::Failed(reason)) => {
            return Stepped {
                step: Step::Failed(memory.error.get().unwrap_or(reason)),
                frame,
                managed: None,
            };
        }
        Some(step) if step != Step::NeedsTable => step,
        _ => cursor.step(tables, copy, |it| frame = Some(it)),
    };
    callee.is_anonymous = frame.is_some_and(Frame::is_jit).into();
    managed::identify(info, &mut callee, cursor, &memory, &mut found);
    let managed = Some(found).filter(|it| it.kind != 0);
    Stepped { step, frame: managed.map(|it| it.key(SEED, copy.header.pid)).or(frame), managed }
}

/// A process's files, by address, as if all of their code kept the frame pointer. A virtual machine's does.
pub struct FramePointers(pub Vec<Mapping>);

impl Tables for FramePointers {
    fn mapping_near(&self, address: ProcessAddress) -> Option<&Mapping> {
        self.0[..self.0.partition_point(|it| it.start <= address)].last()
    }

    fn may_be_anonymous_code(&self, _: ProcessAddress) -> bool {
        true
    }

    fn rule(&self, _: ModuleId, _: CodeOffset) -> Option<&Rule> {
        Some(&Rule::FRAME_POINTER)
    }
}

/// Walks the rest of the stack without tables. Returns what that has read, and the frames that it met.
pub fn look_ahead(
    mut cursor: Cursor,
    copy: &StackCopy,
    tables: &FramePointers,
    info: &RuntimeInfo,
    process: &impl Memory,
) -> (HeapWords, Vec<(Frame, ManagedFrame)>) {
    let (words, mut frames) = (RefCell::new(HeapWords::default()), Vec::new());
    let heap =
        |address| *words.borrow_mut().entry(address).or_insert_with(|| process.peek(address));
    for _ in 0..MAX_USER_FRAMES {
        let Stepped { step, frame, managed } = self::step(&mut cursor, (copy, &heap), tables, info);
        frames.extend(frame.zip(managed));
        if step != Step::Caller {
            break;
        }
    }
    (words.into_inner(), frames)
}
