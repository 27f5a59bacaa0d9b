//! Sections that may be compressed: DWARF's, and MiniDebugInfo.

use super::Elf;
use anyhow::{Context, Result, bail, ensure};
use hotwait_text::size;
use object::LittleEndian as LE;
use object::elf::{ELFCOMPRESS_ZLIB, ELFCOMPRESS_ZSTD};
use object::read::elf::{CompressionHeader, SectionHeader};
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;

const MAX_MINI_DEBUG_BYTES: u64 = 256 << 20;
/// DWARF packs to a tenth at best.
const MAX_RATIO: u64 = 200;
/// `.zdebug_` sections open with this, and their length as eight big-endian bytes.
const GNU_MAGIC: &[u8] = b"ZLIB";

/// A range of a file, as a stream.
struct FileRange<'a> {
    file: &'a File,
    position: u64,
}

impl Read for FileRange<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.file.read_at(buffer, self.position)?;
        self.position += read as u64;
        Ok(read)
    }
}

impl Elf<'_> {
    pub fn has_dwarf(&self) -> bool {
        [".debug_info", ".zdebug_info"]
            .into_iter()
            .any(|name| self.section_with_data(name).is_some())
    }

    /// Empty if there is no such section. Its length is taken from `budget`.
    pub fn unpacked(&self, name: &str, budget: &mut u64) -> Result<Vec<u8>> {
        let in_gnu_style = || self.section_with_data(&name.replacen(".debug_", ".zdebug_", 1));
        let plain = self.section_with_data(name);
        let Some(section) = plain.or_else(in_gnu_style) else { return Ok(Vec::new()) };
        let broken = || format!("its {name} is broken");
        let mut stored = self.part(section.sh_offset(LE), section.sh_size(LE));
        let (length, content): (u64, Box<dyn Read>) =
            match section.compression(LE, self.data).ok().with_context(broken)? {
                Some((header, start, bytes)) => {
                    let packed = BufReader::with_capacity(1 << 16, self.part(start, bytes));
                    (
                        header.ch_size(LE),
                        match header.ch_type(LE) {
                            ELFCOMPRESS_ZLIB => Box::new(flate2::bufread::ZlibDecoder::new(packed)),
                            ELFCOMPRESS_ZSTD => Box::new(zstd::Decoder::with_buffer(packed)?),
                            _ => bail!("its {name} is compressed in an unknown way"),
                        },
                    )
                }
                None if plain.is_none() => {
                    let mut head = [0; 12];
                    ensure!(
                        stored.read_exact(&mut head).is_ok() && head.starts_with(GNU_MAGIC),
                        broken()
                    );
                    let length =
                        u64::from_be(bytemuck::pod_read_unaligned(&head[GNU_MAGIC.len()..]));
                    (length, Box::new(flate2::read::ZlibDecoder::new(stored)))
                }
                None => (section.sh_size(LE), Box::new(stored)),
            };
        ensure!(length / MAX_RATIO <= section.sh_size(LE).max(1 << 16), broken());
        *budget = budget.checked_sub(length).with_context(|| {
            format!("its {name} of {} is past the limit for debug information", size(length))
        })?;
        let mut bytes = Vec::new();
        bytes
            .try_reserve_exact(length as usize)
            .ok()
            .with_context(|| format!("its {name} doesn't fit in memory"))?;
        ensure!(
            content.take(length).read_to_end(&mut bytes).is_ok_and(|read| read as u64 == length),
            broken()
        );
        Ok(bytes)
    }

    /// The small ELF file, with only a symbol table, that Fedora and its kin put inside a program.
    pub fn mini_debug_info(&self) -> Option<io::Result<Vec<u8>>> {
        let section = self.section_with_data(".gnu_debugdata")?;
        let packed = BufReader::new(self.part(section.sh_offset(LE), section.sh_size(LE)));
        let mut bytes = Vec::new();
        let read = lzma_rust2::XzReader::new(packed, false)
            .take(MAX_MINI_DEBUG_BYTES)
            .read_to_end(&mut bytes);
        Some(read.map(|_| bytes))
    }

    fn part(&self, start: u64, bytes: u64) -> io::Take<FileRange<'_>> {
        FileRange { file: self.data.file, position: start }.take(bytes)
    }
}
