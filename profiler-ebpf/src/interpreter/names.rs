//! Sending the names of a piece of interpreted code, once.

use crate::kernel::source::StackSource;
use crate::kernel::task::read_into;
use crate::maps::ring::{SENT, send_start_of};
use crate::maps::scratch::{InterpreterScratch, Scratch};
use core::hint::black_box;
use core::mem::offset_of;
use hotwait_common::frame::{CodeId, StackKey};
use hotwait_common::interpreter::{COPY_BYTES, CodeMessage, HeapCopy};
use hotwait_common::message::{PAGE_BYTES, tag};

/// Returns whether the recorder still lacks them.
#[inline(always)]
pub fn begin(code: CodeId, scratch: &mut Scratch) -> bool {
    (scratch.interpreter.code.id, scratch.interpreter.copies) = (code, 0);
    SENT.get_ptr(StackKey::of_code(code)).is_none()
}

/// A read is all or nothing, and the object may end before a page that is missing.
#[inline(never)]
pub fn copy<S: StackSource>(source: S, address: u64, scratch: &mut Scratch) {
    let InterpreterScratch { code, copies, .. } = &mut scratch.interpreter;
    let Some(copy) = code.copies.get_mut(*copies as usize) else { return };
    *copies += 1;
    (copy.address, copy.bytes) = (address, COPY_BYTES as u64);
    let into = copy.content.as_mut_ptr().cast();
    if !source.read_user(into, COPY_BYTES as u32, address) {
        let in_page = black_box(PAGE_BYTES - address as usize % PAGE_BYTES) % COPY_BYTES;
        let is_read = source.read_user(into, in_page as u32, address);
        copy.bytes = if is_read { in_page as u64 } else { 0 };
    }
}

#[inline(never)]
pub fn send(first_word: u8, scratch: &mut Scratch) {
    let InterpreterScratch { code, copies, machine, .. } = &mut scratch.interpreter;
    (code.tag, code.pid) = (tag::CODE, scratch.stack.header.pid);
    read_into(&mut code.words, machine.registers.as_ptr().wrapping_add(first_word.into()) as u64);
    let bytes = offset_of!(CodeMessage, copies) + *copies as usize * size_of::<HeapCopy>();
    if send_start_of(code, bytes) {
        // A failure only means that the names are sent again.
        let _ = SENT.insert(StackKey::of_code(code.id), 1, 0);
    } else {
        scratch.has_lost_code = 1;
    }
}
