//! Perl, built for threads as distributions do.
//!
//! ```text
//! thread's key ─> interpreter ─> statement: its file and line
//!                      └─> stack of contexts ─> stack of contexts ─> …
//!                              └─> context: the sub, and the statement that has called it
//! ```
//!
//! Calls from Perl to Perl make no native frame. One from native code has no op to return to.

mod walker;

use crate::interpreter::{Code, CodeMemory, Functions, Interpreter, Lines, Releases, Role, glibc};
use crate::runtime::{Engine, Runtime};
use hotwait_binary::elf::Exports;
use hotwait_common::interpreter::CODE_WORDS;
use iced_x86::Instruction;
use std::ffi::CStr;
use std::ops::Range;
use walker::{Globals, Kind, MAX_PATH_BYTES, Offsets};

const LANGUAGE: &str = "Perl";
const MAX_NAME_BYTES: u64 = 1024;
/// Among the flags behind a name. Without it, the name is Latin-1.
const IS_UTF8: u8 = 1;

pub struct Perl;

fn releases() -> Releases<Offsets> {
    Releases::parse(include_str!("offsets.json"))
}

impl Runtime for Perl {
    fn name(&self) -> &'static str {
        LANGUAGE
    }

    fn engine(&self, exports: &Exports) -> Option<Engine> {
        exports.find("Perl_runops_standard")?;
        let releases = releases();
        let supported = format!("Perl {}, built for threads", releases.versions());
        Some(Interpreter::engine(interpreter(exports, &releases), &supported))
    }

    fn decode_code(&self, words: &[u64; CODE_WORDS], memory: &CodeMemory) -> Option<Code> {
        let [kind, file, name, name_bytes, package, package_bytes, ..] = *words;
        let name = match Kind::ALL.get(kind as usize)? {
            Kind::Sub => key(memory, name, name_bytes).map(|name| {
                let package = key(memory, package, package_bytes);
                package.map_or_else(|| name.clone(), |package| format!("{package}::{name}"))
            }),
            Kind::Main => Some("<main>".into()),
            Kind::Eval => Some("<eval>".into()),
            Kind::Require => Some("<require>".into()),
            Kind::Defer => Some("<defer>".into()),
            Kind::Format => Some("<format>".into()),
            Kind::Sort => Some("<sort>".into()),
        };
        let file = memory.copied(file, MAX_PATH_BYTES as usize);
        let file = CStr::from_bytes_until_nul(&file).unwrap_or_default().to_bytes().into();
        Some(Code { name, file, lines: Lines::FromWalker, ..Code::unknown(Some(LANGUAGE)) })
    }

    #[cfg(any(test, fuzzing))]
    fn walkers(&self) -> Vec<Option<std::sync::Arc<hotwait_common::interpreter::Walker>>> {
        let globals = Globals { first_interpreter: 0, thread_key: 8 };
        releases().iter().map(|(_, offsets)| walker::assemble(offsets, globals)).collect()
    }
}

/// The text of a hash's key, which a NUL and its flags follow.
fn key(memory: &CodeMemory, address: u64, bytes: u64) -> Option<String> {
    (address != 0 && bytes <= MAX_NAME_BYTES).then_some(())?;
    match &memory.bytes(address, bytes as usize + 2)?[..] {
        [text @ .., 0, flags] if flags & IS_UTF8 != 0 => Some(hotwait_text::decode(text).into()),
        [text @ .., 0, _] => Some(text.iter().copied().map(char::from).collect()),
        _ => None,
    }
}

/// Fails with what it is instead.
fn interpreter(exports: &Exports, releases: &Releases<Offsets>) -> Result<Interpreter, String> {
    let byte = |name| exports.elf.bytes(exports.find(name)?)?.first().copied();
    let version = byte("PL_revision").zip(byte("PL_version")).ok_or("an unknown Perl")?;
    let what = format!("Perl {}.{}", version.0, version.1);
    let offsets = releases.get([version.0, version.1, 0]).ok_or(&what)?;
    let thread_key = exports.find("PL_thr_key").ok_or(format!("{what} without threads"))?.start;
    glibc::check(exports, &what)?;
    let found = || {
        let globals =
            Globals { first_interpreter: exports.find("PL_curinterp")?.start, thread_key };
        let reentry = docatch(exports, offsets)?;
        let evaluators = ["Perl_runops_standard", "Perl_runops_debug"];
        let evaluators =
            evaluators.into_iter().filter_map(|it| Some((exports.find(it)?, Role::Evaluator)));
        Some(Interpreter {
            language: LANGUAGE,
            walker: walker::assemble(offsets, globals)?,
            roles: evaluators.chain([(reentry, Role::Reentry)]).collect(),
            jit: None,
        })
    };
    found().ok_or(format!("an unusual build of {what}"))
}

/// Of what the op for `eval` calls, it alone calls through a pointer: that to the evaluator.
fn docatch(exports: &Exports, offsets: &Offsets) -> Option<Range<u64>> {
    let functions = Functions::of(exports.elf);
    let entry = exports.find("PL_ppaddr")?.start.checked_add(8 * u64::from(offsets.eval_op))?;
    let is_by_pointer =
        |it: Instruction| it.is_call_near_indirect() && !it.is_ip_rel_memory_operand();
    let callees = functions.callees(&functions.pointed_to_from(entry)?);
    callees.into_iter().find(|it| functions.instructions(it).any(is_by_pointer))
}
