//! What the scheduler's probes and the sweep share: describing and sending a wait.

use super::context;
use crate::kernel::source::{Current, SamplePoint, StackSource};
use crate::kernel::task::Task;
use crate::maps::control::count;
use crate::maps::ring::send;
use crate::maps::scratch::Scratch;
use crate::maps::threads::Thread;
use crate::unwind::stack;
use crate::{interpreter, sockets};
use hotwait_common::account::WaitPhase;
use hotwait_common::counter::Counter;
use hotwait_common::frame::StackKey;
use hotwait_common::message::{context_kind, tag};
use hotwait_common::settings::Control;

#[inline(always)]
pub fn set_due(thread: &mut Thread, is_blocked: bool, phase: &WaitPhase) {
    *(if is_blocked { &mut thread.blocked } else { &mut thread.runnable }) = *phase;
}

#[inline(never)]
pub fn forget_waker(task: Task) {
    if let Some(thread) = Thread::entry(task) {
        (thread.waker.context.kind, thread.waker.stack) = (context_kind::UNKNOWN, StackKey::NONE);
        thread.handover.turns[0].began_ns = 0;
    }
}

/// Fills the scratch's message with the thread's stack and the parts that are due.
#[inline(always)]
pub fn describe<S: StackSource>(source: S, thread: &Thread, scratch: &mut Scratch) {
    let task = source.task();
    scratch.wait.stack = stack::take(source, Some(thread), SamplePoint::InKernelCall, scratch);
    let wait = &mut scratch.wait;
    wait.tag = tag::WAIT;
    thread.describe_btf(task.btf(), &mut wait.thread);
    wait.blocked = thread.blocked;
    wait.runnable = thread.runnable;
    wait.waker = thread.waker;
    wait.handover = thread.handover;
    wait.syscall = scratch.cursor.first.syscall as _;
    wait.syscall_arguments = scratch.cursor.first.syscall_arguments();
    wait.in_iowait = task.in_iowait().into();
}

/// Adds what only a blocked part has.
#[inline(always)]
pub fn add_socket<S: StackSource>(source: S, scratch: &mut Scratch) {
    if scratch.wait.blocked.weight_ns != 0 {
        sockets::describe(source, scratch);
    }
}

/// Where the described wait was for an interpreter's global lock, the thread that holds the lock takes
/// the place of the waker, which is mostly a timer.
#[inline(never)]
pub fn blame_lock_holder(source: Current, scratch: &mut Scratch, control: &Control) {
    let wait = &scratch.wait;
    if wait.blocked.weight_ns == 0 || wait.waker.context.kind == context_kind::TARGET {
        return;
    }
    let Some(holder) = interpreter::lock::find_holder(scratch) else { return };
    context::identify(holder, &mut scratch.wait.waker.context, control);
    // Its registers are not to be had, so it has no native frames.
    let header = &mut scratch.stack.header;
    (header.frames, header.incomplete, header.is_partial) = (0, 0, 0);
    (scratch.has_jit_frames, scratch.interpreter.first_native) = (0, 0);
    scratch.cursor.first.syscall = -1;
    interpreter::walk::add_frames(source, holder, scratch);
    scratch.wait.waker.stack = stack::publish(scratch);
}

/// Says whether the message and its stack both found room.
#[inline(always)]
pub fn send_described(scratch: &Scratch) -> bool {
    scratch.wait.stack != StackKey::NONE && send(&scratch.wait)
}

/// Books time that was due to get a stack, and won't.
#[inline(always)]
pub fn lose(thread: &mut Thread, cause: Counter) {
    count(cause, thread.due_ns());
    thread.settle();
}
