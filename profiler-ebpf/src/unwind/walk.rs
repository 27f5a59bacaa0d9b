//! The loop over a process's frames.
//!
//! A frame that this CPU has met before takes no search and no call: its rule comes from a cache,
//! and its return address from a window of the stack that was read for several frames at once.

use super::cache::UnwindCache;
use super::managed;
use super::memory::UserMemory;
use super::tables::KernelTables;
use crate::kernel::helpers::{BREAK, CONTINUE, repeat};
use crate::kernel::source::StackSource;
use crate::maps::scratch::{STACK_POINTERS, Scratch};
use hotwait_common::frame::{Incomplete, MAX_USER_FRAMES};

/// Each costs the verifier time, and each round of the loop costs a call.
const CACHED_FRAMES_IN_A_ROUND: usize = 6;
/// A frame may take two reads before its step.
const MAX_ROUNDS: u32 = 3 * MAX_USER_FRAMES as u32;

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
    scratch.callee.memo.forget();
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
        let cached = cache.entry(key);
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
    let Scratch { cursor, stack, space, cache, callee, interpreter, .. } = scratch;
    let step = cursor.step(&KernelTables(space, cache), &UserMemory(source), |frame| {
        callee.is_anonymous = frame.is_jit().into();
        interpreter.jit_frames += u64::from(frame == space.interpreter.jit.frame);
        stack.push(frame);
    });
    scratch.end_walk_unless_caller(step);
}

#[inline(always)]
fn note_stack_pointer(scratch: &mut Scratch) {
    scratch.stack_pointers[scratch.stack.header.frames as usize % STACK_POINTERS] =
        scratch.cursor.stack_pointer();
}
