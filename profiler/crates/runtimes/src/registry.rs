//! The list of runtimes, and the questions that are put to all of them.

use crate::interpreter::{Code, CodeMemory, ReadMemory};
use crate::runtime::{CodeTable, Engine, Runtime};
use crate::tasks::Recognized;
use hotwait_binary::elf::{Elf, Exports, Reader};
use hotwait_binary::unwind::table::RuntimeCode;
use hotwait_common::interpreter::CodeMessage;
use std::fs::File;

const ALL: &[&dyn Runtime] = &[
    &crate::dotnet::DotNet,
    &crate::fortran::Fortran,
    &crate::go::Go,
    &crate::jvm::Jvm,
    &crate::node::Node,
    &crate::tokio::Tokio,
    // By precedence. Perl is often linked in and never used.
    &crate::python::CPython,
    &crate::ruby::Ruby,
    &crate::php::Php,
    &crate::perl::Perl,
];

pub fn engine_in<'a>(elf: &'a Elf<'a>) -> Option<Engine> {
    recognize(elf).map(|(_, engine)| engine)
}

/// In a process with several interpreters, the one for which this is lowest is walked.
pub fn precedence(language: &str) -> Option<usize> {
    ALL.iter().position(|runtime| runtime.name() == language)
}

fn recognize<'a>(elf: &'a Elf<'a>) -> Option<(&'static dyn Runtime, Engine)> {
    let exports = Exports::of(elf)?;
    ALL.iter().find_map(|runtime| Some((*runtime, runtime.engine(&exports)?)))
}

/// The name of this file's runtime, if that keeps objects on a heap of its own and doesn't report them.
pub fn unseen_heap<'a>(elf: &'a Elf<'a>) -> Option<&'static str> {
    match recognize(elf) {
        Some((_, Engine::VirtualMachine(machine))) if machine.heap().is_some() => None,
        Some((runtime, _)) => Some(runtime.name()),
        None => ALL.iter().find(|runtime| runtime.moves_stacks(elf)).map(|it| it.name()),
    }
}

/// Whether a runtime moves this file's stacks. Neither can instruction analysis follow such code, nor
/// can a call's start be paired with its end.
pub fn moves_stacks(elf: &Elf) -> bool {
    ALL.iter().any(|runtime| runtime.moves_stacks(elf))
}

pub fn may_have_tasks<'a>(elf: &'a Elf<'a>) -> bool {
    ALL.iter().any(|runtime| runtime.may_have_tasks(elf))
}

/// It may read much of the file.
pub fn scheduler_in(file: &File) -> Option<Recognized> {
    let data = Reader::cached(file);
    let elf = &Elf::parse(&data).ok()?;
    ALL.iter().filter(|it| it.may_have_tasks(elf)).find_map(|runtime| runtime.scheduler(elf))
}

pub fn code_table<'a>(elf: &'a Elf<'a>) -> Option<Box<dyn CodeTable + 'a>> {
    ALL.iter().find_map(|runtime| runtime.code_table(elf))
}

/// The sections that hold unwind data, beside `.eh_frame`.
pub fn unwind_sections() -> impl Iterator<Item = &'static str> {
    ALL.iter().flat_map(|runtime| runtime.unwind_sections()).copied()
}

pub fn runtime_code<'a>(elf: &'a Elf<'a>) -> RuntimeCode {
    let functions = code_table(elf).map(|table| table.functions()).unwrap_or_default();
    RuntimeCode { functions, moves_stacks: moves_stacks(elf) }
}

pub fn demangle(symbol: &str, file: &[u8]) -> Option<String> {
    ALL.iter().find_map(|runtime| runtime.demangle(symbol, file))
}

/// `read` gives bytes of the process's memory, for what the probe could not copy.
pub fn decode_code(message: &CodeMessage, read: ReadMemory) -> Code {
    let language = message.language.split(|it| *it == 0).next().unwrap_or_default();
    ALL.iter()
        .find(|runtime| runtime.name().as_bytes() == language)
        .and_then(|it| {
            it.decode_code(&message.words, &CodeMemory { copies: &message.copies, read })
        })
        .unwrap_or_else(|| Code::unknown(None))
}

/// For an entry of a perf map or a jitdump.
pub fn jit_name(listed: &str) -> String {
    ALL.iter().find_map(|runtime| runtime.jit_name(listed)).unwrap_or_else(|| listed.into())
}

#[cfg(fuzzing)]
pub fn fuzz(bytes: &[u8]) {
    ALL.iter().for_each(|runtime| runtime.fuzz(bytes));
    crate::jit::fuzz(bytes, |symbol| _ = jit_name(symbol));
}

#[cfg(fuzzing)]
pub fn fuzz_managed(bytes: &[u8]) {
    crate::managed::fuzz::fuzz(bytes, crate::jvm::arbitrary);
    crate::managed::fuzz::fuzz(bytes, crate::node::arbitrary);
    crate::managed::fuzz::fuzz(bytes, crate::dotnet::fuzz::arbitrary);
}

#[cfg(fuzzing)]
pub fn fuzz_tasks(bytes: &[u8]) {
    crate::tasks::fuzz::fuzz(bytes);
}

#[cfg(any(test, fuzzing))]
pub fn walkers() -> Vec<Option<std::sync::Arc<hotwait_common::interpreter::Walker>>> {
    ALL.iter().flat_map(|runtime| runtime.walkers()).collect()
}

#[cfg(any(test, fuzzing))]
pub fn fuzz_interpreters(bytes: &[u8]) {
    static WALKERS: std::sync::LazyLock<Vec<std::sync::Arc<hotwait_common::interpreter::Walker>>> =
        std::sync::LazyLock::new(|| walkers().into_iter().flatten().collect());
    WALKERS.iter().for_each(|walker| crate::interpreter::fuzz::fuzz(walker, bytes));
}
