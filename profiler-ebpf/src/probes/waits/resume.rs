//! A thread is back on the CPU, with the stack that it waited on still in place.

use crate::kernel::atomic;
use crate::kernel::helpers::now_ns;
use crate::kernel::source::Current;
use crate::kernel::task::Task;
use crate::maps::control::control;
use crate::maps::scratch;
use crate::maps::threads::Thread;
use crate::sched::history::SwitchHistory;
use crate::sched::wait;
use aya_ebpf::EbpfContext;
use aya_ebpf::macros::{btf_tracepoint, kprobe};
use aya_ebpf::programs::{BtfTracePointContext, ProbeContext};
use core::hint::cold_path;
use hotwait_common::counter::Counter;
use hotwait_common::message::open;

#[btf_tracepoint(function = "sched_exit_tp")]
pub fn resume(context: BtfTracePointContext) -> u32 {
    send_due_wait(Current(context.as_ptr()));
    0
}

/// On `finish_task_switch`, for kernels without that tracepoint.
#[kprobe]
pub fn resume_kprobe(context: ProbeContext) -> u32 {
    send_due_wait(Current(context.as_ptr()));
    0
}

#[inline(always)]
fn send_due_wait(source: Current) {
    let Some(history) = SwitchHistory::of_this_cpu() else { return };
    if history.task != Task::current().0 {
        cold_path();
        super::switch::book_missed_switch(history);
    }
    if history.is_wait_due != 0 {
        cold_path();
        send_wait(source);
    }
}

/// Apart, so that the common case runs through few cache lines.
#[inline(never)]
fn send_wait(source: Current) {
    let Some(thread) = Thread::of(Task::current()) else { return };
    if thread.due_ns() == 0 {
        return;
    }
    let Some(control) = control() else { return };
    let started_ns = now_ns();
    let is_sent = scratch::with(|scratch| {
        wait::describe(source, thread, scratch);
        scratch.wait.open = open::NEITHER;
        wait::add_socket(source, scratch);
        thread.run_queue.explain(Task::current(), &mut scratch.wait, control);
        if scratch.space.interpreter.walker != 0 {
            wait::blame_lock_holder(source, scratch, control);
        }
        wait::send_described(scratch)
    });
    match is_sent {
        Some(true) => thread.settle(),
        Some(false) => wait::lose(thread, Counter::WaitNsLostToRing),
        None => wait::lose(thread, Counter::WaitNsLostToNesting),
    }
    atomic::add(&mut thread.probe_ns, now_ns().wrapping_sub(started_ns));
}
