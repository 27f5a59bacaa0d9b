//! Finding the native frame that runs interpreted ones, by an address that it has on the native stack.

use crate::maps::scratch::{InterpreterScratch, STACK_POINTERS, Scratch};
use hotwait_common::frame::Entry;
use hotwait_common::table::{Span, bisect};

#[inline(always)]
pub fn entry_at(address: u64, scratch: &Scratch) -> Entry {
    let InterpreterScratch { first_native, natives_end, .. } = scratch.interpreter;
    let holder = last_frame_at_or_below(address, scratch);
    let pointer = |index: u32| scratch.stack_pointers[index as usize % STACK_POINTERS];
    let next = holder.wrapping_add(1);
    let end = if next < natives_end { pointer(next) } else { scratch.cursor.stack_pointer() };
    if holder < natives_end && (pointer(holder)..end).contains(&address) {
        Entry::Frame(holder.wrapping_sub(first_native))
    } else {
        Entry::Holding(address)
    }
}

/// It works in the scratch, where the verifier doesn't follow the bounds of the search.
#[inline(never)]
fn last_frame_at_or_below(address: u64, scratch: &Scratch) -> u32 {
    let InterpreterScratch { first_native, natives_end, .. } = scratch.interpreter;
    let natives = Span { first: first_native, count: natives_end.wrapping_sub(first_native) };
    let is_below =
        |index: u32| Some(scratch.stack_pointers[index as usize % STACK_POINTERS] <= address);
    bisect(natives, STACK_POINTERS.ilog2(), is_below).unwrap_or(u32::MAX)
}
