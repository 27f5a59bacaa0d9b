//! Finding Go's table, and the module's data that points to it, in a file without symbols.

use hotwait_binary::bytes::at;
use hotwait_binary::elf::{Dynamic, Elf};
use object::LittleEndian as LE;
use object::elf::{PF_W, PT_LOAD, R_X86_64_RELATIVE};
use object::read::elf::ProgramHeader;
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

/// Of one segment, in a file without section headers.
const MAX_SEARCHED_BYTES: u64 = 256 << 20;

/// In the header: the offset of the names.
const NAMES_OFFSET: usize = 32;
/// In the module's data, in words.
const TEXT: usize = 22;
/// The base of the functions' data is one of these, depending on the version.
const LATE_FIELDS: Range<usize> = 38..46;

pub fn is_go(elf: &Elf) -> bool {
    MARKS.iter().any(|name| elf.section(name).is_some())
        || !elf.has_code_sections() && has_build_info(elf)
}

fn has_build_info(elf: &Elf) -> bool {
    build_info(elf).is_some()
}

/// From the start of `.go.buildinfo` on, which lies among the variables.
fn build_info<'a>(elf: &Elf<'a>) -> Option<&'a [u8]> {
    let writable = elf.program_headers.iter().filter(|it| it.p_flags(LE) & PF_W != 0);
    let mut segments = writable.filter(|it| it.p_type(LE) == PT_LOAD).take(4);
    elf.content_of(".go.buildinfo").or_else(|| {
        segments.find_map(|segment| {
            let start = segment.p_vaddr(LE).saturating_add(15) & !15;
            let bytes = elf.bytes(start..start.saturating_add(MAX_SEARCHED_BYTES))?;
            Some(
                &bytes[16
                    * bytes.chunks(16).position(|it| it.starts_with(b"\xff Go buildinf:"))?..],
            )
        })
    })
}

/// The N of Go 1.N. `None` before 1.18, which did not write it in place.
pub fn minor_version(elf: &Elf) -> Option<u32> {
    const FLAGS: usize = 15;
    const IS_IN_PLACE: u8 = 2;
    const VERSION: usize = 32;
    let info =
        build_info(elf).filter(|it| it.get(FLAGS).is_some_and(|it| it & IS_IN_PLACE != 0))?;
    let (length, rest) = info.get(VERSION..)?.split_first()?;
    let version = hotwait_text::decode(rest.get(..usize::from(*length))?);
    version.split_once("go1.")?.1.split(|it: char| !it.is_ascii_digit()).next()?.parse().ok()
}

pub struct Module<'a> {
    pub header: u64,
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
                Some(Self { header, table, text: word(TEXT)?, data_bases })
            })
        })
    }
}

/// These sections; or all segments, in a file without section headers.
fn homes(elf: &Elf, sections: &[&str]) -> Vec<Range<u64>> {
    if elf.has_code_sections() {
        return sections.iter().filter_map(|name| elf.addresses_of(name)).collect();
    }
    let searched = |Range { start, end }: Range<u64>| {
        start.saturating_add(7) & !7..end.min(start.saturating_add(MAX_SEARCHED_BYTES))
    };
    elf.image.segments.iter().take(8).map(|it| searched(it.addresses.clone())).collect()
}

/// Each aligned address in these sections, with the bytes from there on.
fn places<'a>(elf: &'a Elf<'a>, sections: &[&str]) -> impl Iterator<Item = (u64, &'a [u8])> {
    let content = |addresses: Range<u64>| Some((addresses.start, elf.bytes(addresses)?));
    homes(elf, sections).into_iter().filter_map(content).flat_map(|(start, bytes)| {
        (0..bytes.len()).step_by(8).map(move |offset| (start + offset as u64, &bytes[offset..]))
    })
}

/// lld leaves a position-independent program's pointers empty in the file.
fn relocations(elf: &Elf) -> FxHashMap<u64, u64> {
    let homes = homes(elf, &MODULE_SECTIONS);
    (Dynamic::of(elf).iter().flat_map(Dynamic::relocations))
        .filter(|it| it.r_type(LE, false) == R_X86_64_RELATIVE)
        .map(|it| (it.r_offset.get(LE), it.r_addend.get(LE) as u64))
        .filter(|(place, _)| homes.iter().any(|process| process.contains(place)))
        .collect()
}
