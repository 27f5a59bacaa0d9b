//! What hotwait knows of each language. A runtime is one file or folder behind [`Runtime`], and one
//! entry in [`ALL`]. An interpreter also needs a walker in the probes, and its messages.

mod dotnet;
mod fortran;
mod frame;
mod go;
pub mod heap;
pub mod jit;
mod jvm;
mod node;
pub mod python;

use hotwait_binary::bytes::at;

pub use frame::SourceFrame;
pub use go::is_go;
use hotwait_binary::elf::{Elf, Exports};
use hotwait_binary::unwind::eh_frame::Function;
use hotwait_binary::unwind::table::RuntimeCode;
use jit::Compiler;

const ALL: [&dyn Runtime; 6] =
    [&dotnet::DotNet, &fortran::Fortran, &go::Go, &jvm::Jvm, &node::Node, &python::CPython];

/// Each runtime has only the parts that it needs.
trait Runtime: Sync {
    /// What this file runs, if it is the runtime's own.
    fn engine(&self, _exports: &Exports) -> Option<Engine> {
        None
    }

    /// For one that compiles code as it runs.
    fn compiler(&self) -> Option<&'static dyn Compiler> {
        None
    }

    /// For a language whose programs describe their code in a way of their own.
    fn code_table<'a>(&self, _elf: &'a Elf<'a>) -> Option<Box<dyn CodeTable + 'a>> {
        None
    }

    /// What the source calls a symbol. `file` is that source, where it is known.
    fn demangle(&self, _symbol: &str, _file: &[u8]) -> Option<String> {
        None
    }
}

pub enum Engine {
    Compiler(&'static dyn Compiler),
    Interpreter(Box<python::Interpreter>),
    /// An interpreter whose frames can't be read: what it is, and which ones can.
    Unknown(String),
}

pub trait CodeTable {
    /// With their unwind rules.
    fn functions(&self) -> Vec<Function>;
    /// The start of the function at this address; and that function, then those inlined into it.
    fn frames_at(&self, _address: u64) -> Option<(u64, Vec<SourceFrame>)> {
        None
    }
}

pub fn engine_in<'a>(elf: &'a Elf<'a>) -> Option<Engine> {
    let exports = Exports::of(elf)?;
    ALL.iter().find_map(|runtime| runtime.engine(&exports))
}

/// The runtime of this file, if it keeps objects on a heap of its own and doesn't tell of them.
pub fn unseen_heap<'a>(elf: &'a Elf<'a>) -> Option<&'static str> {
    match engine_in(elf) {
        Some(Engine::Compiler(compiler)) => compiler.heap().is_none().then(|| compiler.name()),
        Some(_) => Some("Python"),
        None => is_go(elf).then_some("Go"),
    }
}

pub fn compilers() -> impl Iterator<Item = &'static dyn Compiler> {
    ALL.iter().filter_map(|runtime| runtime.compiler())
}

pub fn code_table<'a>(elf: &'a Elf<'a>) -> Option<Box<dyn CodeTable + 'a>> {
    ALL.iter().find_map(|runtime| runtime.code_table(elf))
}

pub fn demangle(symbol: &str, file: &[u8]) -> Option<String> {
    ALL.iter().find_map(|runtime| runtime.demangle(symbol, file))
}

pub fn runtime_code<'a>(elf: &'a Elf<'a>) -> RuntimeCode {
    let functions = code_table(elf).map(|table| table.functions()).unwrap_or_default();
    RuntimeCode { functions, defies_analysis: is_go(elf) }
}

/// The settings of every property test: the same cases in each run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
