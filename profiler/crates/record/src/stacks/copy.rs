//! Finishing a stack from its copy, with the same step as the probes.

use super::store::TableStore;
use crate::process::Layout;
use hotwait_binary::bytes::at;
use hotwait_common::frame::{CodeOffset, Frame, Incomplete, ModuleId, ProcessAddress};
use hotwait_common::managed::{self, Callee, ManagedFrame};
use hotwait_common::message::{CopyHeader, PAGE_BYTES};
use hotwait_common::runtimes::RuntimeInfo;
use hotwait_common::table::{Mapping, Rule};
use hotwait_common::unwind::{Cursor, Memory, Step, Tables};
use hotwait_runtimes::managed::RemoteMemory;
use rustc_hash::{FxHashMap, FxHashSet};
use std::cell::{Cell, RefCell};
use std::rc::Rc;

pub struct Unwound {
    pub frame: Frame,
    pub stack: std::ops::Range<u64>,
    /// What the frame is the key of, if it is one.
    pub managed: Option<Box<ManagedFrame>>,
}

type Page = Rc<[u8]>;

pub struct StackCopy {
    pub header: CopyHeader,
    /// `None` for one that could not be read.
    pages: Vec<Option<Page>>,
    /// What has been read of the process to follow its virtual machine's frames, by address.
    heap_words: RefCell<FxHashMap<u64, u64>>,
}

/// The pages of the copies that are kept. A thread's outer frames seldom change, so most are shared.
#[derive(Default)]
pub struct SharedPages(FxHashSet<Page>);

impl SharedPages {
    pub fn add(&mut self, copy: &mut StackCopy) {
        for page in copy.pages.iter_mut().flatten() {
            match self.0.get(page) {
                Some(known) => *page = Rc::clone(known),
                None => _ = self.0.insert(Rc::clone(page)),
            }
        }
    }

    pub fn bytes(&self) -> usize {
        self.0.len() * PAGE_BYTES
    }
}

impl Memory for StackCopy {
    fn word(&self, address: u64) -> Result<u64, Incomplete> {
        let CopyHeader { base, first_pages, second_base, .. } = self.header;
        let first_bytes = first_pages.saturating_mul(PAGE_BYTES as u64);
        let offset = match address.wrapping_sub(base) {
            offset if offset < first_bytes => offset,
            _ => address.wrapping_sub(second_base).saturating_add(first_bytes),
        } as usize;
        let page = self.pages.get(offset / PAGE_BYTES).ok_or(Incomplete::CopyTooShort)?;
        let page = page.as_ref().ok_or(Incomplete::UnreadableStack)?;
        at(page, offset % PAGE_BYTES).ok_or(Incomplete::BadFrame)
    }

    fn code(&self, address: u64) -> u64 {
        if address == self.header.cursor.first.pc { self.header.code } else { 0 }
    }
}

/// A process's virtual machine, as a copy's unwinding needs it.
pub struct Machine<'a> {
    pub info: RuntimeInfo,
    /// `None` once the copy is too old for what the process holds now.
    pub memory: Option<RemoteMemory<'a>>,
}

struct CopyAndHeap<'a> {
    copy: &'a StackCopy,
    heap: Option<&'a RemoteMemory<'a>>,
    /// Why a word of the stack was missing.
    error: Cell<Option<Incomplete>>,
}

impl Memory for CopyAndHeap<'_> {
    fn word(&self, address: u64) -> Result<u64, Incomplete> {
        self.copy.word(address).inspect_err(|error| self.error.set(Some(*error)))
    }

    fn peek(&self, address: u64) -> u64 {
        let mut words = self.copy.heap_words.borrow_mut();
        *words.entry(address).or_insert_with(|| self.heap.map_or(0, |heap| heap.peek(address)))
    }
}

/// One process's view of the tables. Without a store, every frame is left by its frame pointer.
pub struct ProcessTables<'a> {
    pub layout: &'a Layout,
    pub store: Option<&'a TableStore>,
    /// The same for each frame whose table is not there yet.
    pub guesses: bool,
}

impl Tables for ProcessTables<'_> {
    fn mapping_near(&self, address: ProcessAddress) -> Option<&Mapping> {
        self.layout.near(address)
    }

    fn may_be_anonymous_code(&self, address: ProcessAddress) -> bool {
        self.layout.has_code_at(address)
    }

    fn rule(&self, module: ModuleId, offset: CodeOffset) -> Option<&Rule> {
        self.store
            .map_or(Some(&Rule::FRAME_POINTER), |store| store.rule(module, offset))
            .or(self.guesses.then_some(&Rule::FRAME_POINTER))
    }
}

pub enum Outcome {
    Finished(Option<Incomplete>),
    /// Call again once this executable's table is there.
    Needs(ModuleId),
}

impl StackCopy {
    pub fn parse(message: &[u8]) -> Option<Self> {
        let (header, pages) = message.split_at_checked(size_of::<CopyHeader>())?;
        let header: CopyHeader = bytemuck::pod_read_unaligned(header);
        let pages_read = (u64::BITS - header.readable.leading_zeros()) as usize;
        let pages = pages.get(..pages_read * PAGE_BYTES)?.chunks(PAGE_BYTES).enumerate();
        let pages = pages.map(|(nth, page)| (header.readable >> nth & 1 != 0).then(|| page.into()));
        Some(Self { header, pages: pages.collect(), heap_words: RefCell::default() })
    }

    /// Beside its pages.
    pub fn heap_bytes(&self) -> usize {
        size_of::<[u64; 2]>() * self.heap_words.borrow().capacity()
    }

    /// Adds to `frames`, leaf first, until it holds `most`. Unless the tables guess, a later call goes on
    /// from where this one needed a table.
    pub fn unwind(
        &mut self,
        tables: &ProcessTables,
        machine: &Machine,
        frames: &mut Vec<Unwound>,
        most: usize,
    ) -> Outcome {
        let mut cursor = self.header.cursor;
        for _ in frames.len()..most {
            let (step, frame) = self.step(&mut cursor, tables, machine);
            frames.extend(frame);
            match step {
                Step::Caller => {}
                Step::Root => return Outcome::Finished(None),
                Step::Failed(reason) => return Outcome::Finished(Some(reason)),
                Step::NeedsTable => {
                    self.header.cursor = cursor;
                    let mapping = tables.mapping_near(cursor.address());
                    let unmapped = Outcome::Finished(Some(Incomplete::UnmappedCode));
                    return mapping.map_or(unmapped, |mapping| Outcome::Needs(mapping.module));
                }
            }
        }
        Outcome::Finished(Some(Incomplete::TooDeep))
    }

    fn step(
        &self,
        cursor: &mut Cursor,
        tables: &ProcessTables,
        machine: &Machine,
    ) -> (Step, Option<Unwound>) {
        // The probes' keys have a random seed, so these never meet them.
        const SEED: u64 = 0;
        let memory = CopyAndHeap { copy: self, heap: machine.memory.as_ref(), error: None.into() };
        let (mut callee, mut found, mut frame) =
            (Callee::at(cursor), ManagedFrame::default(), None);
        let step = match managed::step(&machine.info, cursor, &memory, &mut found) {
            // Other code may have taken the place of that which ran.
            Some(Step::Failed(reason)) => {
                return (Step::Failed(memory.error.get().unwrap_or(reason)), None);
            }
            Some(step) => step,
            None => cursor.step(tables, self, |it| frame = Some(it)),
        };
        callee.is_anonymous = frame.is_some_and(Frame::is_jit).into();
        managed::identify(&machine.info, &callee, cursor, &memory, &mut found);
        let managed = (found.kind != 0).then(|| Box::new(found));
        let frame = managed.as_ref().map(|it| it.key(SEED, self.header.pid)).or(frame);
        (
            step,
            frame.map(|frame| Unwound { frame, stack: callee.sp..cursor.stack_pointer(), managed }),
        )
    }
}
