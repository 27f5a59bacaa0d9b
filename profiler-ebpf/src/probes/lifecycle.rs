//! The birth, `exec` and end of threads.

use crate::maps::{THREADS, control, now_ns, setting};
use crate::snapshot;
use crate::task::Task;
use crate::thread::Thread;
use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};
use aya_log_ebpf::debug;
use hotwait_common::message::snapshot::{DORMANT, FORKED, KERNEL_THREAD};

#[btf_tracepoint(function = "sched_process_fork")]
pub fn task_forks(context: BtfTracePointContext) -> u32 {
    let (parent, child) = (Task(context.arg(0)), Task(context.arg(1)));
    let Some(control) = control().filter(|control| control.pid_namespace != 0) else { return 0 };
    let is_target = setting!(whole_host) != 0
        || Thread::of(parent).is_some()
            && (setting!(follows_children) != 0 || child.leader() != child);
    if is_target {
        Thread::follow(child, FORKED, now_ns(), control);
    }
    0
}

#[btf_tracepoint(function = "sched_process_exec")]
pub fn task_execs(context: BtfTracePointContext) -> u32 {
    let task = Task::current();
    let Some(thread) = Thread::entry(task) else { return 0 };
    thread.mm = task.mm();
    thread.inherited_peak_pages = task.peak_rss_pages();
    thread.flags &= !KERNEL_THREAD;
    // A thread that is not the leader takes over the leader's tid, and so becomes another.
    if thread.tid != thread.pid {
        snapshot::send_last(task, thread);
    } else if thread.flags & DORMANT == 0 {
        return 0;
    }
    thread.restart(now_ns());
    snapshot::send_now(task, thread);
    log_restart(&context, thread.pid);
    0
}

/// Attached only where there is no `switch` probe, which sees the thread's very end.
#[btf_tracepoint(function = "sched_process_exit")]
pub fn task_exits(_: BtfTracePointContext) -> u32 {
    let task = Task::current();
    if let Some(thread) = Thread::of(task) {
        snapshot::send_last(task, thread);
    }
    0
}

/// A leader's entry serves its whole process, so entries go only when their task does.
#[btf_tracepoint(function = "sched_process_free")]
pub fn task_is_freed(context: BtfTracePointContext) -> u32 {
    let task = Task(context.arg(0));
    if setting!(records_waits) == 0
        && let Some(thread) = Thread::of(task)
    {
        // With the time that it took to exit.
        snapshot::send_now(task, thread);
    }
    // Most tasks are no targets, and have nothing to remove.
    let _ = THREADS.remove(task.0);
    0
}

#[inline(never)]
fn log_restart(context: &BtfTracePointContext, pid: u32) {
    debug!(context, "process {} is followed from its exec", pid);
}
