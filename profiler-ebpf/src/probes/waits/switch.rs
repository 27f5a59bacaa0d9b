//! A context switch: only notes times. Stacks are taken afterwards, when the wait's length is known.

use crate::kernel::helpers::now_ns;
use crate::kernel::task::Task;
use crate::maps::accounts::{AccountSlot, note};
use crate::maps::control::{control, count};
use crate::maps::ring::send;
use crate::maps::scratch;
use crate::maps::threads::{Thread, account_of};
use crate::sched::history::SwitchHistory;
use crate::sched::{handover, loops, run_queue, sampling, snapshot, wait};
use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};
use core::hint::cold_path;
use hotwait_common::account::{State, TimeRange};
use hotwait_common::counter::Counter;
use hotwait_common::message::{LONG_RUN_NS, tag};
use hotwait_common::settings::Control;

const TASK_DEAD: u32 = 0x80;

#[btf_tracepoint(function = "sched_switch")]
pub fn switch(context: BtfTracePointContext) -> u32 {
    let (leaving, arriving) = (Task(context.arg(1)), Task(context.arg(2)));
    let now_ns = now_ns();
    let (Some(history), Some(control)) = (SwitchHistory::of_this_cpu(), control()) else {
        return 0;
    };
    history.note_switch(arriving, now_ns);
    // A task that is preempted on its way to sleep has set its state, and is runnable still.
    let is_preempted = context.arg::<u8>(0) != 0;
    let state = if is_preempted { 0 } else { context.arg::<u32>(3) };
    if state & TASK_DEAD != 0 {
        cold_path();
        end(leaving, now_ns, control);
    } else if let Some(slot) = account_of(leaving.btf()) {
        switch_out(leaving, slot, state != 0, now_ns, control);
    }
    if let Some(slot) = account_of(arriving.btf()) {
        switch_in(arriving, slot, history, now_ns, control);
    }
    0
}

/// Books the current task's arrival late. Some kernels run no probe while certain tasks are current, and
/// so none for a switch away from those.
#[inline(never)]
pub fn book_missed_switch(history: &mut SwitchHistory) {
    let (task, now_ns) = (Task::current(), now_ns());
    history.note_switch(task, now_ns);
    if let (Some(slot), Some(control)) = (account_of(task.btf()), control()) {
        switch_in(task, slot, history, now_ns, control);
    }
}

#[inline(always)]
fn switch_in(
    task: Task,
    slot: &mut AccountSlot,
    history: &mut SwitchHistory,
    now_ns: u64,
    control: &Control,
) {
    if slot.account.times.state() == Some(State::Blocked) {
        cold_path();
        book_missed_wake(task, slot, now_ns, control);
    }
    if let Some(ended) = slot.account.switch_in(now_ns, &control.window) {
        sampling::judge(task, slot, &ended, control);
    }
    history.is_wait_due = (slot.notes & note::WAIT_IS_DUE).into();
    (history.polling, history.tid) = (slot.polling.into(), slot.tid);
}

/// Nor do those kernels announce the wake-ups that happen meanwhile.
#[inline(never)]
fn book_missed_wake(task: Task, slot: &mut AccountSlot, now_ns: u64, control: &Control) {
    if let Some(woken_ns) = slot.account.missed_wake(task.queue_time_ns(), now_ns)
        && let Some(ended) = slot.account.wake(woken_ns, &control.window)
    {
        handover::describe_unseen(task, slot, &ended.range);
        if sampling::judge(task, slot, &ended, control) {
            wait::forget_waker(task);
        }
    }
}

#[inline(always)]
fn switch_out(task: Task, slot: &mut AccountSlot, blocks: bool, now_ns: u64, control: &Control) {
    let run = slot.account.switch_out(blocks, now_ns, &control.window);
    slot.account.note_queue_time(task.btf().past_queue_time_ns());
    let may_be_throttled = !blocks && run_queue::may_stop_preempted(task.btf());
    if slot.notes != 0 || run.length() >= LONG_RUN_NS || may_be_throttled {
        cold_path();
        slot.notes = if may_be_throttled { note::RUN_QUEUE } else { 0 };
        finish_run(task, &run, if may_be_throttled { now_ns } else { 0 });
    }
}

/// It may have handed its pid to a thread in `exec`, so its slot is not found by that.
#[inline(never)]
fn end(task: Task, now_ns: u64, control: &Control) {
    let Some(thread) = Thread::of(task) else { return };
    let run = thread.slot().account.switch_out(true, now_ns, &control.window);
    finish_run(task, &run, 0);
    loops::send_last_gap(task, thread, now_ns);
    snapshot::send_last(task, thread);
}

/// All that needs the thread's own entry.
#[inline(never)]
fn finish_run(task: Task, run: &TimeRange, queued_ns: u64) {
    let Some(thread) = Thread::entry(task) else { return };
    if thread.due_ns() != 0 {
        // The kernel skipped the `resume` probe.
        wait::lose(thread, Counter::WaitNsLostToNesting);
    }
    thread.run_queue.clear();
    if queued_ns != 0 {
        thread.run_queue.begin(task, queued_ns);
    }
    if run.length() >= LONG_RUN_NS {
        send_run(task, thread, run.start_ns, run.end_ns);
    }
}

#[inline(never)]
fn send_run(task: Task, thread: &Thread, start_ns: u64, end_ns: u64) {
    scratch::with(|scratch| {
        let run = &mut scratch.run;
        run.tag = tag::RUN;
        run.range = TimeRange { start_ns, end_ns };
        run.stack = thread.last_sample_since(start_ns);
        thread.describe(task, &mut run.thread);
        if !send(run) {
            count(Counter::RunsLost, 1);
        }
    });
}
