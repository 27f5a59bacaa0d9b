//! Finding Go's table, and the module's data that points to it, in a file without symbols.

use crate::elf::Elf;
use crate::runtime::at;
use object::LittleEndian as LE;
use object::elf::R_X86_64_RELATIVE;
use object::read::elf::SectionHeader;
use rustc_hash::FxHashMap;
use std::ops::Range;

const MARKS: [&str; 3] = [".gopclntab", ".go.buildinfo", ".note.go.buildid"];
/// The system's linker may have merged the table into the last of these.
const TABLE_SECTIONS: [&str; 3] = [".gopclntab", ".data.rel.ro.gopclntab", ".data.rel.ro"];
const MODULE_SECTIONS: [&str; 3] = [".go.module", ".noptrdata", ".data"];
/// After the version's own first byte: the rest of the magic number, and the sizes of x86-64.
const SIGNATURE: [u8; 7] = [0xff, 0xff, 0xff, 0, 0, 1, 8];
pub const SINCE_1_18: u8 = 0xf0;
pub const SINCE_1_20: u8 = 0xf1;

/// In the header: the offset of the names.
const NAMES_OFFSET: usize = 32;
/// In the module's data, in words.
const TEXT: usize = 22;
/// The base of the functions' data is one of these, depending on the version.
const LATE_FIELDS: Range<usize> = 38..46;

pub fn is_go(elf: &Elf) -> bool {
    MARKS.iter().any(|name| elf.section(name).is_some())
}

pub struct Module<'a> {
    /// From the header on.
    pub table: &'a [u8],
    pub text: u64,
    pub data_bases: Vec<u64>,
}

impl<'a> Module<'a> {
    pub fn find(elf: &'a Elf<'a>) -> Option<Self> {
        is_go(elf).then_some(())?;
        let relocated = relocations(elf);
        let is_header = |bytes: &[u8]| matches!(bytes, [SINCE_1_18 | SINCE_1_20, rest @ ..] if rest.starts_with(&SIGNATURE));
        // Bytes that only look like a header have no module that points to them.
        let headers = places(elf, &TABLE_SECTIONS).filter(|(_, bytes)| is_header(bytes));
        headers.take(8).find_map(|(header, table)| {
            let names = header.checked_add(at(table, NAMES_OFFSET)?)?;
            places(elf, &MODULE_SECTIONS).find_map(|(address, bytes)| {
                let word = |index: usize| {
                    let place = address.wrapping_add(8 * index as u64);
                    relocated.get(&place).copied().or(at(bytes, 8 * index))
                };
                (word(0)? == header && word(1)? == names).then_some(())?;
                let data_bases = LATE_FIELDS.filter_map(word).collect();
                Some(Self { table, text: word(TEXT)?, data_bases })
            })
        })
    }
}

/// Each aligned address in these sections, with the bytes from there on.
fn places<'a>(elf: &'a Elf<'a>, sections: &'a [&str]) -> impl Iterator<Item = (u64, &'a [u8])> {
    let content = |name: &&str| {
        let addresses = elf.addresses_of(name)?;
        Some((addresses.start, elf.bytes(addresses)?))
    };
    sections.iter().filter_map(content).flat_map(|(start, bytes)| {
        (0..bytes.len()).step_by(8).map(move |offset| (start + offset as u64, &bytes[offset..]))
    })
}

/// lld leaves a position-independent program's pointers empty in the file.
fn relocations(elf: &Elf) -> FxHashMap<u64, u64> {
    let homes: Vec<_> = MODULE_SECTIONS.iter().filter_map(|name| elf.addresses_of(name)).collect();
    let section = elf.section(".rela.dyn").or(elf.section(".rela"));
    let all = section.and_then(|it| it.rela(LE, elf.data).ok()?).map_or(&[][..], |(all, _)| all);
    all.iter()
        .filter(|it| it.r_type(LE, false) == R_X86_64_RELATIVE)
        .map(|it| (it.r_offset.get(LE), it.r_addend.get(LE) as u64))
        .filter(|(place, _)| homes.iter().any(|home| home.contains(place)))
        .collect()
}
