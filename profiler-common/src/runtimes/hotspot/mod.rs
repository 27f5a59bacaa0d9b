//! HotSpot's frames. All of its generated code lies in the code cache, which is a few heaps of blobs:
//!
//! ```text
//! heap:         | block header, blob header, code | block header, blob header, code | …
//! segment map:  | 0 1 2 3 4 5 6 7 8 9 10 11 12 13 | 0 1 2 3 4 5 6 7 8 9 10 11 12 13 | …
//! ```
//!
//! Each byte of the map says how many segments to go back towards the start of a block. A compiled
//! method's blob, an *nmethod*, gives the size of its frame, and uses the frame pointer for other things.
//! Stubs and the interpreter keep frame pointers. An interpreted frame holds, in words from that:
//!
//! ```text
//!  1  return address       -1  the caller's stack pointer, before it was moved to make room for locals
//!  0  the caller's fp      -3  Method*        -8  the address of its current bytecode (-7 in JDK 8)
//! ```

mod leaf;

use crate::frame::Incomplete;
use crate::managed::ManagedFrame;
use crate::memory::Memory;
use crate::unwind::{Cursor, Step};
use bytemuck::{Pod, Zeroable};

/// The kinds of [`ManagedFrame`].
pub mod frame {
    /// Its function is what [`super::identify_method`] gives, and its place the bytecode's index.
    pub const INTERPRETED: u64 = 1;
    /// Its function is what [`super::identify_blob`] gives. Its place is the distance from the start of
    /// the blob's code, and 1 if it was interrupted there.
    pub const IN_BLOB: u64 = 2;
}

/// The place of an interpreted frame whose bytecode is not known.
pub const NO_BYTECODE: u64 = u64::MAX;
pub const MAX_HEAPS: usize = 4;

/// Each hop goes back by up to 32 KiB.
const MAX_HOPS: u32 = 64;
const FREE_SEGMENT: u8 = 0xff;

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Heap {
    pub start: u64,
    pub segment_map: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Layout {
    /// By address. The last is repeated where there are fewer.
    pub heaps: [Heap; MAX_HEAPS],
    pub code_end: u64,
    pub interpreter: u64,
    pub interpreter_bytes: u32,
    /// All ones where a blob gives the addresses of its parts, and 0 where it gives their offsets.
    pub address_mask: u32,
    pub segment_bits: u16,
    pub block_header_bytes: u16,
    pub blob_name: u16,
    pub blob_code: u16,
    pub blob_frame_words: u16,
    pub blob_frame_complete: u16,
    pub nmethod_method: u16,
    pub nmethod_compile_id: u16,
    pub nmethod_deopt_handlers: [u16; 2],
    pub nmethod_original_pc: u16,
    pub method_const: u16,
    pub const_pool: u16,
    pub const_name_index: u16,
    pub const_signature_index: u16,
    pub const_code_size: u16,
    /// The bytecodes follow a `ConstMethod`, and the constants their pool.
    pub const_bytes: u16,
    pub pool_bytes: u16,
    pub pool_holder: u16,
    pub class_name: u16,
    pub symbol_hash: u16,
    pub symbol_length: u16,
    pub symbol_body: u16,
    /// Below the frame pointer.
    pub frame_bytecode: u16,
}

impl Layout {
    #[inline(always)]
    fn is_code(&self, address: u64) -> bool {
        address.wrapping_sub(self.heaps[0].start) < self.code_end.wrapping_sub(self.heaps[0].start)
    }

    #[inline(always)]
    fn is_interpreter(&self, address: u64) -> bool {
        address.wrapping_sub(self.interpreter) < self.interpreter_bytes.into()
    }

    /// The address of the part of a blob that this field points to.
    #[inline(always)]
    pub fn part(&self, memory: &impl Memory, blob: u64, field: u16) -> u64 {
        let value = memory.field(blob, field) as u32;
        blob.wrapping_add(value.wrapping_sub(blob as u32 & self.address_mask).into())
    }
}

/// Where a frame's caller is. A function that fills this in says so by a return address other than 0.
#[derive(Default)]
struct Caller {
    pc: u64,
    sp: u64,
    /// Where its frame pointer is saved; 0 while that is still in the register.
    fp_at: u64,
}

#[inline(always)]
pub(crate) fn step(
    layout: &Layout,
    cursor: &mut Cursor,
    memory: &impl Memory,
    found: &mut ManagedFrame,
) -> Option<Step> {
    if !layout.is_code(cursor.pc()) {
        return None;
    }
    *found = ManagedFrame::default();
    let mut caller = Caller::default();
    if layout.is_interpreter(cursor.pc()) {
        leave_interpreted(layout, cursor, memory, found, &mut caller);
    } else if !leave_blob(layout, cursor, memory, found, &mut caller) {
        return None;
    }
    // Only a stub, which keeps the frame pointer, is ever called from outside the code cache.
    if !layout.is_code(caller.pc) || caller.sp.wrapping_sub(cursor.stack_pointer()) >> 32 != 0 {
        return Some(Step::Failed(Incomplete::BadFrame));
    }
    cursor.move_to(caller.pc, caller.sp, caller.fp_at);
    Some(Step::Caller)
}

#[inline(never)]
fn leave_interpreted(
    layout: &Layout,
    cursor: &Cursor,
    memory: &impl Memory,
    found: &mut ManagedFrame,
    caller: &mut Caller,
) {
    (found.kind, found.place[0]) = (frame::INTERPRETED, NO_BYTECODE);
    if cursor.is_interrupted() && leaf::leave_unfinished(layout, cursor, memory, found, caller) {
        return;
    }
    let fp = cursor.frame_pointer(memory);
    *caller = Caller {
        pc: memory.slot(fp.wrapping_add(8)),
        sp: memory.slot(fp.wrapping_sub(8)),
        fp_at: fp,
    };
    found.function[0] = leaf::method_of(cursor, memory, fp);
    identify_method(layout, memory, &mut found.function);
    let constants = memory.field(found.function[0], layout.method_const);
    let first = constants.wrapping_add(layout.const_bytes.into());
    let size = u64::from(memory.field(constants, layout.const_code_size) as u16);
    // The frame's own copy is brought up to date only for calls.
    let mut index = leaf::bytecode_register(cursor, memory).wrapping_sub(first);
    if index >= size {
        index = memory.slot(fp.wrapping_sub(layout.frame_bytecode.into())).wrapping_sub(first);
    }
    if index < size {
        found.place[0] = index;
    }
}

/// Adds to a `Method*` its name, its class's name, and the random hash of that. A class that is loaded
/// where another was may have all of its addresses.
#[inline(always)]
pub fn identify_method(layout: &Layout, memory: &impl Memory, function: &mut [u64; 4]) {
    let constants = memory.field(function[0], layout.method_const);
    let pool = memory.field(constants, layout.const_pool);
    let name = u64::from(memory.field(constants, layout.const_name_index) as u16);
    function[1] = memory.field(pool.wrapping_add(8 * name), layout.pool_bytes);
    function[2] = memory.field(memory.field(pool, layout.pool_holder), layout.class_name);
    function[3] = u64::from(memory.field(function[2], layout.symbol_hash) as u16);
}

/// The symbols of its method's class, name and descriptor. A stub has none, and gives any addresses.
#[inline(always)]
pub(crate) fn name_objects(
    layout: &Layout,
    memory: &impl Memory,
    found: &ManagedFrame,
) -> [u64; 3] {
    let mut method = found.function[0];
    if found.kind == frame::IN_BLOB {
        method = memory.field(method, layout.nmethod_method);
    }
    let constants = memory.field(method, layout.method_const);
    let pool = memory.field(constants, layout.const_pool);
    let constant = |field: u16| {
        let index = u64::from(memory.field(constants, field) as u16);
        memory.field(pool.wrapping_add(8 * index), layout.pool_bytes)
    };
    let class = memory.field(memory.field(pool, layout.pool_holder), layout.class_name);
    [class, constant(layout.const_name_index), constant(layout.const_signature_index)]
}

/// Adds to a blob its name and the number of its compilation, which no other nmethod has.
#[inline(always)]
pub fn identify_blob(layout: &Layout, memory: &impl Memory, function: &mut [u64; 4]) {
    function[1] = memory.field(function[0], layout.blob_name);
    function[2] = u64::from(memory.field(function[0], layout.nmethod_compile_id) as u32);
}

/// Returns false for a frame that its frame pointer leads out of.
#[inline(never)]
fn leave_blob(
    layout: &Layout,
    cursor: &Cursor,
    memory: &impl Memory,
    found: &mut ManagedFrame,
    caller: &mut Caller,
) -> bool {
    let (pc, sp) = (cursor.pc(), cursor.stack_pointer());
    found.kind = frame::IN_BLOB;
    found.function[0] = blob_at(layout, memory, pc);
    let blob = found.function[0];
    if blob == 0 {
        return true;
    }
    identify_blob(layout, memory, &mut found.function);
    let code = layout.part(memory, blob, layout.blob_code);
    found.place[0] = pc.wrapping_sub(code);
    found.place[1] = cursor.is_interrupted().into();
    let words = memory.field(blob, layout.blob_frame_words) as i32;
    if words <= 0 {
        return cursor.is_interrupted() && leaf::leave_stub(layout, cursor, memory, found, caller)
            || leave_unusual_stub(cursor, memory, code, words < 0, caller);
    }
    caller.sp = sp.wrapping_add(8 * words as u64);
    caller.fp_at = caller.sp.wrapping_sub(16);
    if cursor.is_interrupted() {
        leaf::leave_compiled(layout, cursor, memory, found, caller);
        return true;
    }
    caller.pc = memory.slot(caller.sp.wrapping_sub(8));
    // A frame whose code was discarded returns to a handler, and keeps its real place in a slot.
    let [plain, for_method_handles] = layout.nmethod_deopt_handlers;
    if pc == layout.part(memory, blob, plain) || pc == layout.part(memory, blob, for_method_handles)
    {
        let slot = memory.field(blob, layout.nmethod_original_pc) as u32;
        found.place[0] = memory.slot(sp.wrapping_add(slot.into())).wrapping_sub(code);
    }
    true
}

/// Returns false for a stub whose frame is as any other with a frame pointer.
#[inline(always)]
fn leave_unusual_stub(
    cursor: &Cursor,
    memory: &impl Memory,
    code: u64,
    may_lack_frame: bool,
    caller: &mut Caller,
) -> bool {
    const CALL: u8 = 0xe8;
    let fp = cursor.frame_pointer(memory);
    let pc = memory.slot(fp.wrapping_add(8));
    // The barrier at an nmethod's entry pushes this before its frame.
    if pc == u64::MAX {
        *caller =
            Caller { pc: memory.slot(fp.wrapping_add(16)), sp: fp.wrapping_add(24), fp_at: fp };
        return true;
    }
    // Some of C1's stubs leave the frame pointer alone, and it may then be that of any outer frame.
    let call = memory.peek(pc.wrapping_sub(5));
    let is_own = call as u8 == CALL && pc.wrapping_add((call >> 8) as i32 as u64) == code;
    caller.pc = 0;
    may_lack_frame && !is_own && crate::arch::LINK.is_none()
}

/// 0 where there is none.
#[inline(never)]
fn blob_at(layout: &Layout, memory: &impl Memory, pc: u64) -> u64 {
    // Counting them takes no branch, which spares the verifier.
    let later = layout.heaps.iter().map(|heap| pc.wrapping_sub(heap.start) >> 63).sum::<u64>();
    let heap = &layout.heaps[!later as usize % MAX_HEAPS];
    let bits = layout.segment_bits % 64;
    let mut segment = pc.wrapping_sub(heap.start) >> bits;
    for _ in 0..MAX_HOPS {
        match memory.peek(heap.segment_map.wrapping_add(segment)) as u8 {
            0 => {
                let block = heap.start.wrapping_add(segment << bits);
                return block.wrapping_add(layout.block_header_bytes.into());
            }
            FREE_SEGMENT => break,
            back => segment = segment.wrapping_sub(back.into()),
        }
    }
    0
}
