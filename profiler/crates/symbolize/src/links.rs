//! The small sections by which an ELF file names its other files.

use gimli::{EndianSlice, LittleEndian, Reader};
use hotwait_binary::elf::Elf;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub fn path_from(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// The debug file's name, and its checksum.
pub fn debuglink(elf: &Elf) -> Option<(OsString, u32)> {
    let (padded, checksum) = elf.content_of(".gnu_debuglink")?.split_last_chunk()?;
    let name = path_from(padded.split(|byte| *byte == 0).next()?).file_name()?;
    Some((name.into(), u32::from_le_bytes(*checksum)))
}

/// The path and the build id of dwz's common file.
pub fn debugaltlink<'a>(elf: &Elf<'a>) -> Option<(&'a [u8], &'a [u8])> {
    let mut link = EndianSlice::new(elf.content_of(".gnu_debugaltlink")?, LittleEndian);
    Some((link.read_null_terminated_slice().ok()?.slice(), link.slice()))
}

/// The same in DWARF 5. In the supplementary file itself, the path is empty.
pub fn debug_sup<'a>(elf: &Elf<'a>) -> Option<(&'a [u8], &'a [u8])> {
    // A version and a flag come first.
    let mut link = EndianSlice::new(elf.content_of(".debug_sup")?.get(3..)?, LittleEndian);
    let path = link.read_null_terminated_slice().ok()?;
    let length = link.read_uleb128().ok()?;
    Some((path.slice(), link.slice().get(..length as usize)?))
}
