//! What becomes of a wait that has ended: it gets a stack, is sent without one, or is left to those that
//! were sampled.

use super::history::SwitchHistory;
use super::wait;
use crate::kernel::constants::{offset, setting};
use crate::kernel::helpers::random;
use crate::kernel::task::{BtfTask, KernelEntry, Task};
use crate::maps::accounts::{AccountSlot, note};
use crate::maps::control::{control, count};
use crate::maps::ring::send_often;
use crate::maps::threads::Thread;
use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use core::mem::offset_of;
use hotwait_common::account::{EndedWait, WaitPhase};
use hotwait_common::counter::Counter;
use hotwait_common::message::{ThinnedWait, tag};
use hotwait_common::settings::Control;
use hotwait_common::site::{
    BUCKET_BITS, Bucket, LONG_WAIT_NS, is_of_blocked, place_of_sleep, site_of,
};

#[map]
static SITES: Array<Bucket> = Array::with_max_entries(1 << BUCKET_BITS, 0);

/// Returns whether it gets a stack. Most waits leave at the first test.
#[inline(always)]
pub fn judge(task: Task, slot: &mut AccountSlot, ended: &EndedWait, control: &Control) -> bool {
    !passes_over(ended, control) && weigh(task, slot, ended)
}

#[inline(always)]
pub fn passes_over(ended: &EndedWait, control: &Control) -> bool {
    setting!(thins_by_site) != 0
        && setting!(discards_short_waits) == 0
        && !control.instants.counts(&ended.range)
}

/// For a blocked wait that is passed over. Its waker's sample shows what such waits are spent on.
#[inline(never)]
pub fn send_unweighted(task: Task, slot: &AccountSlot, ended: &EndedWait) {
    let mut phase = WaitPhase { weight_ns: 0, is_sampled: 1, ..WaitPhase::exact(ended.range) };
    phase.site = site_of(blocked_place(task.btf(), &task.btf().kernel_entry()), true, &phase);
    send_thinned(slot, &phase);
}

#[inline(never)]
fn weigh(task: Task, slot: &mut AccountSlot, ended: &EndedWait) -> bool {
    let Some(control) = control() else { return false };
    let is_short = ended.range.length() < control.instants.threshold_ns;
    if ended.is_announced {
        keep(task, slot, ended.is_blocked, &WaitPhase::exact(ended.range))
    } else if setting!(thins_by_site) == 0 || is_short && setting!(discards_short_waits) != 0 {
        weigh_by_threshold(task, slot, ended, control.instants.threshold_ns)
    } else {
        thin(task, slot, ended, control)
    }
}

#[inline(always)]
fn weigh_by_threshold(
    task: Task,
    slot: &mut AccountSlot,
    ended: &EndedWait,
    threshold_ns: u64,
) -> bool {
    let (mut phase, length_ns) = (WaitPhase::exact(ended.range), ended.range.length());
    if length_ns < threshold_ns {
        let Some(thread) = Thread::entry(task) else { return false };
        if setting!(discards_short_waits) != 0 {
            thread.discarded_ns = thread.discarded_ns.wrapping_add(length_ns);
            return false;
        }
        let sampler = &mut thread.samplers[usize::from(ended.is_blocked) % 2];
        (phase.weight_ns, phase.is_sampled) = (sampler.weigh(length_ns, threshold_ns, random), 1);
    }
    phase.weight_ns != 0 && keep(task, slot, ended.is_blocked, &phase)
}

#[inline(always)]
fn thin(task: Task, slot: &mut AccountSlot, ended: &EndedWait, control: &Control) -> bool {
    let mut phase = control.instants.weigh(ended.range);
    let entry = task.btf().kernel_entry();
    let place = match ended.is_blocked || entry.call >= 0 {
        true => blocked_place(task.btf(), &entry),
        false => program(task.btf()),
    };
    phase.site = site_of(place, ended.is_blocked, &phase);
    take_stride(&mut phase, control);
    // What is usual in one thread may be rare in another, and then is likely something else.
    let is_first =
        ended.is_blocked && ended.range.length() >= LONG_WAIT_NS && slot.account.visit(phase.site);
    // A command's critical path leads through its processes' ends.
    let is_for_exit =
        setting!(starts_at_exec) != 0 && ended.is_blocked && Task::current().btf().is_exiting();
    if phase.stride_ns != 0 || is_first || is_for_exit {
        // A blocked wait has a waker too.
        count(Counter::WaitStacks, 1 + u64::from(ended.is_blocked));
        return keep(task, slot, ended.is_blocked, &phase);
    }
    send_thinned(slot, &phase);
    false
}

/// A blocked wait's handover is in this CPU's message already.
#[inline(never)]
fn send_thinned(slot: &AccountSlot, phase: &WaitPhase) {
    let Some(cpu) = SwitchHistory::of_this_cpu() else { return };
    let message = &mut cpu.thinned;
    (message.tag, message.tid, message.site) = (tag::THINNED, slot.tid, phase.site);
    (message.is_sampled, message.weight_ns) = (phase.is_sampled, phase.weight_ns);
    message.range = phase.range;
    let bytes = if !is_of_blocked(phase.site) {
        offset_of!(ThinnedWait, handover)
    } else if message.handover.turns[0].began_ns <= phase.range.start_ns {
        offset_of!(ThinnedWait, handover.turns)
    } else {
        size_of::<ThinnedWait>()
    };
    if !send_often(message, bytes, phase.range.end_ns) {
        count(Counter::WaitNsLostToRing, phase.weight_ns);
    }
}

/// Kernel threads have no such registers.
#[inline(always)]
pub fn blocked_place(task: BtfTask, &KernelEntry { call, pc, sp, .. }: &KernelEntry) -> u64 {
    let code = if pc == 0 { task.global_pid() } else { pc };
    place_of_sleep(code, sp, call, task.load(offset!(task_state)))
}

/// Outside a system call, a wait for a CPU can begin at any instruction. Forked processes have their
/// stacks at one address.
#[inline(always)]
fn program(task: BtfTask) -> u64 {
    match task.stack_start() {
        0 => task.global_pid(),
        address => address,
    }
}

#[inline(never)]
fn take_stride(phase: &mut WaitPhase, control: &Control) {
    let Some(bucket) = SITES.get_ptr_mut(phase.site % (1 << BUCKET_BITS)) else { return };
    // SAFETY: an array's entry lives as long as the program.
    let bucket = unsafe { &mut *bucket };
    let place = find(bucket, phase.site);
    phase.stride_ns =
        bucket.site(place).take(&phase.range, &control.instants, control.site_interval_ns);
}

/// Its many exits meet again for the verifier.
#[inline(never)]
fn find(bucket: &mut Bucket, site: u32) -> usize {
    bucket.place_of(site)
}

#[inline(never)]
fn keep(task: Task, slot: &mut AccountSlot, is_blocked: bool, phase: &WaitPhase) -> bool {
    let Some(thread) = Thread::entry(task) else { return false };
    wait::set_due(thread, is_blocked, phase);
    slot.notes |= note::WAIT_IS_DUE;
    true
}
