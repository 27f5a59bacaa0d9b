//! Finding a thread's state, and walking its frames.

use super::code;
use super::state::{state_and_layout, state_of};
use crate::kernel::constants::offset;
use crate::kernel::helpers::{BREAK, CONTINUE, repeat};
use crate::kernel::source::StackSource;
use crate::kernel::task::field;
use crate::maps::scratch::Scratch;
use crate::maps::threads::Thread;
use crate::runtimes::native::{add_entry, frame_that_holds_entry};
use hotwait_common::frame::{Entry, Frame, Incomplete, MAX_INTERPRETER_FRAMES};
use hotwait_common::runtimes::python::{ABSENT, FIRST_ENTRY_OWNER};

pub const MAX_THREADS: u32 = 1 << 14;
/// Since 3.14 a frame's references have flags in these.
const TAG_BITS: u64 = 3;

#[repr(C)]
struct Walk<'a, S> {
    scratch: &'a mut Scratch,
    source: S,
}

#[inline(never)]
pub fn add_own_frames<S: StackSource>(source: S, scratch: &mut Scratch) {
    let Some(thread) = Thread::entry(source.task()) else { return };
    let (state, python) = state_and_layout!(scratch);
    state.wanted = field(source.task().0, offset!(task_thread_pointer));
    state.interpreter = source.word(python.interpreters, 0);
    state.second_interpreter = source.word(state.interpreter, python.interpreter_next);
    state.thread = if state.second_interpreter == 0 { thread.interpreter_thread } else { 0 };
    (state.frame, state.found) = (0, 0);
    add_frames(source, scratch);
    thread.interpreter_thread = state_of(scratch).found;
}

/// With glibc and musl alike.
#[inline(always)]
pub fn is_same_thread(thread_pointer: u64, pthread: u64) -> bool {
    (0..=hotwait_common::arch::PTHREAD_REACH).contains(&thread_pointer.wrapping_sub(pthread))
}

/// Tries the state in hand, and then each interpreter's. A thread has one in each that it has entered.
#[inline(always)]
fn search<S: StackSource>(source: S, scratch: &mut Scratch) -> u64 {
    let (state, python) = state_and_layout!(scratch);
    if state.thread == 0 {
        if state.interpreter == 0 {
            state.cut = Frame(0);
            return BREAK;
        }
        state.thread = source.word(state.interpreter, python.interpreter_threads);
        state.interpreter = source.word(state.interpreter, python.interpreter_next);
        return CONTINUE;
    }
    if is_own_state(source, scratch) {
        find_innermost_frame(source, scratch);
    }
    let (state, python) = state_and_layout!(scratch);
    if state.frame != 0 {
        if state.second_interpreter == 0 {
            (state.found, state.thread, state.interpreter) = (state.thread, 0, 0);
            return CONTINUE;
        }
        scratch.stack.push(Frame::entry(Entry::NEXT_INTERPRETER));
    }
    state.thread = source.word(state.thread, python.thread_next);
    CONTINUE
}

/// Until 3.13, any thread that runs a sub-interpreter borrows the state of the one that made it. Only
/// the state's C frame, which lies on a native stack, says who has it now.
#[inline(never)]
fn is_own_state<S: StackSource>(source: S, scratch: &mut Scratch) -> bool {
    let (state, python) = state_and_layout!(scratch);
    let header = &scratch.stack.header;
    let has_whole_stack = header.is_partial == 0 && header.incomplete == 0;
    if state.second_interpreter == 0 || python.c_frame_frame == ABSENT || !has_whole_stack {
        return is_same_thread(state.wanted, source.word(state.thread, python.thread_id));
    }
    scratch.interpreter.entry = source.word(state.thread, python.thread_frame);
    frame_that_holds_entry(scratch) != u32::MAX
}

#[inline(never)]
pub fn find_innermost_frame<S: StackSource>(source: S, scratch: &mut Scratch) {
    let (state, python) = state_and_layout!(scratch);
    state.frame = source.word(state.thread, python.thread_frame);
    state.c_frame = state.frame;
    if python.c_frame_frame != ABSENT {
        state.frame = source.word(state.c_frame, python.c_frame_frame);
    }
    // Since 3.15 a state that runs nothing, or has been freed, still has one entry frame.
    if python.c_frame_previous == ABSENT && source.word(state.frame, python.frame_previous) == 0 {
        state.frame = 0;
    }
}

/// Adds those from the frame in hand on, and then those of the states that the search finds.
#[inline(always)]
pub fn add_frames<S: StackSource>(source: S, scratch: &mut Scratch) {
    scratch.interpreter.natives_end = scratch.stack.header.frames;
    state_of(scratch).cut = Frame::entry(Entry::Cut(Incomplete::TooDeep));
    // A frame may bring two with it, and the last may be a cut.
    scratch.frames_end = scratch.stack.header.frames + MAX_INTERPRETER_FRAMES as u32 - 2;
    let rounds = MAX_THREADS + MAX_INTERPRETER_FRAMES as u32;
    repeat(rounds, step::<S>, &mut Walk { scratch: &mut *scratch, source });
    let cut = state_of(scratch).cut;
    if cut.0 != 0 {
        scratch.stack.push(cut);
    }
}

extern "C" fn step<S: StackSource>(_: u64, Walk { scratch, source }: &mut Walk<S>) -> u64 {
    if state_of(scratch).frame == 0 {
        return search(*source, scratch);
    }
    if scratch.stack.header.frames >= scratch.frames_end {
        return BREAK;
    }
    if !read_frame(*source, scratch) {
        state_of(scratch).cut = Frame::entry(Entry::Cut(Incomplete::UnreadableStack));
        return BREAK;
    }
    if state_of(scratch).code != 0 && !code::add_frame(*source, scratch) {
        state_of(scratch).cut = Frame::entry(Entry::Cut(Incomplete::BadFrame));
        return BREAK;
    }
    if scratch.interpreter.entry != 0 {
        add_entry(scratch);
    }
    CONTINUE
}

#[inline(never)]
fn read_frame<S: StackSource>(source: S, scratch: &mut Scratch) -> bool {
    let (state, python) = state_and_layout!(scratch);
    if !state.fields.read(source, state.frame, python.frame_mark.wrapping_add(1)) {
        return false;
    }
    state.code = state.fields.at(python.frame_code) & !TAG_BITS;
    state.instruction = state.fields.at(python.frame_instruction);
    scratch.interpreter.entry = 0;
    let mark = state.fields.at(python.frame_mark) as u8;
    if python.c_frame_previous == ABSENT {
        if mark >= FIRST_ENTRY_OWNER {
            (scratch.interpreter.entry, state.code) = (state.frame, 0);
        }
    } else if mark != 0 {
        scratch.interpreter.entry = state.c_frame;
        state.c_frame = source.word(state.c_frame, python.c_frame_previous);
    }
    state.frame = state.fields.at(python.frame_previous);
    true
}
