//! Looking a few exported symbols up. The hash tables are left alone: `object` panics on broken ones.

use super::Elf;
use object::LittleEndian as LE;
use object::elf::{SHT_DYNSYM, Sym64};
use object::read::elf::{SectionHeader, Sym};
use std::ops::Range;

/// Of the symbols, and of their names. No runtime has nearly as much.
const MAX_BYTES: u64 = 32 << 20;

pub struct Exports<'a> {
    pub elf: &'a Elf<'a>,
    symbols: &'a [Sym64<LE>],
    names: &'a [u8],
}

impl<'a> Exports<'a> {
    pub fn of(elf: &'a Elf<'a>) -> Option<Self> {
        let symbols = elf.sections.iter().find(|section| section.sh_type(LE) == SHT_DYNSYM)?;
        let names = elf.sections.section(symbols.link(LE)).ok()?;
        (symbols.sh_size(LE).max(names.sh_size(LE)) <= MAX_BYTES).then_some(())?;
        let symbols = symbols.data_as_array(LE, elf.data).ok()?;
        Some(Self { elf, symbols, names: names.data(LE, elf.data).ok()? })
    }

    pub fn find(&self, name: &str) -> Option<Range<u64>> {
        let is_it = |symbol: &&Sym64<LE>| {
            let rest = self.names.get(symbol.st_name(LE) as usize..).unwrap_or_default();
            !symbol.is_undefined(LE) && matches!(rest.strip_prefix(name.as_bytes()), Some([0, ..]))
        };
        let symbol = self.symbols.iter().find(is_it)?;
        Some(symbol.st_value(LE)..symbol.st_value(LE).saturating_add(symbol.st_size(LE)))
    }

    /// The functions whose names start so.
    pub fn starting_with(&self, prefix: &str) -> Vec<Range<u64>> {
        let is_one = |symbol: &&Sym64<LE>| {
            let name = self.names.get(symbol.st_name(LE) as usize..).unwrap_or_default();
            !symbol.is_undefined(LE) && name.starts_with(prefix.as_bytes())
        };
        let addresses =
            |it: &Sym64<LE>| it.st_value(LE)..it.st_value(LE).saturating_add(it.st_size(LE));
        self.symbols.iter().filter(is_one).map(addresses).collect()
    }

    pub fn has(&self, name: &str) -> bool {
        self.find(name).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::elf::Reader;
    use object::elf::{SHT_GNU_HASH, SHT_HASH};
    use std::os::unix::fs::FileExt;

    #[test]
    fn broken_hash_tables_do_no_harm() {
        let file = crate::process::own_vdso().unwrap();
        for section in Elf::parse(&Reader::cached(&file)).unwrap().sections.iter() {
            if [SHT_GNU_HASH, SHT_HASH].contains(&section.sh_type(LE)) {
                file.write_all_at(&[0; 16], section.sh_offset(LE)).unwrap();
            }
        }
        let data = Reader::cached(&file);
        let elf = Elf::parse(&data).unwrap();
        let exports = Exports::of(&elf).unwrap();
        assert!(exports.has("__vdso_time") && !exports.has("__vdso_tim"));
    }
}
