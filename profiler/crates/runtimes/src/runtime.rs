//! What hotwait asks of a language's runtime.
//!
//! A [`Runtime`] recognizes its files. What it knows of one file is an [`Engine`] or a [`CodeTable`].
//! An engine is an interpreter with its walker, or a virtual machine, which gives the layout of one process.

use crate::frame::SourceFrame;
use crate::interpreter::{Code, CodeMemory, Interpreter};
use crate::managed::VirtualMachine;
use crate::tasks::Recognized;
use hotwait_binary::elf::{Elf, Exports};
use hotwait_binary::unwind::eh_frame::Function;
use hotwait_common::interpreter::CODE_WORDS;
use std::sync::Arc;

/// Each runtime has only the parts that it needs.
pub trait Runtime: Sync {
    /// As a sentence would name it.
    fn name(&self) -> &'static str;

    /// How this file runs programs, if it is the runtime's own.
    fn engine(&self, _exports: &Exports) -> Option<Engine> {
        None
    }

    /// What it calls a function that it lists so in a perf map or a jitdump. `None` for another's.
    fn jit_name(&self, _listed: &str) -> Option<String> {
        None
    }

    /// For an interpreter: the names in what its walker has sent.
    fn decode_code(&self, _words: &[u64; CODE_WORDS], _memory: &CodeMemory) -> Option<Code> {
        None
    }

    /// For a language whose programs describe their code in a way of their own.
    fn code_table<'a>(&self, _elf: &'a Elf<'a>) -> Option<Box<dyn CodeTable + 'a>> {
        None
    }

    /// The sections that such a table may be in.
    fn unwind_sections(&self) -> &'static [&'static str] {
        &[]
    }

    /// Whether this file has the runtime built in, and runs its code on stacks that the runtime moves
    /// in memory and between threads.
    fn moves_stacks(&self, _elf: &Elf) -> bool {
        false
    }

    /// Whether programs of this file may have tasks. It is asked of every file, so it reads little.
    fn may_have_tasks<'a>(&self, _elf: &'a Elf<'a>) -> bool {
        false
    }

    /// For such a file. `None` if it has none after all.
    fn scheduler<'a>(&self, _elf: &'a Elf<'a>) -> Option<Recognized> {
        None
    }

    /// What the source calls a symbol. `file` is that source, where it is known.
    fn demangle(&self, _symbol: &str, _file: &[u8]) -> Option<String> {
        None
    }

    /// For an interpreter: those of all its versions, with made-up addresses.
    #[cfg(any(test, fuzzing))]
    fn walkers(&self) -> Vec<Option<Arc<hotwait_common::interpreter::Walker>>> {
        Vec::new()
    }

    /// Gives the bytes to the runtime's own parsers.
    #[cfg(fuzzing)]
    fn fuzz(&self, _bytes: &[u8]) {}
}

pub enum Engine {
    Interpreter(Interpreter),
    VirtualMachine(Arc<dyn VirtualMachine>),
    /// An interpreter whose frames can't be read. The text follows the file's name in a warning.
    Unsupported(String),
}

pub trait CodeTable {
    /// With their unwind rules.
    fn functions(&self) -> Vec<Function>;
    /// The start of the function at this address; and that function, then those inlined into it.
    fn frames_at(&self, _address: u64) -> Option<(u64, Vec<SourceFrame>)> {
        None
    }
}
