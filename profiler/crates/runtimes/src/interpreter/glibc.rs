//! A thread's own data, where glibc keeps it on x86-64.

use super::{Assembler, Value, input};
use hotwait_binary::elf::{Architecture, Dynamic, Exports, string_at};
use object::elf::DT_NEEDED;

/// From the thread pointer: the table of the files' blocks of thread-local variables, and the values
/// of the first keys. Each entry has two words.
const BLOCKS: u32 = 8;
const KEYS: u32 = 0x310;
const FIRST_KEYS: u32 = 32;
const MAX_STRING_BYTES: u64 = 32 << 20;

/// Fails with what the file is, if it doesn't run on that.
pub fn check(exports: &Exports, what: &str) -> Result<(), String> {
    let needs_it = |dynamic: Dynamic| {
        let strings = dynamic.strings(MAX_STRING_BYTES).unwrap_or_default();
        dynamic.values(DT_NEEDED).any(|it| string_at(strings, it) == Some(c"libc.so.6"))
    };
    match exports.elf.architecture {
        Architecture::Arm64 => Err(format!("{what} for arm64")),
        _ if !Dynamic::of(exports.elf).is_some_and(needs_it) => {
            Err(format!("{what} without glibc"))
        }
        _ => Ok(()),
    }
}

/// As `pthread_getspecific`.
pub fn specific(w: &mut Assembler, key: Value) -> Value {
    w.require(key.is_below(FIRST_KEYS));
    let entry = w.element(input::THREAD_POINTER + KEYS, key, 16);
    w.field(entry, 8)
}

/// As `__tls_get_addr`. The walk finishes where the file is not relocated yet.
pub fn thread_local(w: &mut Assembler, argument: Value) -> Value {
    let [file, offset] = w.fields(argument, [0, 8]);
    w.finish_if(file.is(0));
    let blocks = w.field(input::THREAD_POINTER, BLOCKS);
    let entry = w.element(blocks, file, 16);
    let block = w.field(entry, 0);
    w.add(block, offset)
}
