//! Finding a file's two symbol tables.

use super::{Dynamic, Elf};
use anyhow::{Context, Result, ensure};
use hotwait_text::size;
use object::LittleEndian as LE;
use object::elf::{SHT_DYNSYM, SHT_SYMTAB, Sym64};
use object::read::elf::{SectionHeader, Sym};
use std::ffi::CStr;
use std::ops::Range;

#[derive(Clone, Copy)]
pub struct Symbols<'a> {
    pub all: &'a [Sym64<LE>],
    /// One read for all names, rather than one each.
    pub names: &'a [u8],
}

impl<'a> Symbols<'a> {
    /// Those that the file exports or imports. `max_bytes` bounds the symbols, and their names.
    pub fn dynamic(elf: &Elf<'a>, max_bytes: u64) -> Result<Option<Self>> {
        let as_loaded = || {
            let dynamic = Dynamic::of(elf)?;
            Some(Self { all: dynamic.symbols(max_bytes)?, names: dynamic.strings(max_bytes)? })
        };
        // Nothing checks a section's header when a program runs, so it is the second choice.
        as_loaded().map_or_else(|| Self::in_section(elf, SHT_DYNSYM, max_bytes), |it| Ok(Some(it)))
    }

    /// The table that `strip` removes.
    pub fn full(elf: &Elf<'a>, max_bytes: u64) -> Result<Option<Self>> {
        Self::in_section(elf, SHT_SYMTAB, max_bytes)
    }

    pub fn name_of(&self, symbol: &Sym64<LE>) -> Option<&'a CStr> {
        string_at(self.names, symbol.st_name(LE).into())
    }

    /// The addresses of the one with this name.
    pub fn find(self, name: &str) -> Option<Range<u64>> {
        self.starting_with(&format!("{name}\0")).next().map(|(_, addresses)| addresses)
    }

    /// The names and addresses of those whose names start so. A name ends with a NUL.
    pub fn starting_with(self, prefix: &str) -> impl Iterator<Item = (&'a CStr, Range<u64>)> {
        self.all.iter().filter_map(move |symbol| {
            let name = self.names.get(symbol.st_name(LE) as usize..)?;
            (name.starts_with(prefix.as_bytes()) && !symbol.is_undefined(LE)).then_some(())?;
            let start = symbol.st_value(LE);
            Some((self.name_of(symbol)?, start..start.saturating_add(symbol.st_size(LE))))
        })
    }

    fn in_section(elf: &Elf<'a>, kind: u32, max_bytes: u64) -> Result<Option<Self>> {
        const BROKEN: &str = "its symbol table is broken";
        let Some(section) = elf.sections.iter().find(|section| section.sh_type(LE) == kind) else {
            return Ok(None);
        };
        let names = elf.sections.section(section.link(LE)).ok().context(BROKEN)?;
        let bytes = section.sh_size(LE).max(names.sh_size(LE));
        ensure!(
            bytes <= max_bytes,
            "its symbol table of {} is past the limit of {} MiB",
            size(bytes),
            max_bytes >> 20
        );
        Ok(Some(Self {
            all: section.data_as_array(LE, elf.data).ok().context(BROKEN)?,
            names: names.data(LE, elf.data).ok().context(BROKEN)?,
        }))
    }
}

pub fn string_at(strings: &[u8], offset: u64) -> Option<&CStr> {
    CStr::from_bytes_until_nul(strings.get(usize::try_from(offset).ok()?..)?).ok()
}
