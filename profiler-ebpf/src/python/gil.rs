//! A thread waits for the GIL five milliseconds at a time, so it is mostly a timer that wakes it.
//! The thread that holds the GIL at that moment takes the timer's place.

use super::{MAX_THREADS, add_frames, find_innermost_frame, is_same_thread};
use crate::maps::offset;
use crate::party;
use crate::repeat::{GO_ON, STOP, repeat};
use crate::scratch::Scratch;
use crate::stack::{Current, Source, publish};
use crate::task::{Task, field};
use hotwait_common::arch::SYSCALLS;
use hotwait_common::message;
use hotwait_common::python::fixed;
use hotwait_common::settings::Control;

/// Call this once the scratch's wait is described.
#[inline(never)]
pub fn blame_gil_holder(source: Current, scratch: &mut Scratch, control: &Control) {
    let (wait, python) = (&scratch.wait, &scratch.space.python);
    if wait.syscall != SYSCALLS.futex
        || wait.blocked.weight_ns == 0
        || wait.waker.party.kind == message::party::TARGET
    {
        return;
    }
    let mut gil = python.gil;
    if python.is_gil_in_interpreter != 0 {
        gil = gil.wrapping_add(source.word(python.interpreters, fixed::MAIN_INTERPRETER));
    }
    if !fixed::GIL_CONDITION.contains(&wait.syscall_arguments[0].wrapping_sub(gil)) {
        return;
    }
    scratch.python.thread = source.word(gil, fixed::GIL_HOLDER);
    scratch.python.wanted = source.word(scratch.python.thread, python.thread_id);
    scratch.python.sibling = Task::current().0.wrapping_add(offset!(task_thread_node).into());
    scratch.python.holder = 0;
    repeat(MAX_THREADS, find_holder, &mut &mut *scratch);
    if scratch.python.holder == 0 {
        return;
    }
    party::identify(Task(scratch.python.holder), &mut scratch.wait.waker.party, control);
    // Its registers are not to be had, so it has no native frames.
    let header = &mut scratch.stack.header;
    (header.frames, header.incomplete, header.is_partial) = (0, 0, 0);
    (scratch.is_of_the_moment, scratch.python.first_native) = (0, 0);
    find_innermost_frame(source, scratch);
    (scratch.python.thread, scratch.python.interpreter) = (0, 0);
    add_frames(source, scratch);
    scratch.wait.waker.stack = publish(scratch);
}

/// Goes round the ring of the process's threads, which has its head in no thread.
extern "C" fn find_holder(_: u64, scratch: &mut &mut Scratch) -> u64 {
    let state = &mut scratch.python;
    state.sibling = field(state.sibling, 0);
    let task = Task(state.sibling.wrapping_sub(offset!(task_thread_node).into()));
    let own: u64 = field(Task::current().0, offset!(task_signal));
    if is_same_thread(field(task.0, offset!(task_thread_pointer)), state.wanted)
        && field::<u64>(task.0, offset!(task_signal)) == own
        && task != Task::current()
    {
        state.holder = task.0;
        return STOP;
    }
    if state.sibling == 0 || task == Task::current() { STOP } else { GO_ON }
}
