//! Looking an exported symbol up as the dynamic linker does, by its hash.

use super::{Data, Elf, Header};
use object::LittleEndian as LE;
use object::elf::{SHT_DYNSYM, gnu_hash, hash};
use object::read::elf::{GnuHashTable, HashTable, Sym, SymbolTable, VersionTable};
use std::ops::Range;

enum Index<'a> {
    Gnu(GnuHashTable<'a, Header>),
    SystemV(HashTable<'a, Header>),
}

pub struct Exports<'a> {
    pub elf: &'a Elf<'a>,
    symbols: SymbolTable<'a, Header, Data<'a>>,
    index: Index<'a>,
}

impl<'a> Exports<'a> {
    pub fn of(elf: &'a Elf<'a>) -> Option<Self> {
        let index = match elf.sections.gnu_hash(LE, elf.data).ok()? {
            Some((table, _)) => Index::Gnu(table),
            None => Index::SystemV(elf.sections.hash(LE, elf.data).ok()??.0),
        };
        Some(Self { elf, symbols: elf.sections.symbols(LE, elf.data, SHT_DYNSYM).ok()?, index })
    }

    pub fn find(&self, name: &str) -> Option<Range<u64>> {
        let (name, any) = (name.as_bytes(), VersionTable::default());
        let (_, symbol) = match &self.index {
            Index::Gnu(table) => table.find(LE, name, gnu_hash(name), None, &self.symbols, &any),
            Index::SystemV(table) => table.find(LE, name, hash(name), None, &self.symbols, &any),
        }?;
        let start = symbol.st_value(LE);
        (!symbol.is_undefined(LE)).then(|| start..start.saturating_add(symbol.st_size(LE)))
    }

    pub fn has(&self, name: &str) -> bool {
        self.find(name).is_some()
    }
}
