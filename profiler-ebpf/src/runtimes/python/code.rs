//! Telling code objects apart.

use super::state::state_and_layout;
use crate::kernel::source::StackSource;
use crate::maps::control::hash_seed;
use crate::maps::scratch::Scratch;
use crate::runtimes::code::send_names_once;
use hotwait_common::frame::{CodeId, Frame, mix};
use hotwait_common::runtimes::python::fixed;

/// Returns whether the frame in hand has a code object.
#[inline(never)]
pub fn add_frame<S: StackSource>(source: S, scratch: &mut Scratch) -> bool {
    let (state, python) = state_and_layout!(scratch);
    if !state.fields.read(source, state.code, python.code_instructions)
        || state.fields.at(fixed::OBJECT_TYPE) != python.code_type
    {
        return false;
    }
    let message = &mut scratch.interpreter.code;
    message.version = python.minor_version as u16;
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
    send_names_once(source, scratch);
    true
}
