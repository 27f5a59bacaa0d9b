//! V8's frames. All of them keep the frame pointer, and a JavaScript function's holds, in words from that:
//!
//! ```text
//! -1  its context; a stub has a small integer here     -4  unless optimized: its BytecodeArray
//! -2  its JSFunction                                   -5  if interpreted: its offset in that
//!
//! JSFunction → SharedFunctionInfo → Script
//! ```
//!
//! A pointer to an object has its lowest bit set, and a small integer lies in a word's upper half. An
//! object begins with its map, which gives its type. When the collector has copied it, it begins with
//! the address of the copy, and is otherwise as it was.

use crate::arch::{self, Register};
use crate::frame::mix;
use crate::managed::{Callee, ManagedFrame};
use crate::memory::Memory;
use crate::unwind::Cursor;
use bytemuck::{Pod, Zeroable};

/// The one kind of [`ManagedFrame`]. Its function is what [`identify_function`] gives, or all 0 for a
/// stub. Its place is a [`Place`].
pub const FRAME: u64 = 1;

/// Where the interpreter keeps its place between calls.
const BYTECODE_ARRAY: Register = Register(if arch::LINK.is_some() { 20 } else { 3 });
const BYTECODE_OFFSET: Register = Register(if arch::LINK.is_some() { 19 } else { 8 });

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Place {
    /// 0 in V8's own file.
    pub pc: u64,
    /// What [`hash_code_at`] gives.
    pub code_hash: u64,
    /// 0 unless the frame looks like an unoptimized one. Optimized code may have taken it over since.
    pub bytecode_array: u64,
    /// From its tagged pointer; 0 unless the frame looks like an interpreted one.
    pub bytecode_offset: u32,
    pub is_interrupted: u32,
}

/// Offsets are from the start of an object.
#[repr(C, align(8))]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Layout {
    pub map_type: u16,
    pub function_shared: u16,
    pub shared_script: u16,
    pub shared_literal_id: u16,
    pub script_id: u16,
    pub shared_type: u16,
    pub bytecode_array_type: u16,
    /// That of `undefined`, which is a built-in function's script.
    pub oddball_type: u16,
}

impl Layout {
    /// That of a string where it is no object.
    #[inline(always)]
    pub fn type_of(&self, memory: &impl Memory, object: u64) -> u16 {
        let mut map = field(memory, object, 0);
        if map & 1 == 0 {
            map = memory.peek(map);
        }
        field(memory, map, self.map_type) as u16
    }
}

#[inline(always)]
pub fn field(memory: &impl Memory, object: u64, offset: u16) -> u64 {
    // Anything but a tagged pointer becomes an address that can't be read.
    memory.field((object ^ 1) | !object << 63, offset)
}

/// The collector's copy of an object, or else that itself.
#[inline(always)]
pub fn newest(memory: &impl Memory, object: u64) -> u64 {
    let map = field(memory, object, 0);
    let is_copied = (map & 1).wrapping_sub(1);
    (map | 1) & is_copied | object & !is_copied
}

/// Adds to a `SharedFunctionInfo` its script's number and its own in that script, as the collector may
/// put another function where it is. Returns whether it is one, and has a script.
#[inline(always)]
pub fn identify_function(layout: &Layout, memory: &impl Memory, function: &mut [u64; 4]) -> bool {
    let script = field(memory, function[0], layout.shared_script);
    function[1] = field(memory, script, layout.script_id);
    function[2] = u64::from(field(memory, function[0], layout.shared_literal_id) as u32);
    layout.type_of(memory, function[0]) == layout.shared_type
        && layout.type_of(memory, script) != layout.oddball_type
}

/// Tells compiled code from any that takes its place.
#[inline(always)]
pub fn hash_code_at(memory: &impl Memory, pc: u64) -> u64 {
    mix(memory.peek(pc.wrapping_sub(8)), memory.peek(pc).rotate_left(1))
}

#[inline(always)]
pub(crate) fn identify(
    layout: &Layout,
    callee: &Callee,
    cursor: &Cursor,
    memory: &impl Memory,
    found: &mut ManagedFrame,
) {
    if cursor.followed_frame_pointer(callee.sp) == 0 && callee.is_anonymous == 0 {
        return;
    }
    *found = ManagedFrame::default();
    if !find_function(layout, callee, cursor, memory, found) {
        found.function = [0; 4];
    }
    if callee.is_anonymous != 0 {
        let place: &mut Place = bytemuck::cast_mut(&mut found.place);
        (place.pc, place.code_hash) = (callee.pc, hash_code_at(memory, callee.pc));
        (place.is_interrupted, found.kind) = (callee.is_interrupted, FRAME);
    }
}

#[inline(never)]
fn find_function(
    layout: &Layout,
    callee: &Callee,
    cursor: &Cursor,
    memory: &impl Memory,
    found: &mut ManagedFrame,
) -> bool {
    let fp = cursor.followed_frame_pointer(callee.sp);
    let slot = |words: u64| memory.slot(fp.wrapping_sub(8 * words));
    // What lies below the stack pointer is left over from another frame.
    let words = fp.saturating_sub(callee.sp) / 8;
    if words < 2 || slot(1) & 1 == 0 {
        return false;
    }
    found.function[0] = newest(memory, field(memory, slot(2), layout.function_shared));
    if !identify_function(layout, memory, &mut found.function) {
        return false;
    }
    found.kind = FRAME;
    let (array, offset) = (slot(4), slot(5));
    if words < 4 || layout.type_of(memory, array) != layout.bytecode_array_type {
        return true;
    }
    let place: &mut Place = bytemuck::cast_mut(&mut found.place);
    place.bytecode_array = newest(memory, array);
    if words >= 5 && offset & 1 == 0 {
        place.bytecode_offset = (offset >> 32) as u32;
        // A bytecode's handler is running, with no frame of its own.
        let register = |it: Register| cursor.first.general[usize::from(it.0)];
        if callee.sp.wrapping_sub(cursor.first.sp) <= 8 && register(BYTECODE_ARRAY) == array {
            place.bytecode_offset = register(BYTECODE_OFFSET).min(u32::MAX.into()) as u32;
        }
    }
    true
}
