//! A running task moves to another cgroup, or its process takes another name.

use crate::kernel::constants::setting;
use crate::kernel::task::Task;
use crate::maps::control::control;
use crate::maps::threads::Thread;
use crate::sched::target::{self, Visitor};
use crate::sched::{cgroup, snapshot};
use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};
use hotwait_common::settings::{Control, scope};

struct Moved;

impl Visitor for Moved {
    #[inline(never)]
    fn visit(task: Task, control: &Control) {
        if setting!(scope) == scope::CGROUP && !target::matches(task, control) {
            return target::leave(task, control);
        }
        if let Some(thread) = Thread::entry(task) {
            let cgroup = cgroup::identify(task);
            // Its totals so far are the old cgroup's.
            if thread.is_recorded() && thread.cgroup != cgroup {
                snapshot::send_now(task, thread);
            }
            thread.cgroup = cgroup;
        }
        if setting!(scope) == scope::CGROUP {
            target::join(task, control);
        }
    }
}

#[btf_tracepoint(function = "cgroup_attach_task")]
pub fn task_changes_cgroup(context: BtfTracePointContext) -> u32 {
    let Some(control) = control().filter(|control| control.pid_namespace != 0) else { return 0 };
    let (task, with_its_threads) = (Task(context.arg(2)), context.arg::<u8>(3) != 0);
    if with_its_threads {
        target::for_each_thread::<Moved>(task);
    } else {
        Moved::visit(task, control);
    }
    0
}

struct Joins;

impl Visitor for Joins {
    #[inline(always)]
    fn visit(task: Task, control: &Control) {
        target::join(task, control);
    }
}

struct Leaves;

impl Visitor for Leaves {
    #[inline(always)]
    fn visit(task: Task, control: &Control) {
        target::leave(task, control);
    }
}

/// Attached only where names are the target. The task still has its old one.
#[btf_tracepoint(function = "task_rename")]
pub fn task_is_renamed(context: BtfTracePointContext) -> u32 {
    let task = Task(context.arg(0));
    if task.leader() != task || control().is_none_or(|control| control.pid_namespace == 0) {
        return 0;
    }
    if !target::is_wanted_name(context.arg(1)) {
        target::for_each_thread::<Leaves>(task);
    } else if !task.in_execve() {
        // One in `exec` has no program yet, and joins at the end of that.
        target::for_each_thread::<Joins>(task);
    }
    0
}
