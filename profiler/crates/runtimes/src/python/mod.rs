//! CPython. The probes walk its frames, of which [`hotwait_common::runtimes::python`] has a sketch;
//! this tells them where each version keeps what.

mod asyncio;
mod code;
mod layouts;

use crate::interpreter::{Code, CodeObjects, Interpreter};
use crate::runtime::{Engine, Runtime};
use crate::tasks::Recognized;
#[cfg(any(test, fuzzing))]
pub use asyncio::arbitrary as arbitrary_asyncio;
use code::LANGUAGE;
use hotwait_binary::bytes::at;
use hotwait_binary::elf::{Elf, Exports};
use hotwait_common::runtimes::RuntimeInfo;
use hotwait_common::runtimes::kind;
use hotwait_common::runtimes::python::Layout;
use std::ops::Range;
use std::sync::Arc;

pub struct CPython;

impl Runtime for CPython {
    fn name(&self) -> &'static str {
        LANGUAGE
    }

    fn engine(&self, exports: &Exports) -> Option<Engine> {
        exports.find("Py_GetVersion")?;
        Some(match Build::of(exports) {
            Ok(build) => Engine::Interpreter(Box::new(build)),
            Err(what) => Engine::Unsupported(format!(
                "is {what}, so it has only native frames. hotwait can walk those of {}",
                layouts::SUPPORTED
            )),
        })
    }

    fn may_have_tasks<'a>(&self, elf: &'a Elf<'a>) -> bool {
        Exports::of(elf).is_some_and(|it| it.has("_PyRuntime"))
    }

    /// A build that can't be read has a warning for its frames already.
    fn scheduler<'a>(&self, elf: &'a Elf<'a>) -> Option<Recognized> {
        Some(Ok(Arc::new(Build::of(&Exports::of(elf)?).ok()?.tasks?)))
    }

    fn decode_code(&self, objects: &CodeObjects) -> Option<Code> {
        (u32::from(objects.message.kind) == kind::PYTHON).then(|| code::decode(objects))
    }
}

/// One `python` or `libpython` file.
struct Build {
    /// With ELF addresses.
    layout: Layout,
    /// The function that runs frames, but for its rarely used parts.
    evaluator: Range<u64>,
    tasks: Option<asyncio::Layout>,
}

impl Build {
    /// Fails with what it is instead.
    fn of(exports: &Exports) -> Result<Self, String> {
        let content = |name| exports.elf.bytes(exports.find(name)?);
        let version = content("Py_Version").and_then(|bytes| at::<[u8; 4]>(bytes, 0));
        let [level, _, minor, major] = version.ok_or("a Python from before 3.11")?;
        const FINAL: u8 = 0xf0;
        const CANDIDATE: u8 = 0xc0;
        if !matches!(level & 0xf0, FINAL | CANDIDATE) {
            return Err(format!("an alpha or beta of Python {major}.{minor}"));
        }
        if exports.has("_Py_MergeZeroLocalRefcount") || exports.has("_Py_PrintReferences") {
            return Err(format!("a free-threaded or tracing build of Python {major}.{minor}"));
        }
        let found = || {
            let runtime = exports.find("_PyRuntime").filter(|_| major == 3)?.start;
            let end = runtime.checked_add(layouts::DEBUG_OFFSETS_BYTES)?;
            let debug_offsets = exports.elf.bytes(runtime..end).unwrap_or_default();
            let layout = layouts::of(minor, runtime, debug_offsets)?;
            Some(Self {
                layout: Layout { code_type: exports.find("PyCode_Type")?.start, ..layout },
                tasks: asyncio::Layout::of(layout, debug_offsets),
                evaluator: exports.find("_PyEval_EvalFrameDefault")?,
            })
        };
        found().ok_or(format!("Python {major}.{minor}"))
    }
}

impl Interpreter for Build {
    fn language(&self) -> &'static str {
        LANGUAGE
    }

    fn is_evaluator(&self, address: u64) -> bool {
        self.evaluator.contains(&address)
    }

    fn in_process(&self, load_bias: u64) -> RuntimeInfo {
        let Layout { interpreters, code_type, gil, is_gil_in_interpreter, .. } = self.layout;
        let layout = Layout {
            interpreters: interpreters.wrapping_add(load_bias),
            code_type: code_type.wrapping_add(load_bias),
            gil: if is_gil_in_interpreter == 0 { gil.wrapping_add(load_bias) } else { gil },
            ..self.layout
        };
        RuntimeInfo::new(kind::PYTHON, &layout)
    }
}
