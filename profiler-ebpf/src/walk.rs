//! The loop over a process's frames.
//!
//! A frame that this CPU has met before takes no search and no call: its rule comes from a cache,
//! and its return address from a piece of the stack that was read for several frames at once.

use crate::atomic;
use crate::maps::{MAPPINGS, MEMOS, MODULES, ROWS, RULES, setting};
use crate::repeat::{GO_ON, STOP, repeat};
use crate::scratch::{STACK_POINTERS, Scratch};
use crate::stack::Source;
use hotwait_common::frame::{
    CodeOffset, Frame, Incomplete, MAX_USER_FRAMES, ModuleId, ProcessAddress,
};
use hotwait_common::message::PAGE_BYTES;
use hotwait_common::table::{
    AddressSpace, MAPPING_BITS, Mapping, ROW_BITS, Row, Rule, SEGMENT_BITS, Shortcut, Span, bisect,
};
use hotwait_common::unwind::{Memory, Step, Tables};

const KNOWN_BITS: u32 = 12;
const PIECE_WORDS: usize = 128;
/// A piece starts this far below the word that is asked for, where saved registers lie.
const BYTES_BEFORE: u64 = 48;
/// Each costs the verifier time, and each round of the loop costs a call.
const SHORTCUTS_IN_A_ROUND: usize = 6;
/// A frame may take two reads before its step.
const MAX_ROUNDS: u32 = 3 * MAX_USER_FRAMES as u32;

#[repr(C)]
struct Known {
    /// The address, mixed with the digest of the mappings in which it has this meaning.
    key: u64,
    frame: Frame,
    shortcut: Shortcut,
}

#[repr(C)]
pub struct Memo {
    piece_base: u64,
    piece_words: u64,
    piece: [u64; PIECE_WORDS],
    known: [Known; 1 << KNOWN_BITS],
}

impl Memo {
    #[inline(always)]
    fn get(number: u32) -> Option<&'static mut Self> {
        // SAFETY: an array's entry lives as long as the program, and goes with a claimed slot.
        MEMOS.get_ptr_mut(number).map(|memo| unsafe { &mut *memo })
    }

    #[inline(always)]
    fn place_of(key: u64) -> usize {
        (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - KNOWN_BITS)) as usize
    }

    #[inline(always)]
    fn word(&self, address: u64) -> Option<u64> {
        // An address that is not aligned lands far outside.
        let index = address.wrapping_sub(self.piece_base).rotate_right(3);
        (index < self.piece_words).then(|| self.piece[index as usize % PIECE_WORDS])
    }

    /// A read is all or nothing, so it stays inside the word's page.
    #[inline(always)]
    fn read_around(&mut self, address: u64, source: impl Source) -> bool {
        let in_page = address % PAGE_BYTES as u64;
        let before = in_page.min(BYTES_BEFORE);
        let bytes = (PAGE_BYTES as u64 - in_page + before).min(size_of_val(&self.piece) as u64);
        self.piece_base = address - before;
        let is_read = address.is_multiple_of(8)
            && source.read_user(self.piece.as_mut_ptr().cast(), bytes as u32, self.piece_base);
        self.piece_words = if is_read { bytes / 8 } else { 0 };
        is_read
    }
}

struct UserStack<S>(S);

impl<S: Source> Memory for UserStack<S> {
    #[inline(always)]
    fn word(&self, address: u64) -> Result<u64, Incomplete> {
        let mut word = 0u64;
        let is_read = self.0.read_user((&raw mut word).cast(), 8, address);
        if is_read { Ok(word) } else { Err(Incomplete::UnreadableStack) }
    }
}

/// The shared arrays, seen through one process's mappings; and the memo that learns from them.
struct KernelTables<'a>(&'a AddressSpace, &'a u32);

impl Tables for KernelTables<'_> {
    #[inline(always)]
    fn mapping_near(&self, address: ProcessAddress) -> Option<&Mapping> {
        MAPPINGS.get(mapping_index(self.0.mappings.first, self.0.mappings.count, address))
    }

    #[inline(always)]
    fn may_be_anonymous_code(&self, _: ProcessAddress) -> bool {
        self.0.has_anonymous_code != 0
    }

    #[inline(always)]
    fn rule(&self, module: ModuleId, offset: CodeOffset) -> Option<&Rule> {
        if setting!(frame_pointers_only) != 0 {
            return Some(&Rule::FRAME_POINTER);
        }
        RULES.get(row(row_index(module, offset))?.rule)
    }

    #[inline(always)]
    fn note(&self, address: ProcessAddress, frame: Frame, rule: &Rule) {
        learn(*self.1, address.0 ^ self.0.digest, frame, rule);
    }
}

#[inline(never)]
fn learn(memo: u32, key: u64, frame: Frame, rule: &Rule) {
    if let Some((memo, shortcut)) = Memo::get(memo).zip(Shortcut::of(rule)) {
        memo.known[Memo::place_of(key)] = Known { key, frame, shortcut };
    }
}

#[inline(always)]
fn row(index: u32) -> Option<&'static Row> {
    ROWS.get_value(index >> SEGMENT_BITS, &(index % (1 << SEGMENT_BITS))).map(bytemuck::cast_ref)
}

/// The searches are functions of their own, so that their many exits meet again for the verifier.
#[inline(never)]
fn mapping_index(first: u32, count: u32, address: ProcessAddress) -> u32 {
    let is_before = |index| Some(MAPPINGS.get(index)?.start <= address);
    bisect(Span { first, count }, MAPPING_BITS, is_before).unwrap_or(u32::MAX)
}

#[inline(never)]
fn row_index(module: ModuleId, offset: CodeOffset) -> u32 {
    let Some(rows) = MODULES.get(module.0) else { return u32::MAX };
    // One load: the recorder may be publishing this very table.
    // SAFETY: a `Span` is eight aligned bytes of plain data.
    let rows = bytemuck::cast(atomic::load(unsafe { &*core::ptr::from_ref(rows).cast() }));
    bisect(rows, ROW_BITS, |index| Some(row(index)?.start <= offset)).unwrap_or(u32::MAX)
}

#[repr(C)]
struct Walk<'a, S> {
    scratch: &'a mut Scratch,
    source: S,
}

/// Adds the frames from the scratch's cursor on to its stack.
#[inline(always)]
pub fn walk<S: Source>(source: S, scratch: &mut Scratch) {
    // This stands unless a step ends the walk first.
    scratch.stack.header.incomplete = Incomplete::TooDeep as u32;
    scratch.frames_end = scratch.stack.header.frames + MAX_USER_FRAMES as u32;
    if let Some(memo) = Memo::get(scratch.memo) {
        memo.piece_words = 0;
    }
    repeat(MAX_ROUNDS, round::<S>, &mut Walk { scratch, source });
}

extern "C" fn round<S: Source>(_: u64, walk: &mut Walk<S>) -> u64 {
    let scratch = &mut *walk.scratch;
    let has_room = scratch.stack.header.frames + SHORTCUTS_IN_A_ROUND as u32 <= scratch.frames_end;
    if has_room
        && scratch.cursor.knows_stack_pointer()
        && let Some(memo) = Memo::get(scratch.memo)
    {
        match take_shortcuts(scratch, memo) {
            Halt::Tired => return GO_ON,
            Halt::Root => return STOP,
            Halt::Lacks(address) if memo.read_around(address, walk.source) => return GO_ON,
            Halt::Lacks(_) | Halt::Unknown => {}
        }
    }
    step(walk)
}

enum Halt {
    Tired,
    Root,
    /// A word of the stack.
    Lacks(u64),
    Unknown,
}

#[inline(always)]
fn take_shortcuts(scratch: &mut Scratch, memo: &Memo) -> Halt {
    for _ in 0..SHORTCUTS_IN_A_ROUND {
        let key = scratch.cursor.address().0 ^ scratch.space.digest;
        let known = &memo.known[Memo::place_of(key)];
        if known.key != key {
            return Halt::Unknown;
        }
        note_stack_pointer(scratch);
        if known.shortcut.cfa == 0 {
            scratch.stack.push(known.frame);
            scratch.stack.header.incomplete = 0;
            return Halt::Root;
        }
        if let Err(address) = scratch.cursor.take_shortcut(known.shortcut, |at| memo.word(at)) {
            return Halt::Lacks(address);
        }
        scratch.stack.push(known.frame);
    }
    Halt::Tired
}

#[inline(never)]
fn step<S: Source>(walk: &mut Walk<S>) -> u64 {
    note_stack_pointer(walk.scratch);
    let Scratch { cursor, stack, space, memo, is_of_the_moment, frames_end, .. } =
        &mut *walk.scratch;
    if stack.header.frames >= *frames_end {
        return STOP;
    }
    let step = cursor.step(&KernelTables(space, memo), &UserStack(walk.source), |frame| {
        *is_of_the_moment |= u64::from(frame.is_jit());
        stack.push(frame);
    });
    stack.header.incomplete = match step {
        Step::Caller => return GO_ON,
        Step::Root => 0,
        Step::Failed(reason) => reason as u32,
        Step::NeedsTable => {
            stack.header.is_partial = 1;
            0
        }
    };
    STOP
}

#[inline(always)]
fn note_stack_pointer(scratch: &mut Scratch) {
    scratch.stack_pointers[scratch.stack.header.frames as usize % STACK_POINTERS] =
        scratch.cursor.stack_pointer();
}
