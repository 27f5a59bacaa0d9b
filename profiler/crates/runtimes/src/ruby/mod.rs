//! CRuby.
//!
//! ```text
//! thread-local variable ─> the running fiber's context ─> thread ─> ractor: the GVL's holder
//!                                └─> array of control frames, innermost first
//!                                        ├─> instruction sequence: label, file, table of lines
//!                                        └─> environment ─> … ─> method's environment ─> method: owner
//! ```
//!
//! Calls from Ruby to Ruby make no native frame. One from native code has a flag in its frame, and a
//! `vm_exec` on the native stack. C functions have control frames too.

mod code;
mod names;
mod offsets;
mod walker;

use crate::interpreter::{
    Code, CodeMemory, Functions, Interpreter, Jit, Releases, Role, glibc, parse_version,
};
use crate::runtime::{Engine, Runtime};
use hotwait_binary::elf::Exports;
use hotwait_common::interpreter::CODE_WORDS;
use hotwait_common::table::CompactRule;
use iced_x86::{Mnemonic, Register};
use offsets::{Build, Offsets};
use std::ffi::CStr;
use std::ops::Range;

const LANGUAGE: &str = "Ruby";
/// YJIT pushes r13, r12 and rbx as it is entered, and its methods call each other by jumps.
const YJIT_FRAME: CompactRule = CompactRule { cfa: 2 * 32, fp_offset: 0, other_offset: -32 };

pub struct Ruby;

fn releases() -> Releases<Offsets> {
    Releases::parse(include_str!("offsets.json"))
}

impl Runtime for Ruby {
    fn name(&self) -> &'static str {
        LANGUAGE
    }

    fn engine(&self, exports: &Exports) -> Option<Engine> {
        exports.find("ruby_api_version")?;
        let releases = releases();
        let supported = format!("Ruby {}, built as a shared library", releases.versions());
        Some(Interpreter::engine(interpreter(exports, &releases), &supported))
    }

    fn decode_code(&self, words: &[u64; CODE_WORDS], memory: &CodeMemory) -> Option<Code> {
        Some(code::decode(words, memory))
    }

    #[cfg(any(test, fuzzing))]
    fn walkers(&self) -> Vec<Option<std::sync::Arc<hotwait_common::interpreter::Walker>>> {
        let build = |(version, at)| Build { at, version, context: 0, symbols: 16 };
        releases().iter().map(|it| walker::assemble(&build(it))).collect()
    }
}

/// Fails with what it is instead.
fn interpreter(exports: &Exports, releases: &Releases<Offsets>) -> Result<Interpreter, String> {
    let text =
        || CStr::from_bytes_until_nul(exports.elf.bytes(exports.find("ruby_version")?)?).ok();
    let version =
        text().and_then(|it| parse_version(it.to_str().ok()?)).ok_or("an unknown Ruby")?;
    let what = format!("Ruby {}.{}", version[0], version[1]);
    let offsets = releases.get(version).ok_or(&what)?;
    glibc::check(exports, &what)?;
    let functions = Functions::of(exports.elf);
    let found = || {
        let context = current_context(&functions, &exports.find("rb_block_given_p")?)?;
        let symbols = functions.data_of(&exports.find("rb_sym_immortal_count")?).next()?;
        let evaluator = evaluator(exports, &functions)?;
        // `vm_exec_core`, which has the code of all instructions.
        let core = functions.callees(&evaluator).into_iter().max_by_key(|it| it.end - it.start)?;
        let parts = |(function, role)| {
            functions.with_cold_parts(function).into_iter().map(move |it| (it, role))
        };
        Some(Interpreter {
            language: LANGUAGE,
            walker: walker::assemble(&Build { at: offsets, version, context, symbols })?,
            roles: [(&evaluator, Role::Evaluator), (&core, Role::Helper)]
                .into_iter()
                .flat_map(parts)
                .collect(),
            jit: Some(Jit { stands_for: core.start, rule: YJIT_FRAME, is_shared: false }),
        })
    };
    found().ok_or(format!("an unusual build of {what}"))
}

/// `vm_exec`. From 3.3 on it is not exported, but it is the last thing that evaluating a file does.
fn evaluator(exports: &Exports, functions: &Functions) -> Option<Range<u64>> {
    exports.find("rb_vm_exec").or_else(|| {
        let calls_core = |it: &Range<u64>| {
            functions.callees(it).iter().any(|callee| callee.end - callee.start > 16 << 10)
        };
        functions.callees(&exports.find("rb_iseq_eval")?).into_iter().rfind(calls_core)
    })
}

/// The function starts by asking for that variable, unless Ruby is linked into its program.
fn current_context(functions: &Functions, function: &Range<u64>) -> Option<u64> {
    let first = functions.instructions(function).find(|it| it.is_ip_rel_memory_operand())?;
    let is_argument = first.mnemonic() == Mnemonic::Lea && first.op0_register() == Register::RDI;
    is_argument.then(|| first.ip_rel_memory_address())
}
