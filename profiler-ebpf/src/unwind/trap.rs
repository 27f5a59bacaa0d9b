//! While a thread is in a uprobe's trap, its registers point somewhere that it never was.

use crate::kernel::atomic;
use crate::kernel::constants::offset;
use crate::kernel::source::SamplePoint;
use crate::kernel::task::{Task, field};
use crate::maps::scratch::Scratch;
use crate::maps::threads::Thread;
use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use hotwait_common::arch;
use hotwait_common::settings::PROBED_BITS;

/// A copy of an instruction, and the place after it.
const COPY_BYTES: u64 = 16;

/// The addresses at which uprobes were hit lately, each in the place of its hash.
#[map]
static PROBED: Array<u64> = Array::with_max_entries(1, 0);

#[inline(always)]
fn place_of(address: u64) -> u32 {
    (address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - PROBED_BITS)) as u32
}

#[inline(always)]
pub fn note_probed(address: u64) {
    // SAFETY: an array's entry lives as long as the program.
    if let Some(noted) = PROBED.get_ptr_mut(place_of(address)).map(|it| unsafe { &mut *it })
        // Reading alone keeps the line in every CPU's cache.
        && atomic::load(noted) != address
    {
        *noted = address;
    }
}

/// Moves the scratch's registers to the program's own instruction.
#[inline(never)]
pub fn undo(task: Task, thread: &Thread, scratch: &mut Scratch) {
    let registers = &mut scratch.cursor.first;
    let state: u64 = field(task.0, offset!(step.task_state));
    let in_copy = registers.pc.wrapping_sub(field(state, offset!(step.copy_address)));
    if state != 0 && in_copy < COPY_BYTES {
        registers.pc = field::<u64>(state, offset!(step.address)).wrapping_add(in_copy);
        return;
    }
    // x86-64 traps after its breakpoint's one byte. That is also where a `push` of one byte ends.
    let before = registers.pc.wrapping_sub(1);
    let has_pushed = thread.trap.pc == before && thread.trap.sp.wrapping_sub(registers.sp) == 8;
    if arch::LINK.is_none()
        && !has_pushed
        && registers.syscall < 0
        && scratch.stack.header.interrupted != SamplePoint::UserInterrupted as u32
        && PROBED.get(place_of(before)) == Some(&before)
    {
        registers.pc = before;
    }
}
