//! Looking a few exported symbols up, one after the other: `object` panics on broken hash tables.

use super::{Elf, Symbols};
use std::ops::Range;

/// Of the symbols, and of their names. No runtime has nearly as much.
const MAX_BYTES: u64 = 32 << 20;

pub struct Exports<'a> {
    pub elf: &'a Elf<'a>,
    pub symbols: Symbols<'a>,
}

impl<'a> Exports<'a> {
    pub fn of(elf: &'a Elf<'a>) -> Option<Self> {
        Some(Self { elf, symbols: Symbols::dynamic(elf, MAX_BYTES).ok()?? })
    }

    pub fn find(&self, name: &str) -> Option<Range<u64>> {
        self.symbols.find(name)
    }

    pub fn has(&self, name: &str) -> bool {
        self.find(name).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::elf::Reader;
    use object::LittleEndian as LE;
    use object::elf::{SHT_DYNSYM, SHT_GNU_HASH, SHT_HASH};
    use object::read::elf::SectionHeader;
    use std::os::unix::fs::FileExt;

    #[test]
    fn either_hash_table_counts_the_symbols_as_their_section_does() {
        for kind in [SHT_GNU_HASH, SHT_HASH] {
            let file = hotwait_sys::vdso::own_vdso().unwrap();
            let data = Reader::cached(&file);
            let elf = Elf::parse(&data).unwrap();
            let section = |kind| elf.sections.iter().find(|it| it.sh_type(LE) == kind);
            // Some kernels give their vDSO only one of the two.
            let other = section(SHT_GNU_HASH + SHT_HASH - kind).filter(|_| section(kind).is_some());
            other.inspect(|it| file.write_all_at(&[0; 16], it.sh_offset(LE)).unwrap());
            file.write_all_at(&[0; 8], 0x28).unwrap();
            let data = Reader::cached(&file);
            let bare = Elf::parse(&data).unwrap();
            assert!(!bare.has_code_sections());
            let bytes = size_of_val(Exports::of(&bare).unwrap().symbols.all);
            assert_eq!(bytes as u64, section(SHT_DYNSYM).unwrap().sh_size(LE));
        }
    }

    #[test]
    fn broken_hash_tables_do_no_harm() {
        let file = hotwait_sys::vdso::own_vdso().unwrap();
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
