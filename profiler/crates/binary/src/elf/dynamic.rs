//! What the dynamic linker reads. It needs no section headers, so every file that runs has it whole.

use super::{Elf, MAX_PART_BYTES};
use object::LittleEndian as LE;
use object::elf::{
    DT_GNU_HASH, DT_HASH, DT_JMPREL, DT_NULL, DT_PLTRELSZ, DT_RELA, DT_RELASZ, DT_STRSZ, DT_STRTAB,
    DT_SYMTAB, Dyn64, PT_DYNAMIC, Rela64, Sym64,
};
use object::pod::{Pod, slice_from_bytes};
use object::read::elf::{Dyn, ProgramHeader};

/// Real files have a few dozen entries of 16 bytes.
const MAX_ENTRY_BYTES: u64 = 1 << 20;
/// A hash bucket holds a few symbols, of four bytes each.
const MAX_CHAIN_BYTES: u64 = 1 << 16;

pub struct Dynamic<'e, 'a> {
    elf: &'e Elf<'a>,
    entries: &'a [Dyn64<LE>],
}

impl<'e, 'a> Dynamic<'e, 'a> {
    pub fn of(elf: &'e Elf<'a>) -> Option<Self> {
        let segment = elf.program_header(PT_DYNAMIC).filter(|_| !elf.is_debug_only())?;
        let entries: &[Dyn64<LE>] =
            array(elf, segment.p_vaddr(LE), segment.p_filesz(LE).min(MAX_ENTRY_BYTES))?;
        Some(Self { elf, entries: entries.split(|entry| entry.d_tag(LE) == DT_NULL).next()? })
    }

    pub fn values(&self, tag: i64) -> impl Iterator<Item = u64> {
        self.entries.iter().filter(move |it| it.d_tag(LE) == tag).map(|it| it.d_val(LE))
    }

    pub fn value(&self, tag: i64) -> Option<u64> {
        self.values(tag).next()
    }

    /// `None` beyond `max_bytes`.
    pub fn strings(&self, max_bytes: u64) -> Option<&'a [u8]> {
        let bytes = self.value(DT_STRSZ).filter(|bytes| *bytes <= max_bytes)?;
        array(self.elf, self.value(DT_STRTAB)?, bytes)
    }

    /// `None` beyond `max_bytes`.
    pub(super) fn symbols(&self, max_bytes: u64) -> Option<&'a [Sym64<LE>]> {
        let count = self.count_by_hash().or_else(|| self.count_by_gnu_hash())?;
        let bytes = Some(count * size_of::<Sym64<LE>>() as u64).filter(|it| *it <= max_bytes)?;
        array(self.elf, self.value(DT_SYMTAB)?, bytes)
    }

    /// An imported symbol may lie beyond those that the hash tables count.
    pub fn symbol(&self, index: u32) -> Option<&'a Sym64<LE>> {
        let bytes = size_of::<Sym64<LE>>() as u64;
        let address = self.value(DT_SYMTAB)?.checked_add(u64::from(index) * bytes)?;
        array(self.elf, address, bytes)?.first()
    }

    /// Those of the PLT come first.
    pub fn relocations(&self) -> impl Iterator<Item = &'a Rela64<LE>> {
        let table = |(start, bytes)| array(self.elf, self.value(start)?, self.value(bytes)?);
        [(DT_JMPREL, DT_PLTRELSZ), (DT_RELA, DT_RELASZ)].into_iter().filter_map(table).flatten()
    }

    fn count_by_hash(&self) -> Option<u64> {
        self.words(self.value(DT_HASH)?, 8)?.nth(1).filter(|count| *count > 0)
    }

    /// The last symbol ends the chain that starts last.
    fn count_by_gnu_hash(&self) -> Option<u64> {
        let start = self.value(DT_GNU_HASH)?;
        let mut head = self.words(start, 12)?;
        let (buckets, first_hashed, filter_words) = (head.next()?, head.next()?, head.next()?);
        let buckets_at = start.checked_add(16 + 8 * filter_words)?;
        let last_chain = self.words(buckets_at, 4 * buckets)?.max()?;
        let Some(place) = last_chain.checked_sub(first_hashed) else { return Some(first_hashed) };
        let chain_at = buckets_at.checked_add(4 * (buckets + place))?;
        let rest = self.words(chain_at, MAX_CHAIN_BYTES)?.position(|hash| hash & 1 != 0)?;
        Some(last_chain + rest as u64 + 1)
    }

    fn words(&self, address: u64, bytes: u64) -> Option<impl Iterator<Item = u64>> {
        let words: &[[u8; 4]] = array(self.elf, address, bytes)?;
        Some(words.iter().map(|word| u32::from_le_bytes(*word).into()))
    }
}

/// As many as the file has there.
fn array<'a, T: Pod>(elf: &Elf<'a>, address: u64, bytes: u64) -> Option<&'a [T]> {
    let bytes = elf.bytes(address..address.checked_add(bytes.min(MAX_PART_BYTES))?)?;
    Some(slice_from_bytes(bytes, bytes.len() / size_of::<T>()).ok()?.0)
}
