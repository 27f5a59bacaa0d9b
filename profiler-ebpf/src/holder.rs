//! Who had a CPU at some recent moment.
//!
//! A switch notes only the task's address. Who that is, is looked up for the few waits that are
//! recorded.

use crate::maps::{DEPARTED, HISTORIES};
use crate::task::Task;
use crate::{atomic, party};
use aya_ebpf::helpers::bpf_get_smp_processor_id;
use bytemuck::Zeroable;
use hotwait_common::message::{self, Party};
use hotwait_common::settings::Control;
use hotwait_common::table::{Span, bisect};

const TURN_BITS: u32 = 11;
const TURNS: usize = 1 << TURN_BITS;

#[repr(C)]
struct Turn {
    start_ns: u64,
    task: u64,
}

/// A CPU's last switches, in a ring.
#[repr(C)]
pub struct History {
    /// Whether the thread that came last is owed a stack, which spares all others a look into `THREADS`.
    pub is_wait_due: u64,
    /// The task that came last.
    pub task: u64,
    switches: u64,
    turns: [Turn; TURNS],
}

#[repr(C)]
pub struct Departed {
    born_ns: u64,
    party: Party,
}

impl History {
    #[inline(always)]
    pub fn of_this_cpu() -> Option<&'static mut Self> {
        // SAFETY: an array's entry lives as long as the program, and only its own CPU writes this one.
        unsafe { HISTORIES.get_ptr_mut(bpf_get_smp_processor_id()).map(|history| &mut *history) }
    }

    #[inline(always)]
    pub fn note_switch(&mut self, to: Task, now_ns: u64) {
        self.turns[self.switches as usize % TURNS] = Turn { start_ns: now_ns, task: to.0 };
        (self.switches, self.task, self.is_wait_due) = (self.switches.wrapping_add(1), to.0, 0);
    }
}

/// A task may be freed before the wait that it caused has ended.
#[inline(always)]
pub fn note_exit(task: Task, control: &Control) {
    let mut departed = Departed { born_ns: task.start_time_ns(), party: Party::zeroed() };
    party::identify(task, &mut departed.party, control);
    // A failure leaves it unknown.
    let _ = DEPARTED.insert(task.0, &departed, 0);
}

#[inline(never)]
pub fn identify(cpu: u32, time_ns: u64, into: &mut Party, control: &Control) {
    into.kind = message::party::UNKNOWN;
    let task = Task(task_at(cpu, time_ns));
    if task.0 == 0 {
        return;
    }
    // What lies at the address now may be a later task, or nothing.
    let born_ns = task.start_time_ns();
    // SAFETY: an entry that is replaced meanwhile stays readable until the program ends.
    if let Some(departed) = unsafe { DEPARTED.get(task.0) }
        && departed.born_ns <= time_ns
        && (born_ns == departed.born_ns || born_ns > time_ns || born_ns == 0)
    {
        *into = departed.party;
    } else if task.is_idle() {
        into.kind = message::party::IDLE;
    } else if born_ns <= time_ns && !task.has_exited() {
        party::identify(task, into, control);
    }
}

/// 0 where the history doesn't reach back that far.
#[inline(never)]
fn task_at(cpu: u32, time_ns: u64) -> u64 {
    let Some(history) = HISTORIES.get(cpu) else { return 0 };
    let turn = |index: u32| &history.turns[index as usize % TURNS];
    // Entries that were never written come first, and have the time 0.
    let all = Span { first: atomic::load(&history.switches) as u32, count: TURNS as u32 };
    let found = bisect(all, TURN_BITS, |index| Some(turn(index).start_ns <= time_ns)).map(turn);
    found.filter(|turn| turn.start_ns <= time_ns).map_or(0, |turn| turn.task)
}
