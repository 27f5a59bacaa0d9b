//! CPython.
//!
//! ```text
//! _PyRuntime ─> interpreter ─> interpreter ─> …
//!                  └─> thread state ─> thread state ─> …     each with its pthread_t
//!                         └─> (C frame, in 3.11 and 3.12) ─> frame ─> frame ─> entry frame ─> frame …
//!                                                              └─> code: name, file, table of lines
//! ```
//!
//! Until 3.10 each frame has a native one. Since then, calls from Python to Python make none, and each
//! call from native code leaves something on the native stack, whose address says where the frames before
//! it belong: an entry frame, or in 3.11 the C frame that goes with a frame marked as an entry.

mod asyncio;
mod code;
mod layouts;
mod walker;

use crate::interpreter::{Code, CodeMemory, Functions, Interpreter, Role};
use crate::runtime::{Engine, Runtime};
use crate::tasks::Recognized;
#[cfg(any(test, fuzzing))]
pub use asyncio::arbitrary as arbitrary_asyncio;
use code::{Format, LANGUAGE};
use hotwait_binary::bytes::at;
use hotwait_binary::elf::{Elf, Exports};
use hotwait_common::interpreter::CODE_WORDS;
use layouts::Layout;
use std::sync::Arc;

pub struct CPython;

impl Runtime for CPython {
    fn name(&self) -> &'static str {
        LANGUAGE
    }

    fn engine(&self, exports: &Exports) -> Option<Engine> {
        exports.find("Py_GetVersion")?;
        Some(Interpreter::engine(interpreter(exports), layouts::SUPPORTED))
    }

    fn may_have_tasks<'a>(&self, elf: &'a Elf<'a>) -> bool {
        Exports::of(elf).is_some_and(|it| it.has("_PyRuntime"))
    }

    /// A build that can't be read has a warning for its frames already.
    fn scheduler<'a>(&self, elf: &'a Elf<'a>) -> Option<Recognized> {
        let (layout, debug_offsets) = layout(&Exports::of(elf)?).ok()?;
        Some(Ok(Arc::new(asyncio::Layout::of(layout, debug_offsets)?)))
    }

    fn decode_code(&self, words: &[u64; CODE_WORDS], memory: &CodeMemory) -> Option<Code> {
        let [format @ .., first_line, name, file, lines] = *words.first_chunk::<8>()?;
        Some(Format(format.map(|it| it as u32)).code(
            first_line as u32,
            [name, file, lines],
            memory,
        ))
    }

    #[cfg(any(test, fuzzing))]
    fn walkers(&self) -> Vec<Option<Arc<hotwait_common::interpreter::Walker>>> {
        let mut table = Vec::from_iter((0..128).map(|nth| nth % 16 * 8));
        table[0] = u64::from_le_bytes(*b"xdebugpy");
        let layout = |minor| Layout::of(minor, 0, bytemuck::cast_slice(&table));
        (9..=15).map(|minor| walker::assemble(&layout(minor)?, 0)).collect()
    }
}

/// Fails with what it is instead.
fn interpreter(exports: &Exports) -> Result<Interpreter, String> {
    let (layout, _) = layout(exports)?;
    let found = || {
        let evaluator = exports.find("_PyEval_EvalFrameDefault")?;
        // Only where evaluators are counted must all of their parts be known.
        let parts = match layout.frame_mark {
            None => Functions::of(exports.elf).with_cold_parts(&evaluator),
            Some(_) => vec![evaluator],
        };
        Some(Interpreter {
            language: LANGUAGE,
            walker: walker::assemble(&layout, exports.find("PyCode_Type")?.start)?,
            roles: parts.into_iter().map(|it| (it, Role::Evaluator)).collect(),
            jit: None,
        })
    };
    found().ok_or(format!("an unusual build of Python 3.{}", layout.minor_version))
}

/// With the build's table of its own offsets, if it has one.
fn layout<'a>(exports: &Exports<'a>) -> Result<(Layout, &'a [u8]), String> {
    const FINAL: u8 = 0xf0;
    const CANDIDATE: u8 = 0xc0;
    let version = exports.find("Py_Version").and_then(|it| at(exports.elf.bytes(it)?, 0));
    // Before 3.11, only the functions that a version has brought tell it.
    let by_function =
        [(10, "Py_NewRef"), (9, "PyCMethod_New")].into_iter().find(|it| exports.has(it.1));
    let version: Option<[u8; 4]> = version.or(by_function.map(|(minor, _)| [FINAL, 0, minor, 3]));
    let [level, _, minor, major] = version.ok_or("a Python from before 3.9")?;
    if !matches!(level & 0xf0, FINAL | CANDIDATE) {
        return Err(format!("an alpha or beta of Python {major}.{minor}"));
    }
    if exports.has("_Py_PrintReferences") {
        return Err(format!("a tracing build of Python {major}.{minor}"));
    }
    let found = || {
        let runtime = exports.find("_PyRuntime").filter(|_| major == 3)?.start;
        let end = runtime.checked_add(layouts::DEBUG_OFFSETS_BYTES)?;
        let debug_offsets = exports.elf.bytes(runtime..end).unwrap_or_default();
        Some((Layout::of(minor, runtime, debug_offsets)?, debug_offsets))
    };
    found().ok_or(format!("Python {major}.{minor}"))
}
