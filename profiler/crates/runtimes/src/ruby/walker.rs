//! The walk over Ruby's control frames.

use super::code::Kind;
use super::names::{Names, imemo_type};
use super::offsets::Build;
use crate::interpreter::{Assembler, Value, glibc, input};
use hotwait_common::frame::{Entry, Frame};
use hotwait_common::interpreter::Walker;
use std::sync::Arc;

/// An environment's flags: what kind of frame it is of, in their upper half, and these.
const METHOD: u32 = 0x1111;
const C_FUNCTION: u32 = 0x5555;
const C_BLOCK: u32 = 0x6666;
const DUMMY: u32 = 0x7999;
const IS_LOCAL: u32 = 0x2;
const IS_CALLED_FROM_NATIVE: u32 = 0x20;
/// In what holds a method's `$~` and `$_`, which takes the method's place.
const SPECIAL_VARIABLES_METHOD: u32 = 8;
/// Among a context's interrupts: another thread has woken it.
const IS_WOKEN: u32 = 0x2;
/// Which of a condition variable's words is the futex differs between versions of glibc.
const FUTEX_REACH: u32 = 16;
/// Before 3.3 the GVL starts with its holder. Its mutex follows, and two condition variables for yielding it.
const OLD_GVL_BYTES: u32 = 176;
/// Later it has only the mutex, before its holder.
const MUTEX_BYTES: u32 = 40;

pub fn assemble(build: &Build) -> Option<Arc<Walker>> {
    let at = build.at;
    Assembler::walker(super::LANGUAGE, |w| {
        let variable = glibc::thread_local(w, w.address(build.context));
        let context = w.field(variable, 0);
        w.require(context.is_not(0));
        let [stack, words, frame, interrupts, thread] = w.fields(
            context,
            [
                at.context_stack,
                at.context_stack_words,
                at.context_frame,
                at.context_interrupts,
                at.context_thread,
            ],
        );
        w.finish_if(stack.is(0));
        w.require(stack.is_below(frame));
        w.when(input::FUTEX.is_not(0), |w| add_wait_for_gvl(w, build, thread, interrupts));
        let end = w.element(stack, words, 8);
        // YJIT's code saves its place only for a call.
        let lacks_line = w.variable(input::MAY_BE_IN_JIT);
        w.repeat(|w, next, _| {
            w.finish_if(frame.is(end));
            w.require(frame.is_below(end));
            let [pc, iseq, environment] =
                w.fields(frame, [at.frame_pc, at.frame_iseq, at.frame_env]);
            w.set(frame, frame + at.frame_bytes);
            let [method, outer, flags] = w.fields(environment - 16, [0, 8, 16]);
            let own_flags = w.variable(flags);
            w.jump_if(kind_of(flags).is(DUMMY), next);
            w.jump_if(kind_of(flags).is(C_BLOCK), next);
            w.require((kind_of(flags) - METHOD).is_below(DUMMY - METHOD));
            w.when(kind_of(flags).is(C_FUNCTION), |w| w.set(iseq, 0));
            w.when(lacks_line.is_not(0), |w| w.set(pc, 0));
            w.set(lacks_line, 0);
            let method = find_method(w, build, [method, outer, flags]);
            add_frame(w, &Names { build, thread }, (iseq, pc), method);
            w.when(own_flags.has(IS_CALLED_FROM_NATIVE), |w| w.mark(Entry::COUNTED));
        });
    })
}

fn kind_of(flags: Value) -> Value {
    flags.bits(16, 15)
}

/// Apart from the GVL's own futexes, a thread waits on one condition variable, both for the GVL and to
/// sleep. While it sleeps it has a function that unblocks it; from 3.3 on, whoever wakes it takes that away.
fn add_wait_for_gvl(w: &mut Assembler, build: &Build, thread: Value, interrupts: Value) {
    let at = build.at;
    let native_of =
        |w: &mut Assembler, thread| at.thread_native.map_or(thread, |it| w.field(thread, it));
    w.block(|w, end| {
        let [ractor, unblock] = w.fields(thread, [at.thread_ractor, at.thread_unblock]);
        w.block(|w, is_for_gvl| {
            let is_old = build.version < [3, 3, 0];
            let (before, bytes) =
                if is_old { (0, OLD_GVL_BYTES) } else { (MUTEX_BYTES, MUTEX_BYTES) };
            let distance = w.subtract(input::FUTEX, ractor + at.ractor_running - before);
            w.jump_if(distance.is_below(bytes), is_for_gvl);
            if !is_old {
                w.jump_if(interrupts.has(IS_WOKEN), end);
            }
            let native = native_of(w, thread);
            let distance = w.subtract(input::FUTEX, native + at.native_futex - FUTEX_REACH);
            w.jump_if(distance.is_at_least(2 * FUTEX_REACH), end);
            w.jump_if(unblock.is_not(0), end);
        });
        let identity = w.identity(&[(Kind::Gvl as u32).into()]);
        w.frame((identity, 0.into()), |_| [(Kind::Gvl as u32).into()]);
        let holder = w.field(ractor, at.ractor_running);
        w.jump_if(holder.is(0), end);
        let native = native_of(w, holder);
        let id = w.field(native, at.native_id);
        w.set(input::LOCK_HOLDER, id);
    });
}

/// A method's entry; all 0 for code outside any.
#[derive(Clone, Copy)]
struct Method {
    owner: Value,
    id: Value,
    definition: Value,
}

/// The one that the environment's code is written in.
fn find_method(w: &mut Assembler, build: &Build, [entry, outer, flags]: [Value; 3]) -> Method {
    let at = build.at;
    w.repeat(|w, _, end| {
        w.jump_if(flags.has(IS_LOCAL), end);
        w.require(outer.is_not(0));
        let environment = w.untagged(outer, 2);
        let fields = w.fields(environment - 16, [0, 8, 16]);
        [entry, outer, flags].into_iter().zip(fields).for_each(|(it, field)| w.set(it, field));
    });
    let method = Method { owner: w.variable(0), id: w.variable(0), definition: w.variable(0) };
    w.repeat(|w, again, end| {
        w.when(kind_of(flags).is_not(METHOD), |w| {
            w.jump_if(kind_of(flags).is_not(C_FUNCTION), end)
        });
        w.jump_if(entry.is(0), end);
        let [header, behind, owner, id, definition] = w.fields(
            entry,
            [0, SPECIAL_VARIABLES_METHOD, at.entry_owner, at.entry_id, at.entry_definition],
        );
        w.set(entry, behind);
        w.jump_if(imemo_type(header).is(at.imemo_svar), again);
        w.jump_if(imemo_type(header).is_not(at.imemo_method), end);
        w.set(method.owner, owner);
        w.set(method.id, id);
        w.set(method.definition, definition);
        w.jump(end);
    });
    method
}

/// `iseq` is 0 for a C function.
fn add_frame(w: &mut Assembler, names: &Names, (iseq, pc): (Value, Value), method: Method) {
    let at = names.build.at;
    let identity = w.identity(&[input::PID, method.owner, method.id, method.definition]);
    let (body, instruction) = (w.variable(0), w.variable(Frame::LAST_INSTRUCTION));
    w.either(
        iseq.is(0),
        |w| w.require(method.definition.is_not(0)),
        |w| {
            let [header, own_body] = w.fields(iseq, [0, at.iseq_body]);
            w.require(imemo_type(header).is(at.imemo_iseq));
            w.set(body, own_body);
            let [size, code, path, label] =
                w.fields(body, [at.body_size, at.body_code, at.body_path, at.body_label]);
            w.require(label.is_not(0));
            // Code that is freed leaves its addresses to other code, but hardly all of them.
            w.mix(identity, &[iseq, body, size.u32(), code, path, label]);
            // It points past the instruction that runs.
            let offset = w.subtract(pc, code);
            let words = offset.bits(3, 61);
            w.when(words.is_below(size.u32() + 1), |w| {
                w.set(instruction, words);
                w.when(words.is_not(0), |w| w.set(instruction, words - 1));
            });
        },
    );
    w.frame((identity, instruction), |w| {
        let offsets = [
            at.body_label,
            at.body_base_label,
            at.body_path,
            at.body_line_entries,
            at.body_line_count,
            at.body_line_index,
            at.body_size,
        ];
        let fields = offsets.map(|_| w.variable(0));
        let [label, base_label, path, entries, count, index, size] = fields;
        w.either(
            body.is(0),
            |w| {
                let id = w.field(method.definition, at.definition_id);
                let name = names.of_id(w, id);
                w.set(label, name);
                w.set(base_label, name);
            },
            |w| {
                let read = w.fields(body, offsets);
                fields.into_iter().zip(read).for_each(|(it, field)| w.set(it, field));
                names.keep_first_of_array(w, path);
                w.copy(entries, 1280);
                w.copy(index, 256);
            },
        );
        let (class, is_singleton) = names.of_owner(w, method.owner);
        let [label, base_label, class, path] =
            [label, base_label, class, path].map(|it| names.text(w, it));
        [(label, 256), (base_label, 256), (class, 256), (path, 512)]
            .into_iter()
            .for_each(|(it, most)| w.copy(it.0, most));
        let kind = w.add(Kind::Instance as u32, is_singleton);
        [
            kind,
            label.0,
            label.1,
            base_label.0,
            base_label.1,
            class.0,
            class.1,
            path.0,
            path.1,
            entries,
            count.u32(),
            at.line_entry_bytes.into(),
            index,
            size.u32(),
        ]
    });
}
