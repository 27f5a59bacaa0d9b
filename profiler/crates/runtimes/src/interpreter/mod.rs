//! What all interpreters have in common. A language describes how its frames are walked, the probes
//! do so, and the language decodes the names that they send.

mod assembler;
mod code;
mod functions;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
pub mod glibc;
mod releases;

pub use assembler::{Assembler, Label, Value, input};
pub use code::{Code, CodeMemory, Lines, ReadMemory};
pub use functions::Functions;
pub use releases::{Releases, Version, parse_version};

use crate::runtime::Engine;
use hotwait_common::interpreter::Walker;
use hotwait_common::table::CompactRule;
use std::ops::Range;
use std::sync::Arc;

/// What is known of the file that holds an interpreter.
pub struct Interpreter {
    pub language: &'static str,
    pub walker: Arc<Walker>,
    /// By ELF addresses.
    pub roles: Vec<(Range<u64>, Role)>,
    pub jit: Option<Jit>,
}

/// What a native function has to do with the interpreter's frames, which take its place in stacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Each call from native code into the interpreter has one frame of it.
    Evaluator,
    /// It does some of an evaluator's work.
    Helper,
    /// It starts another evaluator, which goes on with the frames of the last.
    Reentry,
}

/// The code that an interpreter may generate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Jit {
    /// The ELF address of the function that it takes the place of.
    pub stands_for: u64,
    pub rule: CompactRule,
    /// Whether it lies in shared memory, which tells it from that of a library's JIT.
    pub is_shared: bool,
}

impl Interpreter {
    pub fn role_at(&self, address: u64) -> Option<Role> {
        self.roles.iter().find(|(addresses, _)| addresses.contains(&address)).map(|it| it.1)
    }

    /// `found` fails with what the file is instead of a `supported` one.
    pub(crate) fn engine(found: Result<Self, String>, supported: &str) -> Engine {
        match found {
            Ok(interpreter) => Engine::Interpreter(interpreter),
            Err(what) => Engine::Unsupported(format!(
                "is {what}, so it has only native frames. hotwait can walk those of {supported}"
            )),
        }
    }
}
