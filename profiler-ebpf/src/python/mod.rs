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
    interpreter: u64,
    thread: u64,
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
    scratch.python.wanted = field(source.task().0, offset!(task_thread_pointer));
    scratch.python.thread = thread.python_state;
    scratch.python.interpreter = source.word(scratch.space.python.interpreters, 0);
    scratch.python.frame = 0;
    repeat(MAX_THREADS, search::<S>, &mut Walk { scratch: &mut *scratch, source });
    if scratch.python.frame == 0 {
        thread.python_state = 0;
        return;
    }
    thread.python_state = scratch.python.thread;
    add_frames(source, scratch);
}

/// With glibc and musl alike.
#[inline(always)]
fn is_same_thread(thread_pointer: u64, pthread: u64) -> bool {
    (0..=hotwait_common::arch::PTHREAD_REACH).contains(&thread_pointer.wrapping_sub(pthread))
}

/// Tries the state in hand, and then each interpreter's.
extern "C" fn search<S: Source>(_: u64, Walk { scratch, source }: &mut Walk<S>) -> u64 {
    let (state, python) = (&mut scratch.python, &scratch.space.python);
    if state.thread == 0 {
        if state.interpreter == 0 {
            return STOP;
        }
        state.thread = source.word(state.interpreter, python.interpreter_threads);
        state.interpreter = source.word(state.interpreter, python.interpreter_next);
        return GO_ON;
    }
    if is_same_thread(state.wanted, source.word(state.thread, python.thread_id)) {
        find_innermost_frame(*source, scratch);
        if scratch.python.frame != 0 {
            return STOP;
        }
    }
    scratch.python.thread = source.word(scratch.python.thread, scratch.space.python.thread_next);
    GO_ON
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

#[inline(always)]
fn add_frames<S: Source>(source: S, scratch: &mut Scratch) {
    scratch.python.natives_end = scratch.stack.header.frames;
    scratch.python.cut = Frame::entry(Entry::Cut(Incomplete::TooDeep));
    // A frame may bring two with it, and the last may be a cut.
    scratch.frames_end = scratch.stack.header.frames + MAX_INTERPRETER_FRAMES as u32 - 2;
    repeat(MAX_INTERPRETER_FRAMES as u32, step::<S>, &mut Walk { scratch: &mut *scratch, source });
    if scratch.python.cut.0 != 0 {
        scratch.stack.push(scratch.python.cut);
    }
}

extern "C" fn step<S: Source>(_: u64, Walk { scratch, source }: &mut Walk<S>) -> u64 {
    if scratch.python.frame == 0 {
        scratch.python.cut = Frame(0);
        return STOP;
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
    let State { first_native, natives_end, entry, .. } = scratch.python;
    let holder = last_frame_at_or_below(scratch);
    let pointer = |index: u32| scratch.stack_pointers[index as usize % STACK_POINTERS];
    let next = holder.wrapping_add(1);
    let end = if next < natives_end { pointer(next) } else { scratch.cursor.stack_pointer() };
    let is_held = holder < natives_end && (pointer(holder)..end).contains(&entry);
    scratch.stack.push(Frame::entry(if is_held {
        Entry::Frame(holder.wrapping_sub(first_native))
    } else {
        Entry::Holding(entry)
    }));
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
