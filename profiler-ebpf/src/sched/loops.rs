//! The long times for which an event loop has not been in its poll.

use crate::kernel::task::Task;
use crate::maps::accounts::{AccountSlot, polling};
use crate::maps::control::count;
use crate::maps::loops::LoopState;
use crate::maps::ring::send;
use crate::maps::threads::Thread;
use hotwait_common::account::{State, TimeRange};
use hotwait_common::counter::Counter;
use hotwait_common::handover::is_poll;
use hotwait_common::message::{LONG_RUN_NS, PollGapMessage, tag};

/// The thread was in its poll for this time.
#[inline(always)]
pub fn note_poll(slot: &mut AccountSlot, state: &mut LoopState, range: &TimeRange) {
    if slot.polling == 0 {
        slot.polling = polling::HAS_POLLED;
        state.forget();
        count(Counter::Loops, 1);
        send_gap(slot.tid, 0, range.start_ns);
    }
    send_if_long(slot.tid, state.polled_ns, range.start_ns);
    state.polled_ns = range.end_ns;
}

/// The thread or the recording has ended.
#[inline(never)]
pub fn send_last_gap(task: Task, thread: &mut Thread, now_ns: u64) {
    let slot = thread.slot();
    let Some(state) = LoopState::of(slot.tid).filter(|_| slot.polling != 0) else { return };
    let entry = task.btf().kernel_entry();
    let sleeps_in_poll = slot.account.times.state() == Some(State::Blocked)
        && is_poll(entry.call, entry.arguments[1]);
    let end_ns = if sleeps_in_poll { slot.account.times.since_ns } else { now_ns };
    send_if_long(slot.tid, core::mem::take(&mut state.polled_ns), end_ns);
}

#[inline(always)]
fn send_if_long(tid: u32, start_ns: u64, end_ns: u64) {
    if start_ns != 0 && end_ns.saturating_sub(start_ns) >= LONG_RUN_NS {
        send_gap(tid, start_ns, end_ns);
    }
}

#[inline(never)]
fn send_gap(tid: u32, start_ns: u64, end_ns: u64) {
    if !send(&PollGapMessage { tag: tag::POLL_GAP, tid, range: TimeRange { start_ns, end_ns } }) {
        count(Counter::RunsLost, 1);
    }
}
