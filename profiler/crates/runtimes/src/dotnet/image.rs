//! An assembly's PE file in the process. One with precompiled code is mapped section by section, and any
//! other as it lies on disk.

use super::nettrace::text;
use crate::managed::RemoteMemory;
use hotwait_common::runtimes::clr::{Layout, offset};
use hotwait_common::unwind::Memory;
use object::LittleEndian as LE;
use object::pe::{
    IMAGE_DEBUG_TYPE_CODEVIEW, IMAGE_DIRECTORY_ENTRY_COM_DESCRIPTOR, IMAGE_DIRECTORY_ENTRY_DEBUG,
    IMAGE_NT_OPTIONAL_HDR64_MAGIC, ImageDebugDirectory, ImageSectionHeader,
};
use std::path::PathBuf;

const MAX_SECTIONS: u16 = 96;
const MAX_DEBUG_ENTRIES: usize = 16;
const MAX_PATH_BYTES: u32 = 8192;
const IS_MAPPED: u32 = 1;

pub struct Image {
    /// The runtime's `PEImage`.
    object: u64,
    pub base: u64,
    /// Of its PE signature.
    headers: u64,
    is_mapped: bool,
}

impl Image {
    pub fn of(layout: &Layout, memory: &RemoteMemory, module: u64) -> Option<Self> {
        let object = layout.image_of(memory, module);
        let loaded = memory.get(object, layout.image_layout)?;
        let base = memory.get(loaded, offset::LAYOUT_BASE)?;
        let headers = u64::checked_add(base, memory.get::<u32>(base, 0x3cu8)?.into())?;
        let is_mapped = memory.get::<u32>(loaded, 20u8)? & IS_MAPPED != 0;
        (memory.get(headers, 0u8) == Some(*b"PE\0\0")).then_some(Self {
            object,
            base,
            headers,
            is_mapped,
        })
    }

    /// A hash of its content, in a deterministic build.
    pub fn time_stamp(&self, memory: &RemoteMemory) -> u32 {
        memory.field(self.headers, 8) as u32
    }

    /// As the process knows it. `None` for one that was loaded from bytes.
    pub fn path(&self, memory: &RemoteMemory) -> Option<PathBuf> {
        let bytes: u32 = memory.get(self.object, 0u8).filter(|it| *it <= MAX_PATH_BYTES)?;
        let path = text(&memory.bytes(memory.field(self.object, 16), bytes as usize)?).0;
        path.starts_with('/').then(|| path.into())
    }

    pub fn metadata(&self, memory: &RemoteMemory) -> Option<u64> {
        let (header, _) = self.directory(memory, IMAGE_DIRECTORY_ENTRY_COM_DESCRIPTOR)?;
        self.address_of(memory, memory.get(header, 8u8)?)
    }

    /// Those of the debug files that belong to it.
    pub fn debug_ids(&self, memory: &RemoteMemory) -> Option<Vec<[u8; 16]>> {
        let (first, bytes) = self.directory(memory, IMAGE_DIRECTORY_ENTRY_DEBUG)?;
        let count = (bytes as usize / size_of::<ImageDebugDirectory>()).min(MAX_DEBUG_ENTRIES);
        let entries = memory.bytes(first, count * size_of::<ImageDebugDirectory>())?;
        let entries: &[ImageDebugDirectory] = object::pod::slice_from_all_bytes(&entries).ok()?;
        let id = |it: &ImageDebugDirectory| {
            memory.get(self.address_of(memory, it.address_of_raw_data.get(LE))?, 4u8)
        };
        let is_code_view = |it: &&ImageDebugDirectory| it.typ.get(LE) == IMAGE_DEBUG_TYPE_CODEVIEW;
        Some(entries.iter().filter(is_code_view).filter_map(id).collect())
    }

    /// Its address and its size.
    fn directory(&self, memory: &RemoteMemory, index: usize) -> Option<(u64, u32)> {
        let is_wide = memory.get(self.headers, 24u8) == Some(IMAGE_NT_OPTIONAL_HDR64_MAGIC);
        let first = if is_wide { 136 } else { 120 };
        let [rva, bytes]: [u32; 2] = memory.get(self.headers, first + 8 * index as u64)?;
        Some((self.address_of(memory, rva).filter(|_| rva != 0)?, bytes))
    }

    fn address_of(&self, memory: &RemoteMemory, rva: u32) -> Option<u64> {
        if self.is_mapped {
            return self.base.checked_add(rva.into());
        }
        let count = memory.get::<u16>(self.headers, 6u8)?.min(MAX_SECTIONS);
        let first =
            self.headers.checked_add(24 + u64::from(memory.get::<u16>(self.headers, 20u8)?))?;
        let sections = memory.bytes(first, usize::from(count) * size_of::<ImageSectionHeader>())?;
        let sections: &[ImageSectionHeader] = object::pod::slice_from_all_bytes(&sections).ok()?;
        let (in_file, _) = sections.iter().find_map(|it| it.pe_file_range_at(rva))?;
        self.base.checked_add(in_file.into())
    }
}
