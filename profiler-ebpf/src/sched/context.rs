//! Identifying another task, whether it is recorded or not.

use super::cgroup;
use crate::kernel::task::Task;
use crate::maps::threads::Thread;
use hotwait_common::message::{ExecutionContext, context_kind};
use hotwait_common::settings::Control;

#[inline(never)]
pub fn identify(task: Task, into: &mut ExecutionContext, control: &Control) {
    if let Some(thread) = Thread::of(task) {
        into.kind = context_kind::TARGET;
        return thread.describe(task, &mut into.thread);
    }
    into.thread.pid = task.leader().tid(control);
    if into.thread.pid == 0 {
        into.kind = context_kind::OUTSIDE_NAMESPACE;
        return;
    }
    into.kind = context_kind::BYSTANDER;
    into.thread.tid = task.tid(control);
    into.thread.began_ns = 0;
    into.thread.cgroup = cgroup::identify(task);
    task.read_names(&mut into.thread);
}
