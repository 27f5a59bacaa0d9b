//! CPython. The probes walk its frames, of which [`hotwait_common::python`] has a sketch; this
//! tells them where each version keeps what.

mod code;
mod layouts;

pub use code::Code;

use crate::{Engine, Runtime, at};
use hotwait_binary::elf::Exports;
use hotwait_common::python::Python;
use std::ops::Range;

/// The GIL's are the only futexes in this variable, in every version that has it.
pub const GIL_HOME: &str = "_PyRuntime";

pub struct Interpreter {
    /// With ELF addresses.
    python: Python,
    /// The function that runs frames, but for its rarely used parts.
    pub evaluator: Range<u64>,
}

impl Interpreter {
    /// In a process that has the file this far from its ELF addresses.
    pub fn moved_by(&self, distance: u64) -> Python {
        let Python { interpreters, code_type, gil, is_gil_in_interpreter, .. } = self.python;
        Python {
            interpreters: interpreters.wrapping_add(distance),
            code_type: code_type.wrapping_add(distance),
            gil: if is_gil_in_interpreter == 0 { gil.wrapping_add(distance) } else { gil },
            ..self.python
        }
    }
}

pub struct CPython;

impl Runtime for CPython {
    fn engine(&self, exports: &Exports) -> Option<Engine> {
        exports.find("Py_GetVersion")?;
        Some(match interpreter(exports) {
            Ok(found) => Engine::Interpreter(found.into()),
            Err(what) => Engine::Unknown(format!(
                "is {what}, so it has only native frames. hotwait can walk those of {}",
                layouts::KNOWN
            )),
        })
    }
}

/// Fails with what it is instead.
fn interpreter(exports: &Exports) -> Result<Interpreter, String> {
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
        let runtime = exports.find(GIL_HOME).filter(|_| major == 3)?.start;
        let published = exports.elf.bytes(runtime..runtime.checked_add(layouts::PUBLISHED_BYTES)?);
        let python = layouts::of(minor, runtime, published.unwrap_or_default())?;
        Some(Interpreter {
            python: Python { code_type: exports.find("PyCode_Type")?.start, ..python },
            evaluator: exports.find("_PyEval_EvalFrameDefault")?,
        })
    };
    found().ok_or(format!("Python {major}.{minor}"))
}
