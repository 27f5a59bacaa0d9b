//! The walk over Perl's contexts.

use crate::interpreter::{Assembler, Value, glibc, input};
use hotwait_common::frame::Entry;
use hotwait_common::interpreter::Walker;
use serde::Deserialize;
use std::sync::Arc;

pub const MAX_PATH_BYTES: u32 = 768;
/// In the head of any of Perl's values.
const BODY: u32 = 0;
const FLAGS: u32 = 12;
const BUCKETS: u32 = 16;

/// What a frame runs.
#[derive(Clone, Copy)]
pub enum Kind {
    Sub,
    Main,
    Eval,
    Require,
    Sort,
    Defer,
    Format,
}

impl Kind {
    pub const ALL: [Self; 7] =
        [Self::Sub, Self::Main, Self::Eval, Self::Require, Self::Sort, Self::Defer, Self::Format];
}

/// ELF addresses.
#[derive(Clone, Copy)]
pub struct Globals {
    pub first_interpreter: u64,
    pub thread_key: u64,
}

/// `offsets.c` says what each is.
#[derive(Deserialize)]
pub struct Offsets {
    pub eval_op: u32,
    interpreter_statement: u32,
    interpreter_stack: u32,
    interpreter_compiling: u32,
    interpreter_sequence: u32,
    stack_contexts: u32,
    stack_top: u32,
    stack_previous: u32,
    stack_type: u32,
    main_stack: u32,
    context_bytes: u32,
    context_caller: u32,
    context_return: u32,
    context_sub: u32,
    context_required: u32,
    sort_context: u32,
    defer_context: Option<u32>,
    format_context: u32,
    block_context: u32,
    sub_context: u32,
    sub_is_pattern: u32,
    eval_context: u32,
    eval_is_block: u32,
    statement_line: u32,
    statement_file: u32,
    statement_sequence: u32,
    code_type: u32,
    glob_type: u32,
    sub_package: u32,
    sub_glob: u32,
    sub_depth: u32,
    sub_flags: u32,
    sub_has_no_glob: u32,
    glob_name: u32,
    glob_package: u32,
    hash_last_bucket: u32,
    hash_has_extra: u32,
    /// In a hash's body. Until 5.34 that part follows its buckets.
    hash_extra: Option<u32>,
    extra_name: u32,
    extra_name_count: u32,
    key_length: u32,
    key_text: u32,
}

/// The variables of a walk.
struct Walk<'a> {
    at: &'a Offsets,
    interpreter: Value,
    /// The one that the next frame is at.
    statement: Value,
    is_innermost: Value,
    /// Not 0 where the last context had no op to return to.
    is_mark_due: Value,
}

/// The fields of a sub, all 0 for another kind of frame.
#[derive(Clone, Copy)]
struct Sub {
    /// Or its name, as its flags say.
    glob: Value,
    package: Value,
    flags: Value,
}

pub fn assemble(at: &Offsets, globals: Globals) -> Option<Arc<Walker>> {
    Assembler::walker(super::LANGUAGE, |w| {
        let first = w.field(w.address(globals.first_interpreter), 0);
        w.finish_if(first.is(0));
        let key = w.field(w.address(globals.thread_key), 0);
        let interpreter = glibc::specific(w, key.u32());
        w.require(interpreter.is_not(0));
        let [statement, stack] =
            w.fields(interpreter, [at.interpreter_statement, at.interpreter_stack]);
        let walk = Walk {
            at,
            interpreter,
            statement,
            is_innermost: w.variable(1),
            is_mark_due: w.variable(0),
        };
        w.require(stack.is_not(0));
        w.repeat(|w, _, _| {
            let [first, top, previous, kind] = w
                .fields(stack, [at.stack_contexts, at.stack_top, at.stack_previous, at.stack_type]);
            // It is -1 in an empty stack.
            let count = w.add(top.u32(), 1);
            let context = w.element(first, count.u32(), at.context_bytes);
            w.repeat(|w, _, end| {
                w.jump_if(context.is(first), end);
                w.set(context, context - at.context_bytes);
                let is_root = w.variable(0);
                w.when(context.is(first), |w| w.when(previous.is(0), |w| w.set(is_root, 1)));
                walk.add_context(w, context, is_root);
            });
            walk.add_due_mark(w);
            w.when(previous.is(0), |w| w.require(kind.u32().is(at.main_stack)));
            w.finish_if(previous.is(0));
            w.set(stack, previous);
        });
    })
}

impl Walk<'_> {
    /// Most contexts are loops and blocks, which have no frame.
    fn add_context(&self, w: &mut Assembler, context: Value, is_root: Value) {
        let Self { at, statement, is_innermost, .. } = *self;
        let [flags, caller, resumes, code, required] = w.fields(
            context,
            [0, at.context_caller, at.context_return, at.context_sub, at.context_required],
        );
        let (context_type, kind) = (flags.bits(0, 4), w.variable(Kind::Sub as u32));
        let sub = Sub { glob: w.variable(0), package: w.variable(0), flags: w.variable(0) };
        self.excuse_tail_call(w, flags);
        self.add_due_mark(w);
        w.block(|w, skip| {
            w.block(|w, known| {
                w.when(context_type.is(at.sub_context), |w| {
                    let depth = self.read_sub(w, code, sub);
                    // A pattern's code outside any sub runs as a call of its file's.
                    w.when(sub.glob.is(0), |w| w.set(kind, Kind::Eval as u32));
                    w.jump_if(depth.is_not(0), known);
                    // The context is still being filled in.
                    w.require(is_innermost.is_not(0));
                    w.jump(skip);
                });
                w.when(context_type.is(at.eval_context), |w| {
                    let is_block = w.and(flags, at.eval_is_block);
                    w.jump_if(is_block.is_not(0), skip);
                    w.set(kind, Kind::Eval as u32);
                    w.when(required.is_not(0), |w| w.set(kind, Kind::Require as u32));
                    w.jump(known);
                });
                w.set(kind, Kind::Format as u32);
                w.jump_if(context_type.is(at.format_context), known);
                // The others each have an evaluator.
                w.set(resumes, 0);
                if let Some(defer) = at.defer_context {
                    w.set(kind, Kind::Defer as u32);
                    w.jump_if(context_type.is(defer), known);
                }
                w.set(kind, Kind::Sort as u32);
                w.jump_if(context_type.is(at.sort_context), known);
                // The main program is one block. A thread or an embedded interpreter has none.
                w.jump_if(is_root.is(0), skip);
                w.jump_if(context_type.is_not(at.block_context), skip);
                w.set(kind, Kind::Main as u32);
            });
            // Before a sub's first statement, and after its last, the statement is its caller's.
            w.when(is_innermost.is_not(0), |w| {
                w.set(is_innermost, 0);
                w.jump_if(statement.is(caller), skip);
            });
            self.add_frame(w, kind, sub);
            w.set(statement, caller);
            w.when(resumes.is(0), |w| w.set(self.is_mark_due, 1));
        });
    }

    /// A block that has an evaluator to itself ends without an op. So a call at its end has none to
    /// return to, just as one from native code.
    fn excuse_tail_call(&self, w: &mut Assembler, flags: Value) {
        let (at, context_type) = (self.at, flags.bits(0, 4));
        w.when(self.is_mark_due.is_not(0), |w| {
            for block in [at.sort_context].into_iter().chain(at.defer_context) {
                w.when(context_type.is(block), |w| w.set(self.is_mark_due, 0));
            }
            w.when(context_type.is(at.sub_context), |w| {
                let is_pattern = w.and(flags, at.sub_is_pattern);
                w.when(is_pattern.is_not(0), |w| w.set(self.is_mark_due, 0));
            });
        });
    }

    fn add_due_mark(&self, w: &mut Assembler) {
        w.when(self.is_mark_due.is_not(0), |w| {
            w.mark(Entry::COUNTED);
            w.set(self.is_mark_due, 0);
        });
    }

    /// Returns how many calls of it are going on: 0 where it is no sub.
    fn read_sub(&self, w: &mut Assembler, code: Value, sub: Sub) -> Value {
        let (at, depth) = (self.at, w.variable(0));
        let [body, flags] = w.fields(code, [BODY, FLAGS]);
        w.when(flags.u8().is(at.code_type), |w| {
            let [glob, package, flags, calls] =
                w.fields(body, [at.sub_glob, at.sub_package, at.sub_flags, at.sub_depth]);
            w.set(sub.glob, glob);
            w.set(sub.package, package);
            w.set(sub.flags, flags.u32());
            w.set(depth, calls.u32());
        });
        depth
    }

    /// Each statement has a file of its own, so each is a piece of code to the recorder.
    fn add_frame(&self, w: &mut Assembler, kind: Value, sub: Sub) {
        let Self { at, interpreter, statement, .. } = *self;
        let [line, file, sequence] =
            w.fields(statement, [at.statement_line, at.statement_file, at.statement_sequence]);
        w.require(file.is_not(0));
        let identity = w.identity(&[input::PID, statement, sequence.u32(), file, kind, sub.glob]);
        // One statement stands for all that are being compiled.
        w.when(statement.is(interpreter + at.interpreter_compiling), |w| {
            let compiled = w.field(interpreter, at.interpreter_sequence);
            w.mix(identity, &[compiled.u32()]);
        });
        w.frame((identity, line.u32()), |w| {
            w.copy(file, MAX_PATH_BYTES);
            w.block(|w, end| {
                w.jump_if(sub.glob.is(0), end);
                w.jump_if(sub.flags.has(at.sub_has_no_glob), end);
                let [body, flags] = w.fields(sub.glob, [BODY, FLAGS]);
                w.set(sub.glob, 0);
                w.jump_if(flags.u8().is_not(at.glob_type), end);
                let [name, package] = w.fields(body, [at.glob_name, at.glob_package]);
                w.set(sub.glob, name);
                w.set(sub.package, package);
            });
            let package = self.name_of_package(w, sub.package);
            let [name, package] = [sub.glob, package].map(|key| self.copy_key(w, key));
            [kind, file, name.0, name.1, package.0, package.1]
        });
    }

    /// As a key, or 0.
    fn name_of_package(&self, w: &mut Assembler, package: Value) -> Value {
        let (at, key) = (self.at, w.variable(0));
        w.block(|w, end| {
            w.jump_if(package.is(0), end);
            let [body, flags, buckets] = w.fields(package, [BODY, FLAGS, BUCKETS]);
            w.jump_if(!flags.has(at.hash_has_extra), end);
            let extra = at.hash_extra.map(|it| body + it).unwrap_or_else(|| {
                let last = w.field(body, at.hash_last_bucket);
                w.element(buckets, last + 1, 8)
            });
            let [name, count] = w.fields(extra, [at.extra_name, at.extra_name_count]);
            w.set(key, name);
            // One that has had other names lists them all.
            w.jump_if(count.u32().is(0), end);
            let first = w.field(name, 0);
            w.set(key, first);
        });
        key
    }

    /// Returns the address and the length of its text.
    fn copy_key(&self, w: &mut Assembler, key: Value) -> (Value, Value) {
        let (text, bytes) = (w.variable(0), w.variable(0));
        w.when(key.is_not(0), |w| {
            let length = w.field(key, self.at.key_length);
            w.set(bytes, length.u32());
            w.set(text, key + self.at.key_text);
            w.copy(text, 256);
        });
        (text, bytes)
    }
}
