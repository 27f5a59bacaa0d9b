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

/// A `SharedFunctionInfo` has all that is needed of it in so many words.
pub const SHARED_WORDS: usize = 16;

/// Each read costs a probe as much as many steps, so one walk keeps what its frames have in common.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Memo {
    /// The last objects that have passed their checks; 0 before any.
    shared_map: u64,
    array_map: u64,
    script: u64,
    script_id: u64,
    /// Room for the current frame's words, and for its `SharedFunctionInfo`.
    slots: [u64; 5],
    shared: [u64; SHARED_WORDS],
}

impl Memo {
    #[inline(always)]
    pub fn forget(&mut self) {
        (self.shared_map, self.array_map, self.script) = (0, 0, 0);
    }
}

impl Layout {
    /// `first` is an object's first word. The type is that of a string where it is no object.
    #[inline(always)]
    fn has_type(&self, memory: &impl Memory, first: u64, wanted: u16, known: &mut u64) -> bool {
        if first == *known {
            return first != 0;
        }
        let map = if first & 1 == 0 { memory.peek(first) } else { first };
        let has_it = field(memory, map, self.map_type) as u16 == wanted;
        if has_it {
            *known = map;
        }
        has_it
    }
}

/// Anything but a tagged pointer becomes an address that can't be read.
#[inline(always)]
const fn untagged(object: u64) -> u64 {
    (object ^ 1) | !object << 63
}

#[inline(always)]
pub fn field(memory: &impl Memory, object: u64, offset: u16) -> u64 {
    memory.field(untagged(object), offset)
}

/// The collector's copy of an object, or else that itself.
#[inline(always)]
pub fn newest(memory: &impl Memory, object: u64) -> u64 {
    newest_by(object, field(memory, object, 0))
}

#[inline(always)]
const fn newest_by(object: u64, first: u64) -> u64 {
    let is_copied = (first & 1).wrapping_sub(1);
    (first | 1) & is_copied | object & !is_copied
}

/// Adds to a `SharedFunctionInfo` its script's number and its own in that script, as the collector may
/// put another function where it is. Returns whether it is one, and has a script.
#[inline(never)]
pub fn identify_function(
    layout: &Layout,
    memory: &impl Memory,
    memo: &mut Memo,
    function: &mut [u64; 4],
) -> bool {
    let word_of = |offset: u16| usize::from(offset) / 8 % SHARED_WORDS;
    let literal = word_of(layout.shared_literal_id);
    memory.peek_all(untagged(function[0]), &mut memo.shared[..=literal]);
    let (first, script) = (memo.shared[0], memo.shared[word_of(layout.shared_script)]);
    function[0] = newest_by(function[0], first);
    function[2] = memo.shared[literal] >> (layout.shared_literal_id % 8 * 8) & 0xffff_ffff;
    if !layout.has_type(memory, first, layout.shared_type, &mut memo.shared_map) {
        return false;
    }
    if script != memo.script {
        if layout.has_type(memory, field(memory, script, 0), layout.oddball_type, &mut 0) {
            return false;
        }
        (memo.script, memo.script_id) = (script, field(memory, script, layout.script_id));
    }
    function[1] = memo.script_id;
    true
}

/// Tells compiled code from any that takes its place.
#[inline(always)]
pub fn hash_code_at(memory: &impl Memory, pc: u64) -> u64 {
    let mut words = [0; 2];
    memory.peek_all(pc.wrapping_sub(8), &mut words);
    mix(words[0], words[1].rotate_left(1))
}

#[inline(always)]
pub(crate) fn identify(
    layout: &Layout,
    callee: &mut Callee,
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
    callee: &mut Callee,
    cursor: &Cursor,
    memory: &impl Memory,
    found: &mut ManagedFrame,
) -> bool {
    let fp = cursor.followed_frame_pointer(callee.sp);
    // What lies below the stack pointer is left over from another frame.
    let words = fp.saturating_sub(callee.sp) / 8;
    if words < 2 {
        return false;
    }
    let memo = &mut callee.memo;
    memory.slots(fp.wrapping_sub(size_of_val(&memo.slots) as u64), &mut memo.slots);
    if memo.slots[4] & 1 == 0 {
        return false;
    }
    found.function[0] = field(memory, memo.slots[3], layout.function_shared);
    if !identify_function(layout, memory, memo, &mut found.function) {
        return false;
    }
    found.kind = FRAME;
    let [offset, array, ..] = memo.slots;
    if words < 4 || array & 1 == 0 {
        return true;
    }
    let first = field(memory, array, 0);
    if !layout.has_type(memory, first, layout.bytecode_array_type, &mut memo.array_map) {
        return true;
    }
    let place: &mut Place = bytemuck::cast_mut(&mut found.place);
    place.bytecode_array = newest_by(array, first);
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
