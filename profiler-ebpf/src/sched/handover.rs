//! Describing a wake-up without a stack: who causes it, and in which turn of its event loop.
//!
//! That costs some cache lines for each of a loop's wake-ups. So a thread that takes one event at a time,
//! as each of PostgreSQL's does, is no loop until it is seen to answer through more than one file.

use super::history::SwitchHistory;
use super::{loops, sampling};
use crate::kernel::constants::offset;
use crate::kernel::task::{SERVING_SOFTIRQ, Task};
use crate::maps::accounts::{AccountSlot, polling};
use crate::maps::loops::LoopState;
use crate::maps::threads::account_of;
use hotwait_common::account::TimeRange;
use hotwait_common::arch::{self, FileCall, SYSCALLS};
use hotwait_common::handover::{Handover, TURNS, Wakeup, is_poll, wakeup_kind};

/// Fills in the handover of this CPU's message.
#[inline(always)]
pub fn describe(woken: Task, cpu: &mut SwitchHistory) {
    describe_waiter(woken, &mut cpu.thinned.handover);
    find_waker(cpu);
    copy_turns(cpu);
}

/// For a wait whose wake-up was not seen.
#[inline(never)]
pub fn describe_unseen(woken: Task, slot: &mut AccountSlot, range: &TimeRange) {
    if let Some(cpu) = SwitchHistory::of_this_cpu() {
        let handover = &mut cpu.thinned.handover;
        describe_waiter(woken, handover);
        (handover.wakeup, handover.turns[0].began_ns) = (Wakeup::default(), 0);
        begin_turn(slot, range, handover);
    }
}

#[inline(never)]
fn describe_waiter(task: Task, handover: &mut Handover) {
    let entry = task.btf().kernel_entry();
    handover.place = (sampling::blocked_place(task.btf(), &entry) >> 32) as u32;
    handover.is_poll = is_poll(entry.call, entry.arguments[1]).into();
    let is_epoll = matches!(arch::file_call(entry.call), Some(FileCall::Epoll));
    handover.takes_many = u16::from(!is_epoll || entry.arguments[2] as u32 > 1);
    handover.futex = if entry.call == SYSCALLS.futex { entry.arguments[0] } else { 0 };
}

#[inline(never)]
fn find_waker(cpu: &mut SwitchHistory) {
    let (task, wakeup) = (Task::current(), &mut cpu.thinned.handover.wakeup);
    wakeup.tid = 0;
    wakeup.kind = match task.btf().preempt_count() {
        // Better no name than that of a thread which was only interrupted.
        None => wakeup_kind::UNKNOWN,
        Some(count) if count & offset!(hard_interrupt_bits) != 0 => wakeup_kind::INTERRUPT,
        Some(count) if count & SERVING_SOFTIRQ == 0 => {
            // An idle CPU runs other CPUs' calls without taking their interrupt.
            if task.btf().is_idle() { wakeup_kind::INTERRUPT } else { wakeup_kind::TASK }
        }
        _ if cpu.sender.task != 0 && cpu.sender.task != task.0 => {
            wakeup.tid = cpu.sender.tid as u32;
            wakeup_kind::SENT
        }
        _ if task.btf().is_in_system_call() => wakeup_kind::SENDING,
        _ => wakeup_kind::SOFTIRQ,
    };
    if matches!(wakeup.kind, wakeup_kind::TASK | wakeup_kind::SENDING) {
        wakeup.tid = account_of(task.btf()).map_or(0, |slot| slot.tid);
    }
}

#[inline(never)]
fn copy_turns(cpu: &mut SwitchHistory) {
    let may_be_loop = cpu.is_loop() || cpu.thinned.handover.wakeup.kind == wakeup_kind::SENT;
    let handover = &mut cpu.thinned.handover;
    handover.turns[0].began_ns = 0;
    if may_be_loop
        && handover.wakeup.tid != 0
        && let Some(waker) = LoopState::of(handover.wakeup.tid)
        && waker.turns[0].began_ns != 0
    {
        handover.turns = waker.turns;
    }
}

/// For a current thread that polls. Its own process's workers get no answers.
#[inline(never)]
pub fn note_answer(woken: Task, cpu: &mut SwitchHistory) {
    let task = Task::current().btf();
    let entry = task.kernel_entry();
    if !matches!(arch::file_call(entry.call), Some(FileCall::Send | FileCall::Connect))
        || woken.btf().global_pid() == task.global_pid()
    {
        return;
    }
    let Some(state) = LoopState::of(cpu.tid) else { return };
    let file = (entry.arguments[0] as u32).wrapping_add(1);
    if ![0, file].contains(&core::mem::replace(&mut state.answered_file, file)) {
        state.turns[0].is_busy = 1;
        account_of(task).into_iter().for_each(|slot| slot.polling |= polling::IS_LOOP);
    }
}

/// For a thread whose wake-up is `handover`, if it has slept in a poll.
#[inline(never)]
pub fn begin_turn(slot: &mut AccountSlot, range: &TimeRange, handover: &Handover) {
    if handover.is_poll == 0 || range.length() == 0 {
        return;
    }
    let Some(state) = LoopState::claim(slot.tid) else { return };
    loops::note_poll(slot, state, range);
    if handover.takes_many == 0 && slot.polling & polling::IS_LOOP == 0 {
        return;
    }
    slot.polling |= polling::IS_LOOP;
    let turn = &mut state.turns[0];
    if turn.place != handover.place {
        (turn.place, turn.looping_since_ns) = (handover.place, range.start_ns);
    }
    (turn.wakeup, turn.is_busy, state.answered_file) = (handover.wakeup, 0, 0);
    turn.began_ns = if is_signal(handover.wakeup) { 0 } else { range.end_ns };
    if handover.turns[0].began_ns == 0 {
        state.turns[1].began_ns = 0;
    } else if let (Some(earlier), Some(its)) =
        (state.turns.last_chunk_mut::<{ TURNS - 1 }>(), handover.turns.first_chunk())
    {
        *earlier = *its;
    }
}

/// A thread that polls for a signal, as PostgreSQL's do for a lock, is in the middle of one request.
#[inline(always)]
fn is_signal(wakeup: Wakeup) -> bool {
    let call = Task::current().btf().kernel_entry().call;
    wakeup.kind == wakeup_kind::TASK && (call == SYSCALLS.kill[0] || call == SYSCALLS.kill[1])
}
