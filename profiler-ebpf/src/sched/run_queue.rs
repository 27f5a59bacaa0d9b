//! Why a runnable thread is kept waiting: by its CPU quota, or by whoever has the CPU.

use super::history;
use crate::kernel::constants::offset;
use crate::kernel::helpers::{now_ns, random};
use crate::kernel::task::{BtfTask, Task, field};
use crate::maps::accounts::{AccountSlot, note};
use crate::maps::threads::{RunQueueWait, Thread};
use hotwait_common::message::{WaitMessage, context_kind};
use hotwait_common::quota::Throttling;
use hotwait_common::sampler::scale;
use hotwait_common::settings::{ABSENT, Control};

/// Whether a task that has just been preempted needs [`RunQueueWait::begin`].
#[inline(always)]
pub fn may_stop_preempted(task: BtfTask) -> bool {
    may_be_stopped(|flag| task.load(flag))
}

/// Where tasks are stopped one by one, a woken one first runs on to user space.
#[inline(always)]
pub fn begin_woken(task: Task, slot: &mut AccountSlot, now_ns: u64) {
    if stops_whole_queues()
        && let Some(thread) = Thread::entry(task)
    {
        thread.run_queue.mark(field(task.0, offset!(task_cfs_rq)), now_ns);
        slot.notes |= note::RUN_QUEUE;
    }
}

/// Has the thread's next switch clear what was noted.
#[inline(never)]
pub fn note_run_queue(thread: &mut Thread) {
    thread.slot().notes |= note::RUN_QUEUE;
}

impl RunQueueWait {
    /// It has been preempted, or has just been found.
    #[inline(always)]
    pub fn begin(&mut self, task: Task, now_ns: u64) {
        if may_be_stopped(|flag| field(task.0, flag)) {
            self.mark(field(task.0, offset!(task_cfs_rq)), now_ns);
        }
    }

    #[inline(always)]
    pub fn move_to(&mut self, task: Task, cpu: u32, now_ns: u64) {
        (self.moved_ns, self.moved_from_cpu) = (now_ns, task.cpu().into());
        self.throttled_ns = self.throttled_until(now_ns);
        self.queue = 0;
        if stops_whole_queues() {
            let group = field(field(task.0, offset!(task_cfs_rq)), offset!(quota.queue_group));
            self.mark(
                field(field(group, offset!(quota.group_queues)), cpu.wrapping_mul(8)),
                now_ns,
            );
        }
    }

    /// Fills in the causes of the message's runnable part.
    #[inline(never)]
    pub fn explain(&self, task: Task, message: &mut WaitMessage, control: &Control) {
        (message.throttled_ns, message.holder.kind) = (0, context_kind::UNKNOWN);
        if message.runnable.weight_ns == 0 {
            return;
        }
        let range = message.runnable.range;
        message.throttled_ns = self.throttled_until(now_ns()).min(range.length());
        let rest_ns = range.length() - message.throttled_ns;
        let moment_ns = range.end_ns.wrapping_sub(scale(random(), rest_ns) + 1);
        let cpu = if moment_ns < self.moved_ns { self.moved_from_cpu as u32 } else { task.cpu() };
        history::identify(cpu, moment_ns, &mut message.holder, control);
    }

    #[inline(never)]
    fn mark(&mut self, queue: u64, now_ns: u64) {
        (self.queue, self.marked_ns, self.at_mark) = (queue, now_ns, throttling(queue));
    }

    #[inline(never)]
    fn throttled_until(&self, now_ns: u64) -> u64 {
        if self.queue == 0 {
            return self.throttled_ns;
        }
        let run_queue = field(self.queue, offset!(cfs_rq_rq));
        let mut clock_ns: u64 = field(run_queue, offset!(quota.clock));
        if offset!(quota.clock_lost) != ABSENT {
            clock_ns = clock_ns.wrapping_sub(field(run_queue, offset!(quota.clock_lost)));
        }
        let length_ns = now_ns.saturating_sub(self.marked_ns);
        self.throttled_ns.wrapping_add(self.at_mark.until(
            &throttling(self.queue),
            clock_ns,
            length_ns,
        ))
    }
}

/// `read` gives the task's byte at an offset.
#[inline(always)]
fn may_be_stopped(read: impl FnOnce(u32) -> u8) -> bool {
    let flag = offset!(quota.task_is_throttled);
    stops_whole_queues() || flag != ABSENT && read(flag) != 0
}

#[inline(always)]
fn stops_whole_queues() -> bool {
    offset!(quota.throttle_count) != ABSENT && offset!(quota.task_is_throttled) == ABSENT
}

#[inline(always)]
fn throttling(queue: u64) -> Throttling {
    let is_throttled = field::<u32>(queue, offset!(quota.throttle_count)) != 0;
    Throttling {
        total_ns: field(queue, offset!(quota.total)),
        since_ns: if is_throttled { field(queue, offset!(quota.since)) } else { 0 },
    }
}
