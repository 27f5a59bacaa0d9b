//! The loop over a process's frames.
//!
//! A frame that this CPU has met before takes no search and no call: its rule comes from a cache,
//! and its return address from a window of the stack that was read for several frames at once.

use super::managed;
use super::memory::UserMemory;
use crate::kernel::atomic;
use crate::kernel::constants::setting;
use crate::kernel::helpers::{BREAK, CONTINUE, repeat};
use crate::kernel::source::StackSource;
use crate::maps::scratch::{STACK_POINTERS, Scratch};
use crate::maps::tables::{MAPPINGS, MODULES, ROWS, RULES};
use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use hotwait_common::frame::{
    CodeOffset, Frame, Incomplete, MAX_USER_FRAMES, ModuleId, ProcessAddress,
};
use hotwait_common::message::PAGE_BYTES;
use hotwait_common::table::{
    AddressSpace, CompactRule, MAPPING_BITS, Mapping, ROW_BITS, Row, Rule, SEGMENT_BITS, Span,
    bisect,
};
use hotwait_common::unwind::Tables;

const CACHE_BITS: u32 = 12;
const WINDOW_WORDS: usize = 128;
/// A window starts this far below the word that is asked for, where saved registers lie.
const BYTES_BEFORE: u64 = 48;
/// Each costs the verifier time, and each round of the loop costs a call.
const CACHED_FRAMES_IN_A_ROUND: usize = 6;
/// A frame may take two reads before its step.
const MAX_ROUNDS: u32 = 3 * MAX_USER_FRAMES as u32;

/// The sweep's, one for each CPU, and one for each CPU's uprobes.
#[map]
static MEMOS: Array<UnwindCache> = Array::with_max_entries(1, 0);

#[repr(C)]
struct CachedFrame {
    /// The address, mixed with the digest of the mappings in which it has this meaning.
    key: u64,
    frame: Frame,
    rule: CompactRule,
}

#[repr(C)]
struct UnwindCache {
    window_base: u64,
    window_words: u64,
    window: [u64; WINDOW_WORDS],
    frames: [CachedFrame; 1 << CACHE_BITS],
}

impl UnwindCache {
    #[inline(always)]
    fn get(number: u32) -> Option<&'static mut Self> {
        // SAFETY: an array's entry lives as long as the program, and goes with a claimed slot.
        MEMOS.get_ptr_mut(number).map(|cache| unsafe { &mut *cache })
    }

    #[inline(always)]
    fn place_of(key: u64) -> usize {
        (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - CACHE_BITS)) as usize
    }

    #[inline(always)]
    fn word(&self, address: u64) -> Option<u64> {
        // An address that is not aligned lands far outside.
        let index = address.wrapping_sub(self.window_base).rotate_right(3);
        (index < self.window_words).then(|| self.window[index as usize % WINDOW_WORDS])
    }

    /// A read is all or nothing, so it stays inside the word's page.
    #[inline(always)]
    fn read_around(&mut self, address: u64, source: impl StackSource) -> bool {
        let in_page = address % PAGE_BYTES as u64;
        let before = in_page.min(BYTES_BEFORE);
        let bytes = (PAGE_BYTES as u64 - in_page + before).min(size_of_val(&self.window) as u64);
        self.window_base = address - before;
        let is_read = address.is_multiple_of(8)
            && source.read_user(self.window.as_mut_ptr().cast(), bytes as u32, self.window_base);
        self.window_words = if is_read { bytes / 8 } else { 0 };
        is_read
    }
}

/// The shared arrays, seen through one process's mappings; and the number of the cache that they fill.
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
        cache_frame(*self.1, address.0 ^ self.0.digest, frame, rule);
    }
}

#[inline(never)]
fn cache_frame(cache: u32, key: u64, frame: Frame, rule: &Rule) {
    if let Some((cache, rule)) = UnwindCache::get(cache).zip(CompactRule::of(rule)) {
        cache.frames[UnwindCache::place_of(key)] = CachedFrame { key, frame, rule };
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
pub fn walk<S: StackSource>(source: S, scratch: &mut Scratch) {
    // This stands unless a step ends the walk first.
    scratch.stack.header.incomplete = Incomplete::TooDeep as u32;
    scratch.has_ended = 0;
    scratch.frames_end = scratch.stack.header.frames + MAX_USER_FRAMES as u32;
    if let Some(cache) = UnwindCache::get(scratch.cache) {
        cache.window_words = 0;
    }
    repeat(MAX_ROUNDS, round::<S>, &mut Walk { scratch, source });
}

extern "C" fn round<S: StackSource>(_: u64, walk: &mut Walk<S>) -> u64 {
    let scratch = &mut *walk.scratch;
    let has_room =
        scratch.stack.header.frames + CACHED_FRAMES_IN_A_ROUND as u32 <= scratch.frames_end;
    if has_room
        && scratch.cursor.knows_stack_pointer()
        && let Some(cache) = UnwindCache::get(scratch.cache)
    {
        match take_cached_frames(scratch, cache) {
            Halt::RoundDone => return CONTINUE,
            Halt::Root => return BREAK,
            Halt::NeedsWord(address) if cache.read_around(address, walk.source) => return CONTINUE,
            Halt::NeedsWord(_) | Halt::CacheMiss => {}
        }
    }
    note_stack_pointer(scratch);
    if scratch.stack.header.frames >= scratch.frames_end {
        return BREAK;
    }
    if !managed::step(walk.source, scratch) {
        step(walk.source, scratch);
    }
    managed::name_last_frame(walk.source, scratch);
    if scratch.has_ended == 0 { CONTINUE } else { BREAK }
}

enum Halt {
    /// As many frames as one round takes.
    RoundDone,
    Root,
    /// A word of the stack.
    NeedsWord(u64),
    CacheMiss,
}

#[inline(always)]
fn take_cached_frames(scratch: &mut Scratch, cache: &UnwindCache) -> Halt {
    for _ in 0..CACHED_FRAMES_IN_A_ROUND {
        let key = scratch.cursor.address().0 ^ scratch.space.digest;
        let cached = &cache.frames[UnwindCache::place_of(key)];
        if cached.key != key {
            return Halt::CacheMiss;
        }
        note_stack_pointer(scratch);
        if cached.rule.cfa == 0 {
            scratch.stack.push(cached.frame);
            scratch.stack.header.incomplete = 0;
            return Halt::Root;
        }
        if let Err(address) = scratch.cursor.apply_compact(cached.rule, |at| cache.word(at)) {
            return Halt::NeedsWord(address);
        }
        scratch.stack.push(cached.frame);
    }
    Halt::RoundDone
}

#[inline(never)]
fn step<S: StackSource>(source: S, scratch: &mut Scratch) {
    let Scratch { cursor, stack, space, cache, callee, .. } = scratch;
    let step = cursor.step(&KernelTables(space, cache), &UserMemory(source), |frame| {
        callee.is_anonymous = frame.is_jit().into();
        stack.push(frame);
    });
    scratch.end_walk_unless_caller(step);
}

#[inline(always)]
fn note_stack_pointer(scratch: &mut Scratch) {
    scratch.stack_pointers[scratch.stack.header.frames as usize % STACK_POINTERS] =
        scratch.cursor.stack_pointer();
}
