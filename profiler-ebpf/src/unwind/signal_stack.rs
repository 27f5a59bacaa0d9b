//! Finding the stack that a thread has left for its alternate signal stack. The signal's frame lies
//! near the top of that one, below state whose size varies.

use crate::kernel::helpers::{BREAK, CONTINUE, repeat};
use crate::kernel::source::StackSource;
use hotwait_common::arch::{self, signal_frame};

const MAX_STEPS: u32 = 256;

/// Takes the end of the alternate stack, and leaves the interrupted stack pointer.
#[inline(always)]
pub fn find_interrupted<S: StackSource>(source: S, place: &mut u64) {
    if arch::LINK.is_some() {
        *place = (*place & !15).wrapping_sub(16);
        repeat(MAX_STEPS, below_frame_record::<S>, &mut (source, place));
    } else {
        *place &= !63;
        repeat(MAX_STEPS, below_floating_point_state::<S>, &mut (source, place));
    }
}

/// x86-64's context lies just below that state, and points to it.
extern "C" fn below_floating_point_state<S: StackSource>(
    _: u64,
    (source, state): &mut (S, &mut u64),
) -> u64 {
    const POINTER: u64 = 224;
    const STACK_POINTER: u64 = 288;
    if source.word(state.wrapping_sub(POINTER), 0) != **state {
        **state = state.wrapping_sub(64);
        return CONTINUE;
    }
    **state = source.word(state.wrapping_sub(STACK_POINTER), 0);
    BREAK
}

/// arm64's frame has the same frame pointer and link register as the record above it.
extern "C" fn below_frame_record<S: StackSource>(
    step: u64,
    (source, record): &mut (S, &mut u64),
) -> u64 {
    const LEAST_FRAME_BYTES: u64 = 4688;
    let registers = record.wrapping_sub(LEAST_FRAME_BYTES - signal_frame::REGISTERS + 16 * step);
    let pair = registers.wrapping_add(signal_frame::place(arch::FRAME_POINTER));
    if source.word(pair, 8) != source.word(**record, 8)
        || source.word(pair, 0) != source.word(**record, 0)
    {
        return CONTINUE;
    }
    **record = source.word(registers, signal_frame::SP as u32);
    BREAK
}
