//! Sending the names of a piece of interpreted code, once.

use crate::kernel::source::StackSource;
use crate::maps::ring::{SENT, send};
use crate::maps::scratch::{CODE_SLACK, Scratch};
use core::hint::black_box;
use hotwait_common::frame::StackKey;
use hotwait_common::interpreter::{COPIES, CodeMessage};
use hotwait_common::message::{PAGE_BYTES, tag};

/// The scratch's message has its id, pid, first line, version, and the addresses of its objects.
#[inline(always)]
pub fn send_names_once<S: StackSource>(source: S, scratch: &mut Scratch) {
    if SENT.get_ptr(StackKey::of_code(scratch.interpreter.code.id)).is_none() {
        send_names(source, scratch);
    }
}

#[inline(never)]
fn send_names<S: StackSource>(source: S, scratch: &mut Scratch) {
    let message = &mut scratch.interpreter.code;
    (message.tag, message.kind) = (tag::CODE, scratch.space.interpreter.kind as u16);
    copy::<S, 0>(source, message);
    copy::<S, 1>(source, message);
    copy::<S, 2>(source, message);
    if send(message) {
        // A failure only means that the names are sent again.
        let _ = SENT.insert(StackKey::of_code(message.id), 1, 0);
    } else {
        scratch.has_lost_code = 1;
    }
}

/// A read is all or nothing, and the object may end before a page that is missing.
#[inline(always)]
fn copy<S: StackSource, const NTH: usize>(source: S, message: &mut CodeMessage) {
    let room = COPIES[NTH + 1] - COPIES[NTH];
    let into = message.copies.as_mut_ptr().wrapping_add(COPIES[NTH]);
    let object = &mut message.objects[NTH];
    object.bytes = room as u64;
    if !source.read_user(into.cast(), room as u32, object.address) {
        let in_page = PAGE_BYTES - object.address as usize % PAGE_BYTES;
        let bytes = black_box(in_page.min(room)) % CODE_SLACK;
        let is_read = source.read_user(into.cast(), bytes as u32, object.address);
        object.bytes = if is_read { bytes as u64 } else { 0 };
    }
}
