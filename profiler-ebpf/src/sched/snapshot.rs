//! A thread's totals at one moment.

use crate::kernel::atomic;
use crate::kernel::helpers::now_ns;
use crate::kernel::task::Task;
use crate::maps::control::count;
use crate::maps::ring::send;
use crate::maps::scratch;
use crate::maps::threads::Thread;
use core::hint::black_box;
use hotwait_common::barrier::barrier;
use hotwait_common::counter::Counter;
use hotwait_common::message::{Snapshot, snapshot, tag};

/// Safe to call while the thread changes state on another CPU: a torn copy is marked as such.
#[inline(never)]
pub fn fill(task: Task, thread: &Thread, into: &mut Snapshot) {
    (into.tag, into.task) = (tag::SNAPSHOT, task.0);
    thread.describe(task, &mut into.thread);
    (into.parent_pid, into.creator_tid) = (thread.parent_pid, thread.creator_tid);
    (into.inner_tid, into.awaited.tid) = (0, 0);
    task.read_usage(&mut into.usage);
    let peak = task.peak_rss_pages();
    into.peak_rss_pages = if peak > thread.inherited_peak_pages { peak } else { 0 };
    into.flags = thread.flags | snapshot::TORN;
    let account = thread.account();
    for _ in 0..4 {
        let sequence = atomic::load(&account.times.sequence);
        barrier(thread);
        let seen = black_box(thread);
        into.times = black_box(account).times;
        into.discarded_ns = seen.discarded_ns;
        into.probe_ns = seen.probe_ns;
        into.last_sample = seen.last_sample_since(into.times.since_ns);
        into.time_ns = now_ns();
        barrier(thread);
        if into.times.state().is_some() && atomic::load(&account.times.sequence) == sequence {
            into.flags = thread.flags;
            break;
        }
    }
}

/// Sends the totals through the ring.
#[inline(never)]
pub fn send_now(task: Task, thread: &Thread) {
    let is_sent = scratch::with(|scratch| {
        fill(task, thread, &mut scratch.snapshot);
        send(&scratch.snapshot)
    });
    if is_sent != Some(true) {
        count(Counter::TotalsLost, 1);
    }
}

/// Sends the thread's final totals.
#[inline(always)]
pub fn send_last(task: Task, thread: &mut Thread) {
    thread.flags |= snapshot::LAST;
    send_now(task, thread);
}
