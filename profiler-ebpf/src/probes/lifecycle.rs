//! The birth, `exec` and end of threads.

use crate::kernel::constants::{offset, setting};
use crate::kernel::helpers::now_ns;
use crate::kernel::source::{Current, StackSource};
use crate::kernel::task::{Task, field};
use crate::maps::control::{control, count, records_waits};
use crate::maps::ring::{send, send_in_place};
use crate::maps::threads::Thread;
use crate::sched::{follow, history, snapshot, target};
use aya_ebpf::{EbpfContext, macros::btf_tracepoint, programs::BtfTracePointContext};
use aya_log_ebpf::debug;
use bytemuck::Zeroable;
use hotwait_common::counter::Counter;
use hotwait_common::message::snapshot::{DORMANT, FORKED, KERNEL_THREAD, LEFT};
use hotwait_common::message::{BirthMessage, CommandMessage, MAX_COMMAND_BYTES, tag};
use hotwait_common::settings::scope;

#[btf_tracepoint(function = "sched_process_fork")]
pub fn task_forks(context: BtfTracePointContext) -> u32 {
    let (parent, child) = (Task(context.arg(0)), Task(context.arg(1)));
    let Some(control) = control().filter(|control| control.pid_namespace != 0) else { return 0 };
    // The end of the task that last had this address may have gone unseen.
    if Thread::entry(child).is_some_and(|old| old.tid != 0 && old.began_ns < child.start_time_ns())
    {
        Thread::remove(child);
    }
    let is_target = match setting!(scope) {
        scope::HOST => true,
        scope::ROOTS => {
            Thread::of(parent).is_some()
                && (setting!(follows_children) != 0 || child.leader() != child)
        }
        _ => target::matches(child, control),
    };
    let is_worker = parent.leader().0 == control.recorder;
    if is_target && !is_worker && !follow(child, FORKED, now_ns(), control) {
        count(Counter::ThreadsLost, 1);
    }
    if records_waits() {
        send_birth(parent, child);
    }
    0
}

/// Without it, a wait for the child can't be followed to the time before its birth.
#[inline(never)]
fn send_birth(parent: Task, child: Task) {
    if let Some(thread) = Thread::of(child) {
        let mut birth = BirthMessage { tag: tag::BIRTH, task: child.0, ..BirthMessage::zeroed() };
        thread.creator_tid = Thread::of(parent).map_or(0, |it| it.tid);
        birth.creator_tid = thread.creator_tid;
        thread.describe(child, &mut birth.thread);
        send(&birth);
    }
}

#[btf_tracepoint(function = "sched_process_exec")]
pub fn task_execs(context: BtfTracePointContext) -> u32 {
    let task = Task::current();
    let Some(control) = control().filter(|control| control.pid_namespace != 0) else { return 0 };
    if let Some(thread) = Thread::entry(task) {
        start_new_program(&context, task, thread);
    }
    if setting!(scope) == scope::NAMES && target::matches(task, control) {
        target::join(task, control);
    }
    if setting!(keeps_command_lines) != 0
        && let Some(thread) = Thread::of(task)
    {
        send_command_line(Current(context.as_ptr()), thread);
    }
    0
}

#[inline(always)]
fn start_new_program(context: &BtfTracePointContext, task: Task, thread: &mut Thread) {
    thread.mm = task.mm();
    thread.allocator_call.forget();
    thread.inherited_peak_pages = task.peak_rss_pages();
    thread.flags &= !KERNEL_THREAD;
    if thread.flags & LEFT != 0 {
        return;
    }
    // A thread that is not the leader takes over the leader's tid, and so becomes another.
    if thread.tid != thread.pid {
        snapshot::send_last(task, thread);
    } else if thread.flags & DORMANT == 0 {
        return;
    }
    thread.restart(task, thread.pid, now_ns());
    snapshot::send_now(task, thread);
    log_restart(context, thread.pid);
}

#[inline(never)]
fn send_command_line(source: Current, thread: &Thread) {
    let start: u64 = field(thread.mm, offset!(mm_arguments));
    let bytes = field::<u64>(thread.mm, offset!(mm_arguments_end)).wrapping_sub(start) as u32;
    send_in_place(|message: &mut CommandMessage| {
        message.tag = tag::COMMAND;
        thread.describe(source.task(), &mut message.thread);
        let kept = u64::from(bytes).min(MAX_COMMAND_BYTES as u64) as u32;
        let is_read = source.read_user(message.text.as_mut_ptr().cast(), kept, start);
        message.bytes = if is_read { bytes } else { 0 };
    });
}

#[btf_tracepoint(function = "sched_process_exit")]
pub fn task_exits(_: BtfTracePointContext) -> u32 {
    let task = Task::current();
    if records_waits() {
        // The `switch` probe sees the thread's very end.
        if let Some(control) = control() {
            history::note_exit(task, control);
        }
    } else if let Some(thread) = Thread::of(task) {
        snapshot::send_last(task, thread);
    }
    0
}

/// A leader's entry serves its whole process, so entries go only when their task does.
#[btf_tracepoint(function = "sched_process_free")]
pub fn task_is_freed(context: BtfTracePointContext) -> u32 {
    let task = Task(context.arg(0));
    if !records_waits()
        && let Some(thread) = Thread::of(task)
    {
        // With the time that it took to exit.
        snapshot::send_now(task, thread);
    }
    Thread::remove(task);
    0
}

#[inline(never)]
fn log_restart(context: &BtfTracePointContext, pid: u32) {
    debug!(context, "process {} is followed from its exec", pid);
}
