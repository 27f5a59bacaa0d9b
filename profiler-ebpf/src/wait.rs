//! What the scheduler's probes and the sweep share: the policy, and sending a wait.

use crate::maps::{count, send, setting};
use crate::scratch::Scratch;
use crate::stack::{self, Moment, Source};
use crate::thread::Thread;
use aya_ebpf::helpers::bpf_get_prandom_u32;
use hotwait_common::account::Policy;
use hotwait_common::counter::Counter;
use hotwait_common::frame::StackId;
use hotwait_common::message::tag;
use hotwait_common::settings::Control;

#[inline(always)]
pub fn policy(control: &Control) -> Policy {
    Policy {
        window: control.window,
        threshold_ns: control.wait_threshold_ns,
        discards_short: setting!(discards_short_waits) != 0,
    }
}

#[inline(always)]
pub fn random() -> u32 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_get_prandom_u32() }
}

/// Fills the scratch's message with the thread's stack and the parts that are due.
#[inline(always)]
pub fn describe<S: Source>(source: S, thread: &Thread, scratch: &mut Scratch) {
    let task = source.task();
    scratch.wait.stack = stack::take(source, Some(thread), Moment::InKernelCall, scratch);
    let wait = &mut scratch.wait;
    wait.tag = tag::WAIT;
    thread.describe_given(task.given(), &mut wait.who);
    wait.blocked = thread.account.blocked;
    wait.runnable = thread.account.runnable;
    wait.waker = thread.waker;
    wait.syscall = scratch.cursor.first.syscall as _;
    wait.syscall_arguments = scratch.cursor.first.syscall_arguments();
    wait.in_iowait = task.in_iowait().into();
}

/// Says whether the message and its stack both found room.
#[inline(always)]
pub fn send_described(scratch: &Scratch) -> bool {
    scratch.wait.stack != StackId::NONE && send(&scratch.wait)
}

/// Books time that was due to get a stack, and won't.
#[inline(always)]
pub fn lose(thread: &mut Thread, cause: Counter) {
    count(cause, thread.account.due_ns());
    thread.account.settle();
}
