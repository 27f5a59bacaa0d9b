//! A wake-up: ends the blocked time, and takes the waker's stack if the wait is to be recorded.

use crate::maps::{control, count, now_ns, offset};
use crate::stack::{self, Current};
use crate::task::{SERVING_SOFTIRQ, Task};
use crate::thread::Thread;
use crate::{atomic, scratch, wait};
use aya_ebpf::{EbpfContext, macros::btf_tracepoint, programs::BtfTracePointContext};
use hotwait_common::counter::Counter;
use hotwait_common::frame::StackId;
use hotwait_common::message::{Waker, waker};
use hotwait_common::settings::Control;

#[btf_tracepoint(function = "sched_waking")]
pub fn waking(context: BtfTracePointContext) -> u32 {
    let Some(sleeper) = Thread::of(Task(context.arg(0))) else { return 0 };
    let Some(control) = control() else { return 0 };
    let started_ns = now_ns();
    if !end_wait(sleeper, started_ns, control) {
        return 0;
    }
    count(Counter::WaitStacks, 1);
    let waker = &mut sleeper.waker;
    identify(waker, control);
    let thread = Thread::of(Task::current()).filter(|_| waker.kind == waker::TARGET);
    let source = Current(context.as_ptr());
    waker.stack = scratch::with(|scratch| stack::take(source, thread.as_deref(), false, scratch))
        .unwrap_or(StackId::NONE);
    if let Some(thread) = Thread::of(Task::current()) {
        atomic::add(&mut thread.probe_ns, now_ns().wrapping_sub(started_ns));
    }
    0
}

#[inline(never)]
fn end_wait(sleeper: &mut Thread, now_ns: u64, control: &Control) -> bool {
    sleeper.account.wake(now_ns, &wait::policy(control), wait::random)
}

#[inline(never)]
fn identify(waker: &mut Waker, control: &Control) {
    let task = Task::current();
    waker.kind = match (task.preempt_count(), Thread::of(task)) {
        // Better no name than that of a thread which was only interrupted.
        (None, _) => waker::UNKNOWN,
        (Some(count), _) if count & (offset!(hard_interrupt_bits) | SERVING_SOFTIRQ) != 0 => {
            waker::INTERRUPT
        }
        // An idle CPU runs other CPUs' calls without taking their interrupt.
        _ if task.is_idle() => waker::INTERRUPT,
        (_, Some(thread)) => {
            thread.describe(task, &mut waker.who);
            waker::TARGET
        }
        (_, None) => describe_bystander(task, waker, control),
    };
}

#[inline(always)]
fn describe_bystander(task: Task, waker: &mut Waker, control: &Control) -> u64 {
    waker.who.pid = task.leader().tid(control);
    if waker.who.pid == 0 {
        return waker::OUTSIDE_NAMESPACE;
    }
    waker.who.tid = task.tid(control);
    waker.who.began_ns = 0;
    task.read_names(&mut waker.who);
    waker::BYSTANDER
}
