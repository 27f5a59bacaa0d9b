//! Finding a thread's state, and walking its frames.

use super::code::{Format, LANGUAGE};
use super::layouts::{Layout, MAIN_INTERPRETER};
use crate::interpreter::{Assembler, Label, Value, input};
use hotwait_common::arch::PTHREAD_REACH;
use hotwait_common::frame::Entry;
use hotwait_common::interpreter::Walker;
use std::sync::Arc;

/// A frame's owner from here up is the interpreter or the C stack.
const FIRST_ENTRY_OWNER: u32 = 3;
/// Since 3.14 a frame's references have flags in so many bits.
const TAG_BITS: u32 = 2;
/// In the GIL: its holder's state, and the condition variable that the others wait on.
const GIL_HOLDER: u32 = 8;
const GIL_CONDITION: u32 = 32;
const CONDITION_BYTES: u32 = 48;

/// `code_type` is an ELF address.
pub fn assemble(at: &Layout, code_type: u64) -> Option<Arc<Walker>> {
    Assembler::walker(LANGUAGE, |w| {
        let [interpreter, main] = w.fields(w.address(at.interpreters), [0, MAIN_INTERPRETER]);
        w.finish_if(interpreter.is(0));
        w.when(input::FUTEX.is_not(0), |w| find_gil_holder(w, at, main));
        let second = w.field(interpreter, at.interpreter_next);
        // The state that was found last is tried first. A thread has one in each interpreter that it has entered.
        let thread = w.variable(0);
        w.when(second.is(0), |w| w.set(thread, input::KEPT));
        w.set(input::KEPT, 0);
        w.repeat(|w, next, _| {
            w.when(thread.is(0), |w| {
                w.finish_if(interpreter.is(0));
                let [first, other] =
                    w.fields(interpreter, [at.interpreter_threads, at.interpreter_next]);
                w.set(thread, first);
                w.set(interpreter, other);
                w.jump(next);
            });
            let state = w.variable(thread);
            let [following, id, top] =
                w.fields(state, [at.thread_next, at.thread_id, at.thread_frame]);
            w.set(thread, following);
            jump_unless_own(w, at, (id, top), second, next);
            let frame = match at.c_frame_frame {
                Some(offset) => w.field(top, offset),
                None => w.variable(top),
            };
            w.jump_if(frame.is(0), next);
            if at.minor_version >= 15 {
                // A state that runs nothing, or has been freed, still has one entry frame.
                let previous = w.field(frame, at.frame_previous);
                w.jump_if(previous.is(0), next);
            }
            w.when(second.is_not(0), |w| w.mark(Entry::NEXT_INTERPRETER));
            add_frames(w, at, code_type, frame, top);
            w.when(second.is(0), |w| w.set(input::KEPT, state));
            w.finish_if(second.is(0));
        });
    })
}

/// A thread waits for the GIL five milliseconds at a time.
fn find_gil_holder(w: &mut Assembler, at: &Layout, main: Value) {
    let runtime = w.address(at.interpreters) - at.runtime_interpreters;
    // Where it can be turned off, it opens with a word that says so.
    let start = at.gil + if at.is_free_threaded() { 8 } else { 0 };
    let gil = if at.minor_version < 12 { runtime } else { main } + start;
    let distance = w.subtract(input::FUTEX, gil + GIL_CONDITION);
    w.when(distance.is_below(CONDITION_BYTES), |w| {
        let holder = w.field(gil, GIL_HOLDER);
        let id = w.field(holder, at.thread_id);
        w.set(input::LOCK_HOLDER, id);
    });
}

/// Until 3.13, any thread that runs a sub-interpreter borrows the state of the one that made it. Only
/// the state's C frame, which lies on a native stack, says who has it now.
fn jump_unless_own(
    w: &mut Assembler,
    at: &Layout,
    (id, c_frame): (Value, Value),
    second: Value,
    label: Label,
) {
    w.block(|w, own| {
        if at.c_frame_frame.is_some() {
            w.block(|w, by_id| {
                w.jump_if(second.is(0), by_id);
                w.jump_if(input::HAS_WHOLE_STACK.is(0), by_id);
                let is_own = w.is_on_stack(c_frame);
                w.jump_if(is_own, own);
                w.jump(label);
            });
        }
        let distance = w.subtract(input::THREAD_POINTER, id);
        w.jump_if(distance.is_at_least(PTHREAD_REACH as u32 + 1), label);
    });
}

fn add_frames(w: &mut Assembler, at: &Layout, code_type: u64, frame: Value, c_frame: Value) {
    w.repeat(|w, next, end| {
        w.jump_if(frame.is(0), end);
        let mark = at.frame_mark.or(at.frame_suspension).unwrap_or(at.frame_code);
        let copy = at.copies.map_or(at.frame_code, |(index, _)| index);
        let [previous, code, instruction, mark, copy] =
            w.fields(frame, [at.frame_previous, at.frame_code, at.frame_instruction, mark, copy]);
        if at.frame_mark.is_some() && at.c_frame_previous.is_none() {
            w.when(mark.u8().is_at_least(FIRST_ENTRY_OWNER), |w| {
                w.mark_entry_at(frame);
                w.set(frame, previous);
                w.jump(next);
            });
        }
        let code = if at.minor_version < 14 { code } else { w.untagged(code, TAG_BITS) };
        w.when(code.is_not(0), |w| add_frame(w, at, code_type, [code, instruction, copy]));
        match (at.frame_mark, at.c_frame_previous) {
            // What is thrown into a generator passes through those that delegate to it, and they have no
            // evaluator. 3.9 doesn't link the last of them to its caller.
            (None, _) if at.minor_version == 9 => w.either(
                mark.u8().is(0),
                |w| w.require(previous.is_not(0)),
                |w| w.mark(Entry::COUNTED),
            ),
            (None, _) => w.when(mark.has(1 << 31), |w| w.mark(Entry::COUNTED)),
            (_, Some(offset)) => w.when(mark.u8().is_not(0), |w| {
                w.mark_entry_at(c_frame);
                let previous = w.field(c_frame, offset);
                w.set(c_frame, previous);
            }),
            _ => {}
        }
        w.set(frame, previous);
    });
}

fn add_frame(
    w: &mut Assembler,
    at: &Layout,
    code_type: u64,
    [code, instruction, copy]: [Value; 3],
) {
    let [kind, length, first_line, name, file, lines] = w.fields(
        code,
        [
            at.object_type,
            at.object_length(),
            at.code_first_line,
            at.code_name,
            at.code_file,
            at.code_lines,
        ],
    );
    w.require(kind.is(w.address(code_type)));
    // Code that is freed leaves its addresses to other code, but hardly its name and size as well.
    let [name_hash, file_hash] = [name, file].map(|it| w.field(it, at.string_hash()));
    let place = w.add(input::PID, length);
    let identity =
        w.identity(&[place, first_line.u32(), code, name, file, lines, name_hash, file_hash]);
    let number = match at.minor_version {
        9 => instruction.bits(1, 31),
        10 => instruction.u32(),
        _ => {
            let first = w.variable(code + at.code_instructions);
            if let Some((_, array)) = at.copies {
                let copies = w.field(code, array);
                let entry = w.element(copies, copy.u32(), 8);
                let own = w.field(entry, 8);
                w.set(first, own);
            }
            // Before its first instruction, a frame points to the one before that.
            w.when(instruction.is_below(first), |w| w.set(instruction, first));
            w.subtract(instruction, first).bits(1, 63)
        }
    };
    w.frame((identity, number), |w| {
        [(name, 256), (file, 512), (lines, 1280)]
            .into_iter()
            .for_each(|(it, most)| w.copy(it, most));
        let [a, b, c, d] = Format::of(at).0.map(Value::from);
        [a, b, c, d, first_line.u32(), name, file, lines]
    });
}
