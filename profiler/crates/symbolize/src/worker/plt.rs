//! Names for PLT stubs, which no symbol table lists: each is called after the slot it jumps through.

use super::tables::SymbolTables;
use crate::demangle::demangle;
use hotwait_binary::elf::plt;
use hotwait_binary::elf::plt::Plt;
use hotwait_binary::elf::{Dynamic, Elf, MAX_PART_BYTES, string_at};
use object::LittleEndian as LE;
use object::read::elf::{Rela, SectionHeader, Sym};
use std::ops::Range;

pub struct Stubs<'e, 'a> {
    elf: &'e Elf<'a>,
    exports: &'e SymbolTables<'a>,
    runs: Vec<Plt>,
}

impl<'e, 'a> Stubs<'e, 'a> {
    pub fn of(elf: &'e Elf<'a>, exports: &'e SymbolTables<'a>) -> Self {
        Self { elf, exports, runs: Plt::all(elf) }
    }

    /// The start and the name of the stub at an address.
    pub fn at(&self, address: u64) -> Option<(u64, String)> {
        let run =
            self.runs.iter().find(|it| (it.first_stub..it.addresses.end).contains(&address))?;
        let start = address - (address - run.first_stub) % run.stub_bytes;
        let name = self.target(start..start.saturating_add(run.stub_bytes));
        Some((start, name.map_or_else(|| "[plt]".to_owned(), |name| format!("{name}@plt"))))
    }

    fn target(&self, stub: Range<u64>) -> Option<String> {
        let slot = plt::slot_of(self.elf.architecture, self.elf.bytes(stub.clone())?, stub.start)?;
        let dynamic = Dynamic::of(self.elf);
        // A static program has only the section.
        let sections = self.elf.sections.iter().filter(|_| dynamic.is_none());
        let in_sections = sections.filter_map(|it| Some(it.rela(LE, self.elf.data).ok()??.0));
        let relocation = (dynamic.iter().flat_map(Dynamic::relocations))
            .chain(in_sections.flatten())
            .find(|relocation| relocation.r_offset(LE) == slot)?;
        let index = relocation.r_sym(LE, false);
        if index == 0 {
            // An indirect function, which is exported at its resolver's address.
            let resolver = relocation.r_addend(LE) as u64;
            return self.exports.function_at(resolver, None).into_iter().next();
        }
        let dynamic = dynamic?;
        let name = dynamic.symbol(index)?.st_name(LE);
        Some(demangle(string_at(dynamic.strings(MAX_PART_BYTES)?, name.into())?.to_bytes()))
    }
}
