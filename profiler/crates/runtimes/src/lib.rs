//! What hotwait knows of each language. A runtime is one file or folder behind [`runtime::Runtime`],
//! and one entry in the list in `registry.rs`.

mod dotnet;
mod fortran;
mod frame;
mod go;
mod interpreter;
pub mod jit;
mod jvm;
pub mod managed;
mod node;
mod perl;
mod php;
mod process_root;
mod python;
mod registry;
mod ruby;
mod runtime;
pub mod tasks;
mod tokio;

pub use frame::SourceFrame;
pub use interpreter::{Code, Interpreter, Jit, Lines, Role};
pub use process_root::ProcessRoot;
pub use registry::{
    code_table, decode_code, demangle, engine_in, jit_name, may_have_tasks, moves_stacks,
    precedence, runtime_code, scheduler_in, unseen_heap, unwind_sections,
};
#[cfg(fuzzing)]
pub use registry::{fuzz, fuzz_interpreters, fuzz_managed, fuzz_tasks};
pub use runtime::{CodeTable, Engine};
