//! Telling code objects apart, and sending each one's names once.

use crate::maps::{SENT, send};
use crate::scratch::Scratch;
use crate::stack::{Source, hash_seed};
use core::hint::black_box;
use hotwait_common::frame::{CodeId, Frame, StackId, mix};
use hotwait_common::message::{PAGE_BYTES, tag};
use hotwait_common::python::{COPIES, CodeMessage, fixed};

/// More than any one copy.
const SLACK: usize = 2048;

#[repr(C)]
pub struct Outgoing {
    message: CodeMessage,
    /// For the verifier, which knows only that a copy is shorter than this.
    slack: [u8; SLACK],
}

/// Returns whether the frame in hand has a code object.
#[inline(never)]
pub fn add_frame<S: Source>(source: S, scratch: &mut Scratch) -> bool {
    let (state, python) = (&mut scratch.python, &scratch.space.python);
    if !state.fields.read(source, state.code, python.code_instructions)
        || state.fields.at(fixed::OBJECT_TYPE) != python.code_type
    {
        return false;
    }
    let message = &mut state.outgoing.message;
    message.pid = scratch.stack.header.pid;
    message.first_line = state.fields.at(python.code_first_line) as u32;
    message.objects[0].address = state.fields.at(python.code_name);
    message.objects[1].address = state.fields.at(python.code_file);
    message.objects[2].address = state.fields.at(python.code_lines);
    // Code that is freed leaves its addresses to other code, but hardly its name and size as well.
    scratch.hash = mix(hash_seed(), u64::from(message.pid) << 32 | u64::from(message.first_line));
    scratch.hash = mix(scratch.hash, state.code ^ state.fields.at(fixed::OBJECT_LENGTH) << 48);
    scratch.hash = mix(scratch.hash, message.objects[0].address ^ message.objects[2].address << 24);
    scratch.hash = mix(scratch.hash, message.objects[1].address);
    let name_hash = source.word(message.objects[0].address, fixed::STRING_HASH);
    let file_hash = source.word(message.objects[1].address, fixed::STRING_HASH);
    message.id = CodeId::of_hash(mix(scratch.hash, name_hash ^ file_hash.rotate_left(1)));
    // Before its first instruction, a frame points to the one before that.
    let first = state.code.wrapping_add(python.code_instructions.into());
    scratch.stack.push(Frame::interpreted(message.id, state.instruction.saturating_sub(first) / 2));
    if SENT.get_ptr(StackId::of_code(message.id)).is_none() {
        send_names(source, scratch);
    }
    true
}

#[inline(never)]
fn send_names<S: Source>(source: S, scratch: &mut Scratch) {
    let outgoing = &mut scratch.python.outgoing;
    outgoing.message.tag = tag::PYTHON_CODE;
    outgoing.message.minor_version = scratch.space.python.minor_version;
    copy::<S, 0>(source, outgoing);
    copy::<S, 1>(source, outgoing);
    copy::<S, 2>(source, outgoing);
    if send(&outgoing.message) {
        // A failure only means that the names are sent again.
        let _ = SENT.insert(StackId::of_code(outgoing.message.id), 1, 0);
    } else {
        scratch.python.has_lost_code = 1;
    }
}

/// A read is all or nothing, and the object may end before a page that is missing.
#[inline(always)]
fn copy<S: Source, const NTH: usize>(source: S, outgoing: &mut Outgoing) {
    let room = COPIES[NTH + 1] - COPIES[NTH];
    let into = outgoing.message.copies.as_mut_ptr().wrapping_add(COPIES[NTH]);
    let object = &mut outgoing.message.objects[NTH];
    object.bytes = room as u64;
    if !source.read_user(into.cast(), room as u32, object.address) {
        let in_page = PAGE_BYTES - object.address as usize % PAGE_BYTES;
        let bytes = black_box(in_page.min(room)) % SLACK;
        let is_read = source.read_user(into.cast(), bytes as u32, object.address);
        object.bytes = if is_read { bytes as u64 } else { 0 };
    }
}
