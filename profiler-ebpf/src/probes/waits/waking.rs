//! A wake-up: ends the blocked time, and takes the waker's stack if the wait is to be recorded.

use crate::kernel::atomic;
use crate::kernel::helpers::now_ns;
use crate::kernel::source::{Current, SamplePoint};
use crate::kernel::task::Task;
use crate::maps::accounts::{AccountSlot, polling};
use crate::maps::control::control;
use crate::maps::scratch;
use crate::maps::threads::{Thread, account_of};
use crate::sched::history::SwitchHistory;
use crate::sched::{context, handover, run_queue, sampling};
use crate::unwind::stack;
use aya_ebpf::{EbpfContext, macros::btf_tracepoint, programs::BtfTracePointContext};
use core::hint::cold_path;
use hotwait_common::account::EndedWait;
use hotwait_common::frame::StackKey;
use hotwait_common::handover::wakeup_kind;
use hotwait_common::message::context_kind;
use hotwait_common::settings::Control;

#[btf_tracepoint(function = "sched_waking")]
pub fn waking(context: BtfTracePointContext) -> u32 {
    let woken = Task(context.arg(0));
    let (Some(slot), Some(control)) = (account_of(woken.btf()), control()) else { return 0 };
    let now_ns = now_ns();
    let Some(ended) = slot.account.wake(now_ns, &control.window) else { return 0 };
    run_queue::begin_woken(woken, slot, now_ns);
    let Some(cpu) = SwitchHistory::of_this_cpu() else { return 0 };
    let is_of_note = slot.polling & polling::IS_LOOP != 0
        || cpu.was_sampled_since(ended.range.start_ns)
        || !sampling::passes_over(&ended, control);
    if cpu.is_loop() || is_of_note && cpu.polling != 0 {
        cold_path();
        handover::note_answer(woken, cpu);
    }
    if is_of_note {
        cold_path();
        if hand_over(woken, slot, &ended, cpu) {
            take_waker(Current(context.as_ptr()), woken, now_ns);
        }
    }
    0
}

/// Returns whether the wait gets a stack.
#[inline(never)]
fn hand_over(
    woken: Task,
    slot: &mut AccountSlot,
    ended: &EndedWait,
    cpu: &mut SwitchHistory,
) -> bool {
    let Some(control) = control() else { return false };
    handover::describe(woken, cpu);
    handover::begin_turn(slot, &ended.range, &cpu.thinned.handover);
    let was_sampled =
        cpu.was_sampled_since(ended.range.start_ns) && cpu.thinned.handover.wakeup.tid != 0;
    if was_sampled && sampling::passes_over(ended, control) {
        sampling::send_unweighted(woken, slot, ended);
        return false;
    }
    sampling::judge(woken, slot, ended, control)
}

#[inline(never)]
fn take_waker(source: Current, woken: Task, started_ns: u64) {
    let (Some(sleeper), Some(control)) = (Thread::entry(woken), control()) else { return };
    identify(sleeper, control);
    let is_waker = sleeper.waker.context.kind == context_kind::TARGET
        && sleeper.handover.wakeup.kind != wakeup_kind::SENT;
    let thread = Thread::of(Task::current()).filter(|_| is_waker);
    sleeper.waker.stack = scratch::with(|scratch| {
        stack::take(source, thread.as_deref(), SamplePoint::Waking, scratch)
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
fn identify(sleeper: &mut Thread, control: &Control) {
    let Some(cpu) = SwitchHistory::of_this_cpu() else { return };
    sleeper.handover = cpu.thinned.handover;
    let waker = &mut sleeper.waker.context;
    let task = match sleeper.handover.wakeup.kind {
        wakeup_kind::TASK | wakeup_kind::SENDING => Task::current().0,
        wakeup_kind::SENT => cpu.sender.task,
        wakeup_kind::UNKNOWN => return waker.kind = context_kind::UNKNOWN,
        _ => return waker.kind = context_kind::INTERRUPT,
    };
    context::identify(Task(task), waker, control);
}
