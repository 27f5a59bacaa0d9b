//! A thread that waits for one CPU is sent to wait for another.

use crate::kernel::helpers::now_ns;
use crate::kernel::task::Task;
use crate::maps::threads::Thread;
use crate::sched::run_queue::note_run_queue;
use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};

#[btf_tracepoint(function = "sched_migrate_task")]
pub fn task_migrates(context: BtfTracePointContext) -> u32 {
    let task = Task(context.arg(0));
    if let Some(thread) = Thread::of(task) {
        thread.run_queue.move_to(task, context.arg(1), now_ns());
        note_run_queue(thread);
    }
    0
}
