//! An ELF file's headers, sections and segments.

use super::architecture::Architecture;
use super::reader::{Data, MAX_PART_BYTES};
use anyhow::{Context, Result};
use hotwait_common::frame::CodeOffset;
use object::elf::{
    FileHeader64, PF_X, PT_LOAD, ProgramHeader64, SHF_EXECINSTR, SHT_NOBITS, SectionHeader64,
};
use object::read::elf::{FileHeader, NoteIterator, ProgramHeader, SectionHeader, SectionTable};
use object::{LittleEndian as LE, ReadRef};
use std::ops::Range;

/// Real notes are a few dozen bytes.
const MAX_NOTE_BYTES: u64 = 1 << 16;
/// A linked file has a handful.
const MAX_CODE_SECTIONS: usize = 1024;

pub type Header = FileHeader64<LE>;

#[derive(Clone, Debug)]
pub struct Segment {
    pub addresses: Range<u64>,
    pub in_file: Range<u64>,
    pub is_code: bool,
}

/// A file's place in memory.
#[derive(Clone, Debug, Default)]
pub struct Image {
    pub build_id: Vec<u8>,
    pub segments: Vec<Segment>,
    /// The address from which [`CodeOffset`]s count.
    pub code_base: u64,
}

impl Image {
    pub fn address_of(&self, offset: CodeOffset) -> u64 {
        self.code_base.wrapping_add(offset.0.into())
    }

    /// The virtual address at which a mapping of code from this part of the file begins.
    pub fn address_of_mapping(&self, in_file: Range<u64>) -> Option<u64> {
        let overlaps =
            |s: &&Segment| s.in_file.start < in_file.end && in_file.start < s.in_file.end;
        let segment = self.code().find(overlaps)?;
        Some(
            segment.addresses.start.wrapping_add(in_file.start.wrapping_sub(segment.in_file.start)),
        )
    }

    pub fn code(&self) -> impl Iterator<Item = &Segment> {
        self.segments.iter().filter(|segment| segment.is_code)
    }

    pub fn segment_at(&self, address: u64) -> Option<&Segment> {
        self.segments.iter().find(|segment| segment.addresses.contains(&address))
    }
}

pub struct Elf<'a> {
    pub data: Data<'a>,
    pub architecture: Architecture,
    pub header: &'a Header,
    pub program_headers: &'a [ProgramHeader64<LE>],
    /// Empty where the section headers are missing or broken: a program runs without them.
    pub sections: SectionTable<'a, Header, Data<'a>>,
    pub has_broken_sections: bool,
    pub image: Image,
}

impl<'a> Elf<'a> {
    pub fn parse(data: Data<'a>) -> Result<Self> {
        let architecture = Architecture::of(data)?;
        let header = Header::parse(data).ok().context("it is not an ELF file")?;
        let program_headers =
            header.program_headers(LE, data).ok().context("its program headers are broken")?;
        let sections = header.sections(LE, data);
        let has_broken_sections = sections.is_err();
        let sections = sections.unwrap_or_default();
        let range = |start: u64, length: u64| start..start.saturating_add(length);
        let loaded = program_headers.iter().filter(|segment| segment.p_type(LE) == PT_LOAD);
        let segments = loaded.map(|segment| Segment {
            addresses: range(segment.p_vaddr(LE), segment.p_memsz(LE)),
            in_file: range(segment.p_offset(LE), segment.p_filesz(LE)),
            is_code: segment.p_flags(LE) & PF_X != 0,
        });
        let mut image = Image {
            build_id: build_id(program_headers, &sections, data).unwrap_or_default().to_vec(),
            segments: segments.collect(),
            code_base: 0,
        };
        image.code_base = image.code().map(|code| code.addresses.start).min().unwrap_or(0);

        Ok(Self {
            data,
            architecture,
            header,
            program_headers,
            sections,
            has_broken_sections,
            image,
        })
    }

    pub fn section(&self, name: &str) -> Option<&'a SectionHeader64<LE>> {
        self.sections.section_by_name(LE, name.as_bytes()).map(|(_, section)| section)
    }

    /// In a debug file, the sections of the program are only placeholders.
    pub fn section_with_data(&self, name: &str) -> Option<&'a SectionHeader64<LE>> {
        self.section(name)
            .filter(|section| section.sh_type(LE) != SHT_NOBITS && section.sh_size(LE) > 0)
    }

    pub fn content_of(&self, name: &str) -> Option<&'a [u8]> {
        self.section_with_data(name)?.data(LE, self.data).ok()
    }

    pub fn is_debug_only(&self) -> bool {
        self.section(".text").is_some_and(|text| text.sh_type(LE) == SHT_NOBITS)
    }

    /// Those that lie where the program headers have code.
    pub fn code_sections(&self) -> impl Iterator<Item = Range<u64>> {
        let code =
            self.sections.iter().filter(|it| it.sh_flags(LE) & u64::from(SHF_EXECINSTR) != 0);
        code.take(MAX_CODE_SECTIONS)
            .filter_map(|it| Some(it.sh_addr(LE)..it.sh_addr(LE).checked_add(it.sh_size(LE))?))
            .filter(|all| {
                self.image
                    .segment_at(all.start)
                    .is_some_and(|it| it.is_code && all.end <= it.addresses.end)
            })
    }

    /// Not where the section headers were removed, or overwritten.
    pub fn has_code_sections(&self) -> bool {
        self.code_sections().next().is_some()
    }

    pub fn addresses_of(&self, name: &str) -> Option<Range<u64>> {
        let section = self.section(name)?;
        Some(section.sh_addr(LE)..section.sh_addr(LE).checked_add(section.sh_size(LE))?)
    }

    pub(crate) fn program_header(&self, kind: u32) -> Option<&'a ProgramHeader64<LE>> {
        self.program_headers.iter().find(|segment| segment.p_type(LE) == kind)
    }

    /// The bytes at these addresses, as far as the segment of the first has them in the file.
    pub fn bytes(&self, addresses: Range<u64>) -> Option<&'a [u8]> {
        let segment = self.image.segment_at(addresses.start)?;
        let start = segment.in_file.start.checked_add(addresses.start - segment.addresses.start)?;
        let wanted = addresses.end.checked_sub(addresses.start)?;
        let length = wanted.min(segment.in_file.end.checked_sub(start)?).min(MAX_PART_BYTES);
        self.data.read_bytes_at(start, length).ok()
    }
}

/// That of a 64-bit file, for whichever architecture.
pub fn any_build_id(data: Data) -> Option<Vec<u8>> {
    let header = Header::parse(data).ok()?;
    let (segments, sections) = (header.program_headers(LE, data), header.sections(LE, data));
    build_id(segments.unwrap_or_default(), &sections.unwrap_or_default(), data).map(<[u8]>::to_vec)
}

/// dwz's common file has no segments, and a debug file's may be out of place.
fn build_id<'a>(
    segments: &[ProgramHeader64<LE>],
    sections: &SectionTable<'a, Header, Data<'a>>,
    data: Data<'a>,
) -> Option<&'a [u8]> {
    let find = |mut notes: NoteIterator<'a, Header>| {
        let mut all = std::iter::from_fn(|| notes.next().ok()?);
        all.find(|note| note.name() == b"GNU" && note.n_type(LE) == object::elf::NT_GNU_BUILD_ID)
            .map(|note| note.desc())
    };
    let segments = segments.iter().filter(|segment| segment.p_filesz(LE) <= MAX_NOTE_BYTES);
    let sections = sections.iter().filter(|section| section.sh_size(LE) <= MAX_NOTE_BYTES);
    let in_segments = segments.filter_map(|segment| segment.notes(LE, data).ok()?);
    in_segments.chain(sections.filter_map(|section| section.notes(LE, data).ok()?)).find_map(find)
}
