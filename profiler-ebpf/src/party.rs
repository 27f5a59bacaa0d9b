//! Saying who another task is, whether it is recorded or not.

use crate::cgroup;
use crate::task::Task;
use crate::thread::Thread;
use hotwait_common::message::{Party, party};
use hotwait_common::settings::Control;

#[inline(never)]
pub fn identify(task: Task, into: &mut Party, control: &Control) {
    if let Some(thread) = Thread::of(task) {
        into.kind = party::TARGET;
        return thread.describe(task, &mut into.who);
    }
    into.who.pid = task.leader().tid(control);
    if into.who.pid == 0 {
        into.kind = party::OUTSIDE_NAMESPACE;
        return;
    }
    into.kind = party::BYSTANDER;
    into.who.tid = task.tid(control);
    into.who.began_ns = 0;
    into.who.cgroup = cgroup::identify(task);
    task.read_names(&mut into.who);
}
