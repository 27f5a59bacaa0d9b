//! A frame that was interrupted on its way in or out, when it is not what its blob describes. HotSpot
//! says nothing of these moments, so this goes by the few instruction sequences that it has for them.

use super::{Caller, Layout, identify_method};
use crate::arch::{self, Register};
use crate::managed::ManagedFrame;
use crate::memory::Memory;
use crate::unwind::Cursor;

/// In the interpreter: the current bytecode, and while a method is entered its caller's stack pointer.
const BYTECODE: Register = Register(if arch::LINK.is_some() { 22 } else { 2 });
/// While a method is entered, its `Method*`. While it returns, its caller's stack pointer.
const METHOD: Register = Register(if arch::LINK.is_some() { 12 } else { 5 });
/// The most by which a usual method or an adapter extends its caller's frame.
const MAX_EXTENSION: u64 = 4096;
/// From the instruction that makes room for a frame to the end of its prologue.
const PROLOGUE_WORDS: u64 = 5;

/// 0 in a frame that has made a call.
#[inline(always)]
pub fn bytecode_register(cursor: &Cursor, memory: &impl Memory) -> u64 {
    if cursor.is_interrupted() { cursor.interrupted_register(BYTECODE, memory) } else { 0 }
}

/// That of an interpreted frame, which stores it a few instructions after it has its frame pointer.
#[inline(always)]
pub fn method_of(cursor: &Cursor, memory: &impl Memory, fp: u64) -> u64 {
    let slot = fp.wrapping_sub(24);
    match cursor.is_interrupted() && slot < cursor.stack_pointer() {
        true => cursor.interrupted_register(METHOD, memory),
        false => memory.slot(slot),
    }
}

#[inline(always)]
fn is_just_above(address: u64, sp: u64) -> bool {
    address.wrapping_sub(sp) < MAX_EXTENSION
}

/// Returns whether the interpreter is between two frames.
#[inline(never)]
pub fn leave_unfinished(
    layout: &Layout,
    cursor: &Cursor,
    memory: &impl Memory,
    found: &mut ManagedFrame,
    caller: &mut Caller,
) -> bool {
    if arch::LINK.is_some() {
        return false;
    }
    let (sp, top) = (cursor.stack_pointer(), memory.slot(cursor.stack_pointer()));
    let r13 = cursor.interrupted_register(BYTECODE, memory);
    let rbx = cursor.interrupted_register(METHOD, memory);
    if is_just_above(r13, sp) {
        // It pops the return address into rax, makes room for locals, and pushes it again.
        let fp = cursor.frame_pointer(memory);
        let rax = cursor.interrupted_register(arch::RESULT, memory);
        *caller = if fp.wrapping_sub(sp) <= 16 && fp < r13 {
            Caller { pc: memory.slot(fp.wrapping_add(8)), sp: r13, fp_at: fp }
        } else {
            Caller { pc: if layout.is_code(top) { top } else { rax }, sp: r13, fp_at: 0 }
        };
        // A compiled callee that has just returned may have left both registers as they were.
        if layout.is_code(caller.pc) {
            found.function[0] = rbx;
            identify_method(layout, memory, &mut found.function);
            return true;
        }
    }
    // After `leave` it pops the return address into r13. It also calls parts of itself.
    let is_on_top = layout.is_code(top) && !layout.is_interpreter(top);
    *caller = Caller { pc: if is_on_top { top } else { r13 }, sp: rbx, fp_at: 0 };
    is_just_above(rbx, sp) && layout.is_code(caller.pc)
}

/// Returns whether it has no frame: it dispatches a call, or adapts its arguments.
#[inline(never)]
pub fn leave_stub(
    layout: &Layout,
    cursor: &Cursor,
    memory: &impl Memory,
    found: &ManagedFrame,
    caller: &mut Caller,
) -> bool {
    const ADAPTERS: u32 = u32::from_le_bytes(*b"I2C/");
    let sp = cursor.stack_pointer();
    if let Some(link) = arch::LINK {
        const STUB_ROUTINES: u32 = u32::from_le_bytes(*b"Stub");
        *caller = Caller { pc: cursor.interrupted_register(link, memory), sp, fp_at: 0 };
        return memory.peek(found.function[1]) as u32 != STUB_ROUTINES;
    }
    *caller = Caller { pc: memory.slot(sp), sp: sp.wrapping_add(8), fp_at: 0 };
    if memory.peek(found.function[1]) as u32 == ADAPTERS {
        // It keeps the stack pointer in r13 while it makes room for arguments.
        let r13 = cursor.interrupted_register(BYTECODE, memory);
        if is_just_above(r13, sp) {
            caller.sp = r13;
        }
        if !layout.is_code(caller.pc) {
            caller.pc = cursor.interrupted_register(arch::RESULT, memory);
        }
        return true;
    }
    layout.is_code(caller.pc)
}

/// `caller` has what holds for a whole frame.
#[inline(never)]
pub fn leave_compiled(
    layout: &Layout,
    cursor: &Cursor,
    memory: &impl Memory,
    found: &ManagedFrame,
    caller: &mut Caller,
) {
    let (pc, sp) = (cursor.pc(), cursor.stack_pointer());
    let complete = memory.field(found.function[0], layout.blob_frame_complete) as i16;
    let is_in_prologue = (found.place[0] as i64) < complete.into();
    if let Some(link) = arch::LINK {
        const RET: u32 = 0xd65f_03c0;
        caller.pc = memory.slot(caller.sp.wrapping_sub(8));
        if is_in_prologue || memory.peek(pc) as u32 == RET {
            // Where it has made room already, the next step fails its checks.
            *caller = Caller { pc: cursor.interrupted_register(link, memory), sp, fp_at: 0 };
        }
        return;
    }
    match if is_in_prologue { entering(memory, pc) } else { returning(memory, pc) } {
        BARE => (caller.sp, caller.fp_at) = (sp.wrapping_add(8), 0),
        PUSHED => (caller.sp, caller.fp_at) = (sp.wrapping_add(16), sp),
        UNSAVED => caller.fp_at = 0,
        _ => {}
    }
    caller.pc = memory.slot(caller.sp.wrapping_sub(8));
}

/// Only the return address is on the stack.
const BARE: u64 = 0;
/// So is the caller's frame pointer.
const PUSHED: u64 = 1;
/// The frame has its size, and the frame pointer is still to be stored in it.
const UNSAVED: u64 = 2;
const WHOLE: u64 = 3;

#[inline(always)]
fn entering(memory: &impl Memory, pc: u64) -> u64 {
    const EACH: u64 = u64::MAX / 0xff;
    // A byte is 0 where `sub rsp, N` has its opcode: 81 or 83, and then ec.
    let has_sub = (1..=PROLOGUE_WORDS).fold(0, |found, nth| {
        let at = pc.wrapping_sub(8 * nth + 1);
        let differences = (memory.peek(at) & (0xfd * EACH)) ^ (0x81 * EACH)
            | memory.peek(at.wrapping_add(1)) ^ (0xec * EACH);
        found | differences.wrapping_sub(EACH) & !differences & (0x80 * EACH)
    });
    if has_sub != 0 {
        // mov [rsp+N], rbp
        return if memory.peek(pc) as u32 & 0xff3f_ffff == 0x242c_8948 { UNSAVED } else { WHOLE };
    }
    match (memory.peek(pc.wrapping_sub(4)) as u32).to_le_bytes() {
        // push rbp, and perhaps mov rbp, rsp
        [.., 0x55] | [0x55, 0x48, 0x8b, 0xec] => PUSHED,
        _ => BARE,
    }
}

/// A method frees its frame, polls for a safepoint, and returns.
#[inline(always)]
fn returning(memory: &impl Memory, pc: u64) -> u64 {
    let (before, next) = (memory.peek(pc.wrapping_sub(8)), memory.peek(pc));
    let is = |word: u64, mask: u64, value: u64| word & mask == value;
    // pop rbp
    if is(next, 0xff, 0x5d) {
        return PUSHED;
    }
    // add rsp, N; pop rbp
    let is_freed = is(before >> 32, 0xff00_ffff, 0x5d00_c483)
        || is(before >> 8, 0xff_0000_0000_ffff, 0x5d_0000_0000_c481)
        // leave; cmp [r15+8], 0
        || before >> 56 == 0xc9 && is(next, 0xffff_fdff, 0x087f_8149)
        // ret; or first a conditional jump, test [r10], eax or test [rip+N], eax
        || is(next, 0xff, 0xc3)
        || is(next, 0xff_0000_0000_f0ff, 0xc3_0000_0000_800f)
        || is(next, 0xffff_ffff, 0xc302_8541)
        || is(next, 0xff_0000_0000_ffff, 0xc3_0000_0000_0585);
    if is_freed { BARE } else { WHOLE }
}
