//! A runtime function's rule. Its prologue is described as on Windows, last instruction first:
//!
//! ```text
//! version, bytes of the prologue, count of codes, frame register and its offset, codes of two bytes
//! a code: where its instruction ends, its operation and its operand; some take the next codes' places
//! ```
//!
//! Nothing describes an epilogue, so that is known by its instructions.

use super::Code;
use crate::memory::Memory;
use crate::table::CompactRule;
use crate::unwind::Cursor;

/// Those of a method that has taken over a running frame describe that frame too.
const MAX_CODES: u32 = 24;
/// All of the callee-saved registers.
const MAX_POPS: u32 = 6;
const RBP: u64 = 5;

mod operation {
    pub const PUSH: u64 = 0;
    pub const ALLOCATE_LARGE: u64 = 1;
    pub const ALLOCATE_SMALL: u64 = 2;
    pub const SET_FRAME: u64 = 3;
    pub const SET_FRAME_LARGE: u64 = 11;
    /// The further places that each takes, in two bits.
    pub const EXTRA_PLACES: u64 = 1 << 2 | 1 << 8 | 2 << 10 | 1 << 16 | 2 << 18 | 2 << 22;
}

/// From the base register, in bytes.
#[derive(Default)]
struct Frame {
    is_by_frame_pointer: u64,
    return_address: u64,
    /// The word above the saved frame pointer; 0 where that is not saved.
    past_frame_pointer: u64,
    has_frame_pointer: u64,
}

impl Frame {
    #[inline(always)]
    fn pop(&mut self, register: u64) {
        self.return_address = self.return_address.wrapping_add(8);
        // All ones for rbp, with no branch for the verifier to follow.
        let is_rbp = ((register ^ RBP).wrapping_sub(1) >> 63).wrapping_neg();
        self.past_frame_pointer = self.return_address & is_rbp | self.past_frame_pointer & !is_rbp;
        self.has_frame_pointer |= is_rbp;
    }

    #[inline(always)]
    fn rule(&self) -> CompactRule {
        let cfa = self.return_address.wrapping_add(8);
        let fp_offset = self.past_frame_pointer.wrapping_sub(8).wrapping_sub(cfa);
        CompactRule {
            cfa: (cfa << 1 | self.is_by_frame_pointer) as u32,
            fp_offset: (fp_offset & self.has_frame_pointer) as i16,
            other_offset: 0,
        }
    }
}

/// Returns false where the codes can't be read.
#[inline(always)]
pub fn rule(code: &Code, cursor: &Cursor, memory: &impl Memory, rule: &mut CompactRule) -> bool {
    cursor.is_interrupted() && in_epilogue(code, cursor.pc(), memory, rule)
        || by_codes(code, cursor.pc(), memory, rule)
}

#[inline(never)]
fn by_codes(code: &Code, pc: u64, memory: &impl Memory, rule: &mut CompactRule) -> bool {
    let part = |at| code.base.wrapping_add(memory.field(code.function, at) & 0xffff_ffff);
    let (done, mut at) = (pc.wrapping_sub(part(0)), part(8));
    let header = memory.peek(at);
    at = at.wrapping_add(4);
    let (end, mut frame) = (at.wrapping_add(2 * (header >> 16 & 0xff)), Frame::default());
    for _ in 0..MAX_CODES {
        if at >= end {
            *rule = frame.rule();
            return header as u8 != 0;
        }
        let word = memory.peek(at);
        let (operation, operand) = (word >> 8 & 15, word >> 12 & 15);
        let mut extra = operation::EXTRA_PLACES >> (2 * operation) & 3;
        let bytes = match operation {
            operation::ALLOCATE_SMALL => 8 * operand + 8,
            operation::ALLOCATE_LARGE if operand == 0 => 8 * (word >> 16 & 0xffff),
            operation::ALLOCATE_LARGE => {
                extra = 2;
                word >> 16 & 0xffff_ffff
            }
            _ => 0,
        };
        at = at.wrapping_add(2 + 2 * extra);
        if word & 0xff > done {
            continue;
        }
        frame.return_address = frame.return_address.wrapping_add(bytes);
        let below = match operation {
            operation::SET_FRAME => header >> 28 & 15,
            operation::SET_FRAME_LARGE => word >> 16 & 0xffff_ffff,
            operation::PUSH => {
                frame.pop(operand);
                continue;
            }
            _ => continue,
        };
        (frame.is_by_frame_pointer, frame.return_address) = (1, (16 * below).wrapping_neg());
    }
    false
}

/// Only an epilogue pops, and it ends with a return or a tail call.
#[inline(never)]
fn in_epilogue(code: &Code, mut pc: u64, memory: &impl Memory, rule: &mut CompactRule) -> bool {
    let mut frame = Frame::default();
    for _ in 0..MAX_POPS {
        let word = memory.peek(pc);
        let has_prefix = ((word & 0xff) ^ 0x41).wrapping_sub(1) >> 63;
        let opcode = word >> (8 * has_prefix);
        if opcode & 0xf8 != 0x58 {
            break;
        }
        frame.pop(8 * has_prefix + (opcode & 7));
        pc = pc.wrapping_add(1 + has_prefix);
    }
    *rule = frame.rule();
    let word = memory.peek(pc);
    match word.to_le_bytes() {
        [0xc3, ..] | [0xff, 0x25, ..] => true,
        // Any other indirect jump is a switch's, unless it has this prefix.
        [0x48..=0x4f, 0xff, operand, ..] => operand & 0x38 == 0x20,
        [0xe9, ..] => {
            let target = pc.wrapping_add(5).wrapping_add((word >> 8) as i32 as u64);
            let range = memory.peek(code.function);
            !(range & 0xffff_ffff..range >> 32).contains(&target.wrapping_sub(code.base))
        }
        _ => false,
    }
}

/// A stub that was interrupted has pushed one word at most. Returns false where no return address is there.
#[inline(never)]
pub fn stub_rule(cursor: &Cursor, memory: &impl Memory, rule: &mut CompactRule) -> bool {
    for return_address in [0, 8] {
        let pc = memory.slot(cursor.stack_pointer().wrapping_add(return_address));
        if ends_with_call(memory.peek(pc.wrapping_sub(8))) {
            *rule = Frame { return_address, ..Frame::default() }.rule();
            return true;
        }
    }
    false
}

#[inline(always)]
fn ends_with_call(code: u64) -> bool {
    // Its opcode, and the mode and the operation of its operand. Each difference is 0 for one form.
    let indirect = |bytes: u64, mode: u64| (code >> (64 - 8 * bytes) & 0xf8ff) ^ (mode << 8 | 0xff);
    let forms = [
        (code >> 24 & 0xff) ^ 0xe8,
        (code >> 16 & 0xffff) ^ 0x15ff,
        indirect(2, 0xd0),
        indirect(2, 0x10),
        indirect(3, 0x10),
        indirect(3, 0x50),
        indirect(4, 0x50),
        indirect(6, 0x90),
        indirect(7, 0x90),
    ];
    forms.into_iter().fold(0, |any, it| any | it.wrapping_sub(1)) >> 63 != 0
}
