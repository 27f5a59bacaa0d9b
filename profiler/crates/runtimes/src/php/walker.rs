//! The walk over PHP's frames.

use crate::interpreter::{Assembler, Value, input};
use hotwait_common::frame::Entry;
use hotwait_common::interpreter::Walker;
use serde::Deserialize;
use std::sync::Arc;

const INTERNAL_FUNCTION: u32 = 1;
const LAST_FUNCTION_TYPE: u32 = 4;
/// r15, where the evaluator keeps its opline. It saves that only before what may throw.
const OPLINE_REGISTER: u8 = 0;

/// `offsets.c` says what each is.
#[derive(Deserialize)]
pub struct Offsets {
    pub api: u32,
    globals_frame: u32,
    frame_opline: u32,
    frame_function: u32,
    frame_flags: u32,
    frame_previous: u32,
    called_from_native: u32,
    function_name: u32,
    function_class: u32,
    function_file: u32,
    function_first_line: u32,
    function_oplines: u32,
    function_opline_count: u32,
    class_name: u32,
    opline_line: u32,
    opline_bytes: u32,
    string_hash: u32,
    string_length: u32,
    string_text: u32,
}

pub fn assemble(at: &Offsets, globals: u64) -> Option<Arc<Walker>> {
    Assembler::walker(super::LANGUAGE, |w| {
        let frame = w.field(w.address(globals), at.globals_frame);
        let live_opline = w.thread_register(OPLINE_REGISTER);
        // The JIT's code saves its opline only for a call.
        let lacks_line = w.variable(input::MAY_BE_IN_JIT);
        w.repeat(|w, next, _| {
            w.finish_if(frame.is(0));
            let [opline, function, flags, previous] = w.fields(
                frame,
                [at.frame_opline, at.frame_function, at.frame_flags, at.frame_previous],
            );
            w.set(frame, previous);
            w.jump_if(function.is(0), next);
            let [kind, name, class] = w.fields(function, [0, at.function_name, at.function_class]);
            w.require((kind.u8() - 1).is_below(LAST_FUNCTION_TYPE));
            let (file, line) = (w.variable(0), w.variable(0));
            let identity = w.identity(&[]);
            w.either(
                kind.u8().is(INTERNAL_FUNCTION),
                // A fiber's root, behind which lie the frames of whatever has resumed it.
                |w| w.finish_if(name.is(0)),
                |w| {
                    let [own_file, first_line, oplines, count] = w.fields(
                        function,
                        [
                            at.function_file,
                            at.function_first_line,
                            at.function_oplines,
                            at.function_opline_count,
                        ],
                    );
                    w.require(own_file.is_not(0));
                    w.set(file, own_file);
                    w.mix(identity, &[first_line.u32()]);
                    let end = w.element(oplines, count.u32(), at.opline_bytes);
                    w.when(lacks_line.is(0), |w| {
                        find_line(w, at, line, [live_opline, opline], (oplines, end))
                    });
                    w.set(live_opline, 0);
                },
            );
            w.set(lacks_line, 0);
            add_frame(w, at, (identity, line), [name, class, file]);
            w.jump_if(kind.u8().is(INTERNAL_FUNCTION), next);
            w.when(flags.has(at.called_from_native), |w| w.mark(Entry::COUNTED));
        });
    })
}

/// That of the first of the oplines which is the function's own.
fn find_line(
    w: &mut Assembler,
    at: &Offsets,
    line: Value,
    oplines: [Value; 2],
    (start, end): (Value, Value),
) {
    w.block(|w, found| {
        for opline in oplines {
            w.block(|w, next| {
                w.jump_if(opline.is_below(start), next);
                w.jump_if(opline.is_at_least(end), next);
                let offset = w.subtract(opline, start);
                w.jump_if(offset.bits(0, at.opline_bytes.trailing_zeros()).is_not(0), next);
                let own = w.field(opline, at.opline_line);
                w.set(line, own.u32());
                w.jump(found);
            });
        }
    });
}

/// Without OPcache, each request has other code at the same addresses; and with it, all workers have
/// the same. So code is told apart by its texts.
fn add_frame(
    w: &mut Assembler,
    at: &Offsets,
    (identity, line): (Value, Value),
    [name, class, file]: [Value; 3],
) {
    w.when(class.is_not(0), |w| {
        let class_name = w.field(class, at.class_name);
        w.set(class, class_name);
    });
    for string in [name, class, file] {
        w.when(string.is_not(0), |w| {
            let [hash, length, start] =
                w.fields(string, [at.string_hash, at.string_length, at.string_text]);
            w.mix(identity, &[hash, length, start]);
            // A string gets its hash only once that is needed.
            w.when(hash.is(0), |w| {
                let offset = w.variable(0);
                w.repeat(|w, _, end| {
                    w.set(offset, offset + 8);
                    w.jump_if(offset.is_at_least(length.bits(0, 10)), end);
                    let address = w.add(string, offset);
                    let word = w.field(address, at.string_text);
                    w.mix(identity, &[word]);
                });
            });
        });
    }
    w.frame((identity, line), |w| {
        let [name, class, file] = [(name, 256), (class, 256), (file, 512)].map(|(string, most)| {
            let (text, bytes) = (w.variable(0), w.variable(0));
            w.when(string.is_not(0), |w| {
                let length = w.field(string, at.string_length);
                w.set(bytes, length);
                w.set(text, string + at.string_text);
                w.copy(text, most);
            });
            (text, bytes)
        });
        [name.0, name.1, class.0, class.1, file.0, file.1]
    });
}
