//! The other way round: from a function's name to its code.

use crate::bounds::FunctionBounds;
use crate::elf_symbol::{self, ElfSymbol};
use crate::job::Job;
use crate::pattern::Pattern;
use crate::protocol::{self, Functions, InlinedFunction, Task};
use crate::symbolizer::Symbolizer;
use hotwait_binary::elf::{Elf, Reader};
use hotwait_text::quoted;
use std::cell::OnceCell;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;

/// One module's functions, as the worker has listed them, and its code.
pub struct Lookup<'a> {
    pub program: &'a Elf<'a>,
    patterns: &'a [Pattern],
    functions: Functions<'a>,
    bounds: OnceCell<FunctionBounds>,
}

impl<'a> Lookup<'a> {
    pub fn functions(&self) -> impl Iterator<Item = &ElfSymbol<'a>> {
        self.functions.global.iter().chain(&self.functions.local)
    }

    /// Each function that a pattern matches, with its demangled name.
    pub fn matches(&self) -> impl Iterator<Item = (&Pattern, &ElfSymbol<'a>, &str)> {
        let all = self.functions.matches.iter();
        all.filter_map(|it| Some((self.patterns.get(it.pattern)?, &it.function, it.name.as_str())))
    }

    /// That of the function, or the part of one, which holds the address.
    pub fn extent_at(&self, address: u64) -> Option<Range<u64>> {
        let by_unwind_data =
            || self.bounds.get_or_init(|| FunctionBounds::of(self.program)).extent_at(address);
        elf_symbol::extent_at([&self.functions.global, &self.functions.local], address)
            .or_else(by_unwind_data)
    }
}

impl Symbolizer {
    /// Gives `None` if the program is broken, and a warning if its worker failed.
    pub fn with_lookup<T>(
        &mut self,
        job: &Job,
        patterns: &[Pattern],
        work: impl FnOnce(&Lookup) -> T,
    ) -> (Option<T>, Option<String>) {
        let path = job.path.as_os_str().as_bytes().to_vec();
        let reply = self.ask(job, &Task::ListFunctions { patterns: texts(patterns), path });
        let functions = reply.answer.as_deref().and_then(checked_functions).unwrap_or_default();
        let result = job.file.as_deref().and_then(|file| {
            let data = Reader::cached(file);
            let program = &Elf::parse(&data).ok()?;
            Some(work(&Lookup { program, patterns, functions, bounds: OnceCell::new() }))
        });
        (result, reply.failure.map(|why| warning(job, &why)))
    }

    /// The matching functions that the module's DWARF knows, and a warning if its worker failed.
    pub fn find_inlined(
        &mut self,
        job: &Job,
        patterns: &[Pattern],
    ) -> (Vec<InlinedFunction>, Option<String>) {
        let reply = self.ask(job, &Task::FindInlined { patterns: texts(patterns) });
        let found = reply.answer.and_then(|it| protocol::decode(&it).ok());
        (found.unwrap_or_default(), reply.failure.map(|why| warning(job, &why)))
    }
}

fn texts(patterns: &[Pattern]) -> Vec<String> {
    patterns.iter().map(|it| it.text.clone()).collect()
}

fn warning(job: &Job, why: &str) -> String {
    format!("some functions of {} may not have been found: {why}", quoted(&job.path))
}

fn checked_functions(answer: &[u8]) -> Option<Functions<'_>> {
    let found: Functions = protocol::decode(answer).ok()?;
    let mut all = (found.global.iter().chain(&found.local))
        .chain(found.matches.iter().map(|it| &it.function));
    all.all(|it| it.addresses.start <= it.addresses.end).then_some(found)
}
