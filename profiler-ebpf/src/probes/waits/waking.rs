//! A wake-up: ends the blocked time, and takes the waker's stack if the wait is to be recorded.

use crate::kernel::atomic;
use crate::kernel::constants::offset;
use crate::kernel::helpers::now_ns;
use crate::kernel::source::{Current, SamplePoint};
use crate::kernel::task::{SERVING_SOFTIRQ, Task};
use crate::maps::control::control;
use crate::maps::scratch;
use crate::maps::threads::{Thread, account_of};
use crate::sched::{context, run_queue, sampling};
use crate::unwind::stack;
use aya_ebpf::{EbpfContext, macros::btf_tracepoint, programs::BtfTracePointContext};
use core::hint::cold_path;
use hotwait_common::frame::StackKey;
use hotwait_common::message::{ExecutionContext, context_kind};
use hotwait_common::settings::Control;

#[btf_tracepoint(function = "sched_waking")]
pub fn waking(context: BtfTracePointContext) -> u32 {
    let woken = Task(context.arg(0));
    let (Some(slot), Some(control)) = (account_of(woken.btf()), control()) else { return 0 };
    let now_ns = now_ns();
    let Some(ended) = slot.account.wake(now_ns, &control.window) else { return 0 };
    run_queue::begin_woken(woken, slot, now_ns);
    if sampling::judge(woken, slot, &ended, control) {
        cold_path();
        take_waker(Current(context.as_ptr()), woken, now_ns);
    }
    0
}

#[inline(never)]
fn take_waker(source: Current, woken: Task, started_ns: u64) {
    let (Some(sleeper), Some(control)) = (Thread::entry(woken), control()) else { return };
    let waker = &mut sleeper.waker;
    identify(&mut waker.context, control);
    let thread = Thread::of(Task::current()).filter(|_| waker.context.kind == context_kind::TARGET);
    waker.stack = scratch::with(|scratch| {
        stack::take(source, thread.as_deref(), SamplePoint::InKernelCall, scratch)
    })
    .unwrap_or(StackKey::NONE);
    // A probe that this one has interrupted counts the time with its own.
    if !scratch::is_nested()
        && let Some(thread) = Thread::of(Task::current())
    {
        atomic::add(&mut thread.probe_ns, now_ns().wrapping_sub(started_ns));
    }
}

#[inline(never)]
fn identify(waker: &mut ExecutionContext, control: &Control) {
    let task = Task::current();
    waker.kind = match task.preempt_count() {
        // Better no name than that of a thread which was only interrupted.
        None => context_kind::UNKNOWN,
        Some(count) if count & (offset!(hard_interrupt_bits) | SERVING_SOFTIRQ) != 0 => {
            context_kind::INTERRUPT
        }
        // An idle CPU runs other CPUs' calls without taking their interrupt.
        _ if task.is_idle() => context_kind::INTERRUPT,
        _ => return context::identify(task, waker, control),
    };
}
