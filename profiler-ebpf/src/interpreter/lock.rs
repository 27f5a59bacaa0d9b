//! A thread may wait for an interpreter's global lock with a timeout, so that it is a timer that wakes
//! it. The true cause is the thread that holds the lock at that moment.

use crate::kernel::constants::offset;
use crate::kernel::helpers::{BREAK, CONTINUE, repeat};
use crate::kernel::task::{Task, field};
use crate::maps::scratch::{InterpreterScratch, Scratch};
use hotwait_common::arch::PTHREAD_REACH;
use hotwait_common::interpreter::bytecode::register;

const MAX_THREADS: u32 = 1 << 14;

/// The one that the last walk has named, which was of the current thread.
#[inline(always)]
pub fn find_holder(scratch: &mut Scratch) -> Option<Task> {
    let mut state = &mut scratch.interpreter;
    if wanted(state) == 0 {
        return None;
    }
    state.sibling = Task::current().0.wrapping_add(offset!(task_thread_node).into());
    state.holder = 0;
    repeat(MAX_THREADS, try_next_thread, &mut state);
    Some(Task(state.holder)).filter(|holder| holder.0 != 0)
}

#[inline(always)]
fn wanted(state: &InterpreterScratch) -> u64 {
    state.machine.registers[usize::from(register::LOCK_HOLDER)]
}

/// Goes round the ring of the process's threads, which has its head in no thread.
extern "C" fn try_next_thread(_: u64, state: &mut &mut InterpreterScratch) -> u64 {
    state.sibling = field(state.sibling, 0);
    let task = Task(state.sibling.wrapping_sub(offset!(task_thread_node).into()));
    let own: u64 = field(Task::current().0, offset!(task_signal));
    let pointer: u64 = field(task.0, offset!(task_thread_pointer));
    if (0..=PTHREAD_REACH).contains(&pointer.wrapping_sub(wanted(state)))
        && field::<u64>(task.0, offset!(task_signal)) == own
        && task != Task::current()
    {
        state.holder = task.0;
        return BREAK;
    }
    if state.sibling == 0 || task == Task::current() { BREAK } else { CONTINUE }
}
