//! Names for PLT stubs, which no symbol table lists: each is called after the slot it jumps through.

use super::native::plain;
use super::tables::SymbolTables;
use crate::elf::{Architecture, Elf, code};
use object::LittleEndian as LE;
use object::read::elf::{Rela, SectionHeader};
use std::ops::Range;

/// `jmp *distance(%rip)`
const JUMP_THROUGH_SLOT: [u8; 2] = [0xff, 0x25];

pub struct Stubs<'e, 'a> {
    elf: &'e Elf<'a>,
    exports: &'e SymbolTables<'a>,
    /// Each section of stubs, and the size of one.
    sections: Vec<(Range<u64>, u64)>,
}

impl<'e, 'a> Stubs<'e, 'a> {
    pub fn of(elf: &'e Elf<'a>, exports: &'e SymbolTables<'a>) -> Self {
        let describe = |name| {
            let addresses = elf.addresses_of(name)?;
            if elf.architecture == Architecture::Arm64 {
                return Some(arm64_stubs(elf, addresses));
            }
            let first = elf.bytes(addresses.start..addresses.start.checked_add(2)?)?;
            // A stub that opens with its jump needs only eight bytes, unless a lazy part follows.
            let is_short = first == JUMP_THROUGH_SLOT
                && elf.section(name)?.sh_entsize(LE) != 16
                && name != ".iplt";
            Some((addresses, if is_short { 8 } else { 16 }))
        };
        let sections =
            [".plt", ".plt.sec", ".plt.got", ".iplt"].into_iter().filter_map(describe).collect();
        Self { elf, exports, sections }
    }

    /// The start and the name of the stub at an address.
    pub fn at(&self, address: u64) -> Option<(u64, String)> {
        let (section, size) =
            self.sections.iter().find(|(section, _)| section.contains(&address))?;
        let start = address - (address - section.start) % size;
        let name = self.target(start..start.saturating_add(*size));
        Some((start, name.map_or_else(|| "[plt]".to_owned(), |name| format!("{name}@plt"))))
    }

    fn target(&self, stub: Range<u64>) -> Option<String> {
        let code = self.elf.bytes(stub.clone())?;
        let slot = match self.elf.architecture {
            Architecture::X86_64 => x86_64_slot(code, stub.start)?,
            Architecture::Arm64 => arm64_slot(code, stub.start)?,
        };
        let Elf { sections, data, .. } = self.elf;
        sections.iter().find_map(|section| {
            let (relocations, symbols) = section.rela(LE, *data).ok()??;
            let relocation =
                relocations.iter().find(|relocation| relocation.r_offset(LE) == slot)?;
            let Some(symbol) = relocation.symbol(LE, false) else {
                // An indirect function, which is exported at its resolver's address.
                return self
                    .exports
                    .function_at(relocation.r_addend(LE) as u64, None)
                    .into_iter()
                    .next();
            };
            let symbols = sections.symbol_table_by_index(LE, *data, symbols).ok()?;
            let name = symbols.symbol_name(LE, symbols.symbol(symbol).ok()?).ok()?;
            Some(plain(&String::from_utf8_lossy(name)))
        })
    }
}

fn x86_64_slot(code: &[u8], start: u64) -> Option<u64> {
    let at = code.windows(2).position(|operation| operation == JUMP_THROUGH_SLOT)?;
    let distance = i32::from_le_bytes(*code.get(at + 2..)?.first_chunk()?);
    Some(start.wrapping_add(at as u64 + 6).wrapping_add_signed(distance.into()))
}

/// `adrp x16, PAGE; ldr x17, [x16, OFFSET]`
fn arm64_slot(code: &[u8], start: u64) -> Option<u64> {
    let mut words =
        code::words(code, start).skip_while(|(_, word)| word & 0x9f00_001f != 0x9000_0010);
    let ((address, page), (_, load)) = (words.next()?, words.next()?);
    let pages = i64::from(code::signed_field(page, 5, 19)) << 2 | i64::from(page >> 29 & 3);
    Some(
        (address & !0xfff)
            .wrapping_add_signed(pages << 12)
            .wrapping_add(8 * u64::from(load >> 10 & 0xfff)),
    )
}

/// They follow a head of 32 bytes, if there is one, and are longer where they check their callers.
fn arm64_stubs(elf: &Elf, section: Range<u64>) -> (Range<u64>, u64) {
    const BRANCH_TO_X17: u32 = 0xd61f_0220;
    let code = elf.bytes(section.start..section.end.min(section.start.saturating_add(128)));
    let words: Vec<_> = code::words(code.unwrap_or_default(), section.start).collect();
    let has_head = words.iter().take(2).any(|(_, word)| *word == crate::unwind::arm64::PLT_HEAD);
    let start = section.start.saturating_add(if has_head { 32 } else { 0 });
    let first_end =
        words.iter().find(|(address, word)| *address >= start && *word == BRANCH_TO_X17);
    (
        start..section.end,
        if first_end.is_some_and(|(address, _)| address - start > 12) { 24 } else { 16 },
    )
}
