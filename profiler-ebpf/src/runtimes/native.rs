//! Finding the native frame that runs interpreted ones, by an address that it has on the native stack.

use crate::maps::scratch::{InterpreterScratch, STACK_POINTERS, Scratch};
use hotwait_common::frame::{Entry, Frame};
use hotwait_common::table::{Span, bisect};

/// Adds the marker which says that the frames before it are run by the native frame at the scratch's entry.
#[inline(never)]
pub fn add_entry(scratch: &mut Scratch) {
    scratch.stack.push(Frame::entry(match frame_that_holds_entry(scratch) {
        u32::MAX => Entry::Holding(scratch.interpreter.entry),
        holder => Entry::Frame(holder.wrapping_sub(scratch.interpreter.first_native)),
    }));
}

/// Its place in the stack; `u32::MAX` where it is none of those that were unwound.
#[inline(always)]
pub fn frame_that_holds_entry(scratch: &Scratch) -> u32 {
    let InterpreterScratch { natives_end, entry, .. } = scratch.interpreter;
    let holder = last_frame_at_or_below(scratch);
    let pointer = |index: u32| scratch.stack_pointers[index as usize % STACK_POINTERS];
    let next = holder.wrapping_add(1);
    let end = if next < natives_end { pointer(next) } else { scratch.cursor.stack_pointer() };
    if holder < natives_end && (pointer(holder)..end).contains(&entry) { holder } else { u32::MAX }
}

/// It works in the scratch, where the verifier doesn't follow the bounds of the search.
#[inline(never)]
fn last_frame_at_or_below(scratch: &Scratch) -> u32 {
    let InterpreterScratch { first_native, natives_end, entry, .. } = scratch.interpreter;
    let natives = Span { first: first_native, count: natives_end.wrapping_sub(first_native) };
    let is_below =
        |index: u32| Some(scratch.stack_pointers[index as usize % STACK_POINTERS] <= entry);
    bisect(natives, STACK_POINTERS.ilog2(), is_below).unwrap_or(u32::MAX)
}
