//! Which task had a CPU at some recent moment.
//!
//! A switch notes only the task's address. Its identity is looked up only for the few waits that are
//! recorded.

use super::context;
use crate::kernel::atomic;
use crate::kernel::task::Task;
use crate::maps::accounts::polling;
use aya_ebpf::helpers::bpf_get_smp_processor_id;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, LruHashMap};
use bytemuck::Zeroable;
use hotwait_common::message::{ExecutionContext, ThinnedWait, context_kind};
use hotwait_common::settings::Control;
use hotwait_common::table::{Span, bisect};

const SWITCH_BITS: u32 = 11;
const SWITCHES: usize = 1 << SWITCH_BITS;

/// By CPU.
#[map]
static HISTORIES: Array<SwitchHistory> = Array::with_max_entries(1, 0);
/// The tasks that exited last, by the addresses that they had.
#[map]
static DEPARTED: LruHashMap<u64, ExitedTask> = LruHashMap::with_max_entries(1 << 11, 0);

#[repr(C)]
struct Switch {
    start_ns: u64,
    task: u64,
}

/// The task that has sent a packet; 0 where that is unknown.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Sender {
    pub task: u64,
    /// 0 unless it is recorded.
    pub tid: u64,
}

/// A CPU's last switches, in a ring. What else the scheduler's probes keep for each CPU lies before
/// that, to spare them a cache line.
#[repr(C)]
pub struct SwitchHistory {
    /// Whether the thread that came last is owed a stack, which spares all others a look into `THREADS`.
    pub is_wait_due: u64,
    /// The task that came last.
    pub task: u64,
    switches: u64,
    /// That task's [`polling`] bits, and its tid if it has any.
    pub polling: u32,
    pub tid: u32,
    /// The clock's last sample, and the task that it was of.
    pub sampled_ns: u64,
    pub sampled_task: u64,
    /// The system calls that were traced.
    pub calls: u64,
    /// Of the packet that is being delivered, and its address.
    pub sender: Sender,
    pub packet: u64,
    /// The wait that is ending. Interrupts are off while it is in use.
    pub thinned: ThinnedWait,
    ring: [Switch; SWITCHES],
}

#[repr(C)]
struct ExitedTask {
    born_ns: u64,
    context: ExecutionContext,
}

impl SwitchHistory {
    #[inline(always)]
    pub fn of_this_cpu() -> Option<&'static mut Self> {
        // SAFETY: an array's entry lives as long as the program, and only its own CPU writes this one.
        unsafe { HISTORIES.get_ptr_mut(bpf_get_smp_processor_id()).map(|history| &mut *history) }
    }

    #[inline(always)]
    pub fn is_loop(&self) -> bool {
        self.polling & u32::from(polling::IS_LOOP) != 0
    }

    /// One that has come from another CPU since is missed.
    #[inline(always)]
    pub fn was_sampled_since(&self, time_ns: u64) -> bool {
        self.sampled_ns > time_ns && self.sampled_task == self.task
    }

    #[inline(always)]
    pub fn note_switch(&mut self, to: Task, now_ns: u64) {
        self.ring[self.switches as usize % SWITCHES] = Switch { start_ns: now_ns, task: to.0 };
        (self.switches, self.task) = (self.switches.wrapping_add(1), to.0);
        (self.is_wait_due, self.polling) = (0, 0);
    }
}

/// A task may be freed before the wait that it caused has ended.
#[inline(always)]
pub fn note_exit(task: Task, control: &Control) {
    let mut exited =
        ExitedTask { born_ns: task.start_time_ns(), context: ExecutionContext::zeroed() };
    context::identify(task, &mut exited.context, control);
    // A failure leaves it unknown.
    let _ = DEPARTED.insert(task.0, &exited, 0);
}

#[inline(never)]
pub fn identify(cpu: u32, time_ns: u64, into: &mut ExecutionContext, control: &Control) {
    into.kind = context_kind::UNKNOWN;
    let task = Task(task_at(cpu, time_ns));
    if task.0 == 0 {
        return;
    }
    // What lies at the address now may be a later task, or nothing.
    let born_ns = task.start_time_ns();
    // SAFETY: an entry that is replaced meanwhile stays readable until the program ends.
    if let Some(exited) = unsafe { DEPARTED.get(task.0) }
        && exited.born_ns <= time_ns
        && (born_ns == exited.born_ns || born_ns > time_ns || born_ns == 0)
    {
        *into = exited.context;
    } else if task.is_idle() {
        into.kind = context_kind::IDLE;
    } else if born_ns <= time_ns && !task.has_exited() {
        context::identify(task, into, control);
    }
}

/// 0 where the history doesn't reach back that far.
#[inline(never)]
fn task_at(cpu: u32, time_ns: u64) -> u64 {
    let Some(history) = HISTORIES.get(cpu) else { return 0 };
    let switch = |index: u32| &history.ring[index as usize % SWITCHES];
    // Entries that were never written come first, and have the time 0.
    let all = Span { first: atomic::load(&history.switches) as u32, count: SWITCHES as u32 };
    let found =
        bisect(all, SWITCH_BITS, |index| Some(switch(index).start_ns <= time_ns)).map(switch);
    found.filter(|switch| switch.start_ns <= time_ns).map_or(0, |switch| switch.task)
}
