//! CPython's frames, which live on its heap. [`hotwait_common::python`] has a sketch of them.

mod code;
mod gil;

pub use gil::blame_gil_holder;

use crate::maps::offset;
use crate::repeat::{GO_ON, STOP, repeat};
use crate::scratch::{STACK_POINTERS, Scratch};
use crate::stack::Source;
use crate::task::field;
use crate::thread::Thread;
use core::hint::black_box;
use hotwait_common::frame::{Entry, Frame, Incomplete, MAX_INTERPRETER_FRAMES};
use hotwait_common::python::{ABSENT, FIRST_ENTRY_OWNER};
use hotwait_common::table::{Span, bisect};

const MAX_THREADS: u32 = 1 << 14;
/// Since 3.14 a frame's references have flags in these.
const TAG_BITS: u64 = 3;

/// The start of a struct, read at once.
#[repr(C)]
struct Fields([u64; 32]);

impl Fields {
    #[inline(always)]
    fn read(&mut self, source: impl Source, address: u64, bytes: u32) -> bool {
        source.read_user(self.0.as_mut_ptr().cast(), black_box(bytes) & 255, address)
    }

    /// The field there, in its low bits.
    #[inline(always)]
    fn at(&self, offset: u32) -> u64 {
        self.0[black_box(offset as usize / 8) % 32] >> (offset % 8 * 8)
    }
}

#[repr(C)]
pub struct State {
    /// The places of the native user frames in the stack.
    pub first_native: u32,
    natives_end: u32,
    /// A code object found no room in the ring.
    pub has_lost_code: u32,
    /// The marker that ends the frames; 0 once they are whole.
    cut: Frame,
    /// The thread that is looked for: its thread pointer, or for the GIL's holder its `pthread_t`.
    wanted: u64,
    /// The next to be searched.
    interpreter: u64,
    /// 0 in a process that has only one.
    second_interpreter: u64,
    thread: u64,
    /// The thread's state in that one.
    found: u64,
    c_frame: u64,
    frame: u64,
    /// Those of the frame in hand; 0 where it has none.
    code: u64,
    instruction: u64,
    entry: u64,
    /// In the search for the GIL's holder: a node of the list of threads, and the task that is found.
    sibling: u64,
    holder: u64,
    fields: Fields,
    outgoing: code::Outgoing,
}

#[repr(C)]
struct Walk<'a, S> {
    scratch: &'a mut Scratch,
    source: S,
}

/// Adds the source's Python frames behind its native ones.
#[inline(never)]
pub fn add_own_frames<S: Source>(source: S, scratch: &mut Scratch) {
    let Some(thread) = Thread::entry(source.task()) else { return };
    let (state, python) = (&mut scratch.python, &scratch.space.python);
    state.wanted = field(source.task().0, offset!(task_thread_pointer));
    state.interpreter = source.word(python.interpreters, 0);
    state.second_interpreter = source.word(state.interpreter, python.interpreter_next);
    state.thread = if state.second_interpreter == 0 { thread.python_state } else { 0 };
    (state.frame, state.found) = (0, 0);
    add_frames(source, scratch);
    thread.python_state = scratch.python.found;
}

/// With glibc and musl alike.
#[inline(always)]
fn is_same_thread(thread_pointer: u64, pthread: u64) -> bool {
    (0..=hotwait_common::arch::PTHREAD_REACH).contains(&thread_pointer.wrapping_sub(pthread))
}

/// Tries the state in hand, and then each interpreter's. A thread has one in each that it has entered.
#[inline(always)]
fn search<S: Source>(source: S, scratch: &mut Scratch) -> u64 {
    let (state, python) = (&mut scratch.python, &scratch.space.python);
    if state.thread == 0 {
        if state.interpreter == 0 {
            state.cut = Frame(0);
            return STOP;
        }
        state.thread = source.word(state.interpreter, python.interpreter_threads);
        state.interpreter = source.word(state.interpreter, python.interpreter_next);
        return GO_ON;
    }
    if is_own_state(source, scratch) {
        find_innermost_frame(source, scratch);
    }
    let state = &mut scratch.python;
    if state.frame != 0 {
        if state.second_interpreter == 0 {
            (state.found, state.thread, state.interpreter) = (state.thread, 0, 0);
            return GO_ON;
        }
        scratch.stack.push(Frame::entry(Entry::NEXT_INTERPRETER));
    }
    state.thread = source.word(state.thread, scratch.space.python.thread_next);
    GO_ON
}

/// Until 3.13, any thread that runs a sub-interpreter borrows the state of the one that made it. Only
/// the state's C frame, which lies on a native stack, says who has it now.
#[inline(never)]
fn is_own_state<S: Source>(source: S, scratch: &mut Scratch) -> bool {
    let (state, python) = (&mut scratch.python, &scratch.space.python);
    let header = &scratch.stack.header;
    let has_whole_stack = header.is_partial == 0 && header.incomplete == 0;
    if state.second_interpreter == 0 || python.c_frame_frame == ABSENT || !has_whole_stack {
        return is_same_thread(state.wanted, source.word(state.thread, python.thread_id));
    }
    state.entry = source.word(state.thread, python.thread_frame);
    frame_that_holds_entry(scratch) != u32::MAX
}

#[inline(never)]
fn find_innermost_frame<S: Source>(source: S, scratch: &mut Scratch) {
    let (state, python) = (&mut scratch.python, &scratch.space.python);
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
fn add_frames<S: Source>(source: S, scratch: &mut Scratch) {
    scratch.python.natives_end = scratch.stack.header.frames;
    scratch.python.cut = Frame::entry(Entry::Cut(Incomplete::TooDeep));
    // A frame may bring two with it, and the last may be a cut.
    scratch.frames_end = scratch.stack.header.frames + MAX_INTERPRETER_FRAMES as u32 - 2;
    let rounds = MAX_THREADS + MAX_INTERPRETER_FRAMES as u32;
    repeat(rounds, step::<S>, &mut Walk { scratch: &mut *scratch, source });
    if scratch.python.cut.0 != 0 {
        scratch.stack.push(scratch.python.cut);
    }
}

extern "C" fn step<S: Source>(_: u64, Walk { scratch, source }: &mut Walk<S>) -> u64 {
    if scratch.python.frame == 0 {
        return search(*source, scratch);
    }
    if scratch.stack.header.frames >= scratch.frames_end {
        return STOP;
    }
    if !read_frame(*source, scratch) {
        scratch.python.cut = Frame::entry(Entry::Cut(Incomplete::UnreadableStack));
        return STOP;
    }
    if scratch.python.code != 0 && !code::add_frame(*source, scratch) {
        scratch.python.cut = Frame::entry(Entry::Cut(Incomplete::BadFrame));
        return STOP;
    }
    if scratch.python.entry != 0 {
        add_entry(scratch);
    }
    GO_ON
}

#[inline(never)]
fn read_frame<S: Source>(source: S, scratch: &mut Scratch) -> bool {
    let (state, python) = (&mut scratch.python, &scratch.space.python);
    if !state.fields.read(source, state.frame, python.frame_mark.wrapping_add(1)) {
        return false;
    }
    state.code = state.fields.at(python.frame_code) & !TAG_BITS;
    state.instruction = state.fields.at(python.frame_instruction);
    state.entry = 0;
    let mark = state.fields.at(python.frame_mark) as u8;
    if python.c_frame_previous == ABSENT {
        if mark >= FIRST_ENTRY_OWNER {
            (state.entry, state.code) = (state.frame, 0);
        }
    } else if mark != 0 {
        state.entry = state.c_frame;
        state.c_frame = source.word(state.c_frame, python.c_frame_previous);
    }
    state.frame = state.fields.at(python.frame_previous);
    true
}

#[inline(never)]
fn add_entry(scratch: &mut Scratch) {
    scratch.stack.push(Frame::entry(match frame_that_holds_entry(scratch) {
        u32::MAX => Entry::Holding(scratch.python.entry),
        holder => Entry::Frame(holder.wrapping_sub(scratch.python.first_native)),
    }));
}

/// Its place in the stack; `u32::MAX` where it is none of those that were unwound.
#[inline(always)]
fn frame_that_holds_entry(scratch: &Scratch) -> u32 {
    let State { natives_end, entry, .. } = scratch.python;
    let holder = last_frame_at_or_below(scratch);
    let pointer = |index: u32| scratch.stack_pointers[index as usize % STACK_POINTERS];
    let next = holder.wrapping_add(1);
    let end = if next < natives_end { pointer(next) } else { scratch.cursor.stack_pointer() };
    if holder < natives_end && (pointer(holder)..end).contains(&entry) { holder } else { u32::MAX }
}

/// It works in the scratch, where the verifier doesn't follow the bounds of the search.
#[inline(never)]
fn last_frame_at_or_below(scratch: &Scratch) -> u32 {
    let State { first_native, natives_end, entry, .. } = scratch.python;
    let natives = Span { first: first_native, count: natives_end.wrapping_sub(first_native) };
    let is_below =
        |index: u32| Some(scratch.stack_pointers[index as usize % STACK_POINTERS] <= entry);
    bisect(natives, STACK_POINTERS.ilog2(), is_below).unwrap_or(u32::MAX)
}
