//! Starting to follow a task.

use super::cgroup;
use super::run_queue::note_run_queue;
use crate::kernel::task::Task;
use crate::maps::threads::{THREADS, Thread};
use aya_ebpf::bindings::BPF_NOEXIST;
use hotwait_common::account::State;
use hotwait_common::barrier::barrier;
use hotwait_common::message::snapshot;
use hotwait_common::settings::Control;

// SAFETY: `Thread` is plain data.
static BLANK: Thread = unsafe { core::mem::zeroed() };

/// Starts to follow a task, unless it is followed already, outside the PID namespace, or the recorder's.
/// Returns whether there was room.
#[inline(never)]
pub fn follow(task: Task, flags: u32, now_ns: u64, control: &Control) -> bool {
    let tid = task.tid(control);
    if tid == 0 || task.leader().0 == control.recorder {
        return true;
    }
    let is_new = THREADS.insert(task.0, &BLANK, BPF_NOEXIST.into()).is_ok();
    let Some(thread) = Thread::entry(task) else {
        return false;
    };
    if !is_new {
        return true;
    }
    thread.open_account(task, State::Runnable, now_ns);
    let is_kernel_thread = task.is_kernel_thread();
    thread.flags = flags | if is_kernel_thread { snapshot::KERNEL_THREAD } else { 0 };
    thread.mm = if is_kernel_thread { 0 } else { task.mm() };
    thread.pid = task.leader().tid(control);
    thread.parent_pid = task.parent().leader().tid(control);
    thread.cgroup = cgroup::identify(task);
    thread.run_queue.begin(task, now_ns);
    note_run_queue(thread);
    // Later than whatever was published for an earlier user of the pid.
    thread.mappings_changed_ns = task.start_time_ns();
    thread.inherited_peak_pages = task.peak_rss_pages();
    thread.began_ns = now_ns;
    // Last, as it shows the entry to the other probes.
    barrier(thread);
    thread.tid = tid;
    thread.show_account(if flags & snapshot::DORMANT == 0 { tid } else { 0 });
    true
}
