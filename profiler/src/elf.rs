//! What every part of hotwait needs to know of an ELF file.
//!
//! Files are read, not mapped: their owner can truncate them at any time.

use crate::common::frame::CodeOffset;
use anyhow::{Context, Result, ensure};
use object::elf::{EM_X86_64, FileHeader64, PF_X, PT_LOAD, ProgramHeader64, SectionHeader64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, SectionTable};
use object::{LittleEndian as LE, ReadCache, ReadCacheOps, ReadRef};
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

/// No single part of a file is read beyond this size.
const MAX_PART_BYTES: u64 = 1 << 30;

pub type Header = FileHeader64<LE>;
pub type Data<'a> = &'a ReadCache<Reader<'a>>;

/// Reads at positions of its own, so that threads can share the file.
pub struct Reader<'a> {
    file: &'a File,
    position: u64,
}

impl<'a> Reader<'a> {
    pub fn cached(file: &'a File) -> ReadCache<Self> {
        ReadCache::new(Self { file, position: 0 })
    }
}

impl ReadCacheOps for Reader<'_> {
    fn len(&mut self) -> Result<u64, ()> {
        self.file.metadata().map(|found| found.len()).map_err(drop)
    }

    fn seek(&mut self, position: u64) -> Result<u64, ()> {
        self.position = position;
        Ok(position)
    }

    fn read(&mut self, buffer: &mut [u8]) -> Result<usize, ()> {
        let read = self.file.read_at(buffer, self.position).map_err(drop)?;
        self.position += read as u64;
        Ok(read)
    }

    fn read_exact(&mut self, buffer: &mut [u8]) -> Result<(), ()> {
        self.file.read_exact_at(buffer, self.position).map_err(drop)?;
        self.position += buffer.len() as u64;
        Ok(())
    }
}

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
    pub header: &'a Header,
    pub program_headers: &'a [ProgramHeader64<LE>],
    /// Empty where the section headers are missing or broken: a program runs without them.
    pub sections: SectionTable<'a, Header, Data<'a>>,
    pub image: Image,
}

impl<'a> Elf<'a> {
    pub fn parse(data: Data<'a>) -> Result<Self> {
        let header = Header::parse(data).ok().context("it is not a 64-bit ELF file")?;
        ensure!(header.e_machine(LE) == EM_X86_64, "it is not for x86-64");
        let program_headers = header.program_headers(LE, data)?;
        let range = |start: u64, length: u64| start..start.saturating_add(length);
        let loaded = program_headers.iter().filter(|segment| segment.p_type(LE) == PT_LOAD);
        let segments = loaded.map(|segment| Segment {
            addresses: range(segment.p_vaddr(LE), segment.p_memsz(LE)),
            in_file: range(segment.p_offset(LE), segment.p_filesz(LE)),
            is_code: segment.p_flags(LE) & PF_X != 0,
        });
        let mut image = Image {
            build_id: build_id(program_headers, data).unwrap_or_default().to_vec(),
            segments: segments.collect(),
            code_base: 0,
        };
        image.code_base = image.code().map(|code| code.addresses.start).min().unwrap_or(0);
        let sections = header.sections(LE, data).unwrap_or_default();
        Ok(Self { data, header, program_headers, sections, image })
    }

    pub fn section(&self, name: &str) -> Option<&'a SectionHeader64<LE>> {
        self.sections.section_by_name(LE, name.as_bytes()).map(|(_, section)| section)
    }

    pub fn addresses_of(&self, name: &str) -> Option<Range<u64>> {
        let section = self.section(name)?;
        Some(section.sh_addr(LE)..section.sh_addr(LE).checked_add(section.sh_size(LE))?)
    }

    pub fn program_header(&self, kind: u32) -> Option<&'a ProgramHeader64<LE>> {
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

fn build_id<'a>(segments: &[ProgramHeader64<LE>], data: Data<'a>) -> Option<&'a [u8]> {
    for mut notes in segments.iter().filter_map(|segment| segment.notes(LE, data).ok()?) {
        while let Ok(Some(note)) = notes.next() {
            if note.name() == b"GNU" && note.n_type(LE) == object::elf::NT_GNU_BUILD_ID {
                return Some(note.desc());
            }
        }
    }
    None
}
