//! A thread waits for the GIL five milliseconds at a time, so it is mostly a timer that wakes it.
//! The true cause is the thread that holds the GIL at that moment.

use super::frames::{MAX_THREADS, add_frames, find_innermost_frame, is_same_thread};
use super::state::{state_and_layout, state_of};
use crate::kernel::constants::offset;
use crate::kernel::helpers::{BREAK, CONTINUE, repeat};
use crate::kernel::source::{Current, StackSource};
use crate::kernel::task::{Task, field};
use crate::maps::scratch::Scratch;
use hotwait_common::arch::SYSCALLS;
use hotwait_common::runtimes::python::fixed;

#[inline(always)]
pub fn find_holder(source: Current, scratch: &mut Scratch) -> Option<Task> {
    let (state, python) = state_and_layout!(scratch);
    if scratch.wait.syscall != SYSCALLS.futex {
        return None;
    }
    let mut gil = python.gil;
    if python.is_gil_in_interpreter != 0 {
        gil = gil.wrapping_add(source.word(python.interpreters, fixed::MAIN_INTERPRETER));
    }
    if !fixed::GIL_CONDITION.contains(&scratch.wait.syscall_arguments[0].wrapping_sub(gil)) {
        return None;
    }
    state.thread = source.word(gil, fixed::GIL_HOLDER);
    state.wanted = source.word(state.thread, python.thread_id);
    state.sibling = Task::current().0.wrapping_add(offset!(task_thread_node).into());
    state.holder = 0;
    repeat(MAX_THREADS, try_next_thread, &mut &mut *scratch);
    Some(Task(state_of(scratch).holder)).filter(|holder| holder.0 != 0)
}

#[inline(always)]
pub fn add_holder_frames(source: Current, scratch: &mut Scratch) {
    find_innermost_frame(source, scratch);
    let state = state_of(scratch);
    (state.thread, state.interpreter) = (0, 0);
    add_frames(source, scratch);
}

/// Goes round the ring of the process's threads, which has its head in no thread.
extern "C" fn try_next_thread(_: u64, scratch: &mut &mut Scratch) -> u64 {
    let state = state_of(scratch);
    state.sibling = field(state.sibling, 0);
    let task = Task(state.sibling.wrapping_sub(offset!(task_thread_node).into()));
    let own: u64 = field(Task::current().0, offset!(task_signal));
    if is_same_thread(field(task.0, offset!(task_thread_pointer)), state.wanted)
        && field::<u64>(task.0, offset!(task_signal)) == own
        && task != Task::current()
    {
        state.holder = task.0;
        return BREAK;
    }
    if state.sibling == 0 || task == Task::current() { BREAK } else { CONTINUE }
}
