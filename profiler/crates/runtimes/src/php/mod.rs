//! PHP, without thread safety.
//!
//! ```text
//! executor_globals ─> frame ─> frame ─> frame called from native code ─> frame …
//!                       ├─> opline: its line
//!                       └─> function: name, class, file
//! ```
//!
//! Calls from PHP to PHP make no native frame. OPcache's JIT jumps to its code from `execute_ex`, so
//! that code runs in that function's frame.

mod walker;

use crate::interpreter::{Code, CodeMemory, Functions, Interpreter, Jit, Lines, Releases, Role};
use crate::runtime::{Engine, Runtime};
use hotwait_binary::elf::Architecture;
use hotwait_binary::elf::Exports;
use hotwait_common::interpreter::CODE_WORDS;
use std::ffi::CStr;
use walker::Offsets;

const LANGUAGE: &str = "PHP";
const CLOSURE: &str = "{closure";

pub struct Php;

fn releases() -> Releases<Offsets> {
    Releases::parse(include_str!("offsets.json"))
}

impl Runtime for Php {
    fn name(&self) -> &'static str {
        LANGUAGE
    }

    fn engine(&self, exports: &Exports) -> Option<Engine> {
        exports.find("zend_execute_ex")?;
        let releases = releases();
        let supported = format!("PHP {}, without thread safety", releases.versions());
        Some(Interpreter::engine(interpreter(exports, &releases), &supported))
    }

    fn decode_code(&self, words: &[u64; CODE_WORDS], memory: &CodeMemory) -> Option<Code> {
        let [name, name_bytes, class, class_bytes, file, file_bytes, ..] = *words;
        let name = match (name, class) {
            (0, _) => Some("{main}".into()),
            (_, 0) => memory.name(name, name_bytes).map(short_closure),
            _ => memory.name(class, class_bytes).zip(memory.name(name, name_bytes)).map(
                // An anonymous class has its file and line behind a NUL.
                |(class, name)| {
                    let class = class.split('\0').next().unwrap_or_default();
                    format!("{class}::{}", short_closure(name))
                },
            ),
        };
        let file = memory.text(file, file_bytes).unwrap_or_default();
        Some(Code { name, file, lines: Lines::FromWalker, ..Code::unknown(Some(LANGUAGE)) })
    }

    #[cfg(any(test, fuzzing))]
    fn walkers(&self) -> Vec<Option<std::sync::Arc<hotwait_common::interpreter::Walker>>> {
        releases().iter().map(|(_, offsets)| walker::assemble(offsets, 0)).collect()
    }
}

/// Versions put its namespace before that, or its place behind.
fn short_closure(name: String) -> String {
    if name.contains(CLOSURE) { format!("{CLOSURE}}}") } else { name }
}

/// Fails with what it is instead.
fn interpreter(exports: &Exports, releases: &Releases<Offsets>) -> Result<Interpreter, String> {
    if exports.elf.architecture != Architecture::X86_64 {
        return Err("a PHP for arm64".into());
    }
    let functions = Functions::of(exports.elf);
    let build = build_id(exports, &functions).ok_or("a PHP of an unknown build")?;
    let found = || {
        let (_, offsets) = releases.iter().find(|(_, it)| build == format!("API{},NTS", it.api))?;
        let evaluator = exports.find("execute_ex")?;
        let jit = |rule| Jit { stands_for: evaluator.start, rule, is_shared: true };
        let parts = functions.with_cold_parts(&evaluator);
        Some(Interpreter {
            language: LANGUAGE,
            walker: walker::assemble(offsets, exports.find("executor_globals")?.start)?,
            roles: parts.into_iter().map(|it| (it, Role::Evaluator)).collect(),
            jit: functions.usual_rule(&evaluator).map(jit),
        })
    };
    found().ok_or(format!("a PHP of the build {build}"))
}

/// PHP refuses an extension that was built for another, as it stands for the layout of its structs.
fn build_id(exports: &Exports, functions: &Functions) -> Option<String> {
    let parts = functions.with_cold_parts(&exports.find("php_load_extension")?);
    parts.iter().flat_map(|it| functions.data_of(it)).find_map(|address| {
        let bytes = exports.elf.bytes(address..address.checked_add(48)?)?;
        let text = CStr::from_bytes_until_nul(bytes).ok()?.to_str().ok()?;
        let is_id = text.starts_with("API2") && text.bytes().all(|it| it.is_ascii_graphic());
        is_id.then(|| text.into())
    })
}
