//! A context switch: only notes times. Stacks are taken afterwards, when the wait's length is known.

use crate::kernel::helpers::{now_ns, random};
use crate::kernel::task::Task;
use crate::maps::control::{control, count};
use crate::maps::ring::send;
use crate::maps::scratch;
use crate::maps::threads::Thread;
use crate::sched::history::SwitchHistory;
use crate::sched::{snapshot, wait};
use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};
use hotwait_common::account::TimeRange;
use hotwait_common::counter::Counter;
use hotwait_common::frame::StackKey;
use hotwait_common::message::{LONG_RUN_NS, tag};
use hotwait_common::settings::Control;

const TASK_DEAD: u32 = 0x80;

#[btf_tracepoint(function = "sched_switch")]
pub fn switch(context: BtfTracePointContext) -> u32 {
    let (leaving, arriving) = (Task(context.arg(1)), Task(context.arg(2)));
    let now_ns = now_ns();
    let Some(history) = SwitchHistory::of_this_cpu() else { return 0 };
    history.note_switch(arriving, now_ns);
    let followed = |task: Task| if task.btf().is_idle() { None } else { Thread::of(task) };
    let (from, to) = (followed(leaving), followed(arriving));
    if from.is_none() && to.is_none() {
        return 0;
    }
    let Some(control) = control() else { return 0 };
    if let Some(thread) = from {
        // A task that is preempted on its way to sleep has set its state, and is runnable still.
        let is_preempted = context.arg::<u8>(0) != 0;
        let state = if is_preempted { 0 } else { context.arg::<u32>(3) };
        switch_out(leaving, thread, state, now_ns, control);
    }
    if let Some(thread) = to {
        switch_in(thread, history, now_ns, control);
    }
    0
}

/// Books the current task's arrival late. Some kernels run no probe while certain tasks are current, and
/// so none for a switch away from those.
#[inline(never)]
pub fn book_missed_switch(history: &mut SwitchHistory) {
    let (task, now_ns) = (Task::current(), now_ns());
    history.note_switch(task, now_ns);
    if let (Some(thread), Some(control)) = (Thread::of(task), control()) {
        switch_in(thread, history, now_ns, control);
    }
}

#[inline(always)]
fn switch_in(thread: &mut Thread, history: &mut SwitchHistory, now_ns: u64, control: &Control) {
    thread.last_sample = StackKey::NONE;
    thread.account.switch_in(now_ns, &wait::policy(control), random);
    history.is_wait_due = thread.account.due_ns();
}

#[inline(always)]
fn switch_out(task: Task, thread: &mut Thread, state: u32, now_ns: u64, control: &Control) {
    if thread.account.due_ns() != 0 {
        // The kernel skipped the `resume` probe.
        wait::lose(thread, Counter::WaitNsLostToNesting);
    }
    let run = thread.account.switch_out(state != 0, now_ns, &control.window);
    thread.run_queue.clear();
    if state == 0 {
        thread.run_queue.begin(task, now_ns);
    }
    if run.length() >= LONG_RUN_NS {
        send_run(task, thread, run.start_ns, run.end_ns);
    }
    if state & TASK_DEAD != 0 {
        snapshot::send_last(task, thread);
    }
}

#[inline(never)]
fn send_run(task: Task, thread: &Thread, start_ns: u64, end_ns: u64) {
    scratch::with(|scratch| {
        let run = &mut scratch.run;
        run.tag = tag::RUN;
        run.range = TimeRange { start_ns, end_ns };
        run.stack = thread.last_sample;
        thread.describe(task, &mut run.thread);
        if !send(run) {
            count(Counter::RunsLost, 1);
        }
    });
}
