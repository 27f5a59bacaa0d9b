//! A system call. Only this shows that an event loop has polled without sleeping. Every call of the host
//! comes here, so the recorder attaches it only while those are few.

use crate::kernel::helpers::now_ns;
use crate::kernel::task::Task;
use crate::maps::control::control;
use crate::maps::loops::LoopState;
use crate::maps::ring::wake_recorder;
use crate::maps::threads::account_of;
use crate::sched::history::SwitchHistory;
use crate::sched::loops;
use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};
use core::hint::cold_path;
use hotwait_common::account::TimeRange;
use hotwait_common::handover::is_poll;
use hotwait_common::message::tag;
use hotwait_common::settings::CALLS_IN_A_BATCH;

#[btf_tracepoint(function = "sys_enter")]
pub fn call_begins(context: BtfTracePointContext) -> u32 {
    let Some(cpu) = SwitchHistory::of_this_cpu() else { return 0 };
    cpu.calls = cpu.calls.wrapping_add(1);
    if cpu.calls.is_multiple_of(CALLS_IN_A_BATCH) {
        cold_path();
        wake_recorder(tag::CALLS);
    }
    if is_poll(context.arg::<i64>(1) as i32, u64::MAX) {
        cold_path();
        note_poll(cpu);
    }
    0
}

#[inline(never)]
fn note_poll(cpu: &mut SwitchHistory) {
    let task = Task::current().btf();
    let (Some(slot), Some(control)) = (account_of(task), control()) else { return };
    let (entry, now_ns) = (task.kernel_entry(), now_ns());
    if is_poll(entry.call, entry.arguments[1])
        && control.window.holds(now_ns)
        && let Some(state) = LoopState::claim(slot.tid)
    {
        loops::note_poll(slot, state, &TimeRange { start_ns: now_ns, end_ns: now_ns });
        (cpu.polling, cpu.tid) = (slot.polling.into(), slot.tid);
    }
}
