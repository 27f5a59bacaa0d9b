//! Rules for code without unwind data, such as musl's and the C runtime's start files, found by
//! following what each instruction does to the stack.
//!
//! A function is believed only if all of its paths agree wherever they meet, and every return
//! finds the stack as it was on entry. What is not believed is left to the frame pointer.

use super::eh_frame::Function;
use super::{arm64, x86_64};
use crate::elf::{Architecture, Elf};
use object::LittleEndian as LE;
use object::elf::{SHF_EXECINSTR, SHT_DYNSYM, SHT_SYMTAB, STT_FUNC};
use object::read::elf::{FileHeader, SectionHeader, Sym};
use std::collections::BTreeSet;
use std::ops::Range;

/// A shorter gap between two described functions is padding.
pub(super) const MIN_GAP_BYTES: u64 = 16;
/// Of one file.
const MAX_CODE_BYTES: u64 = 8 << 20;

/// `described` is sorted. A function that is in several pieces comes back as several.
pub fn undescribed_functions(elf: &Elf, described: &[Range<u64>]) -> Vec<Function> {
    // Go switches stacks in ways that only its frame pointers survive.
    if crate::runtime::is_go(elf) {
        return Vec::new();
    }
    let mut entries = BTreeSet::new();
    for table in [SHT_DYNSYM, SHT_SYMTAB]
        .map(|kind| elf.sections.symbols(LE, elf.data, kind))
        .iter()
        .flatten()
    {
        // A function's cold part has a symbol too, but always a local one.
        let global =
            table.iter().filter(|symbol| symbol.st_type() == STT_FUNC && !symbol.is_local());
        entries.extend(global.map(|symbol| symbol.st_value(LE)));
    }
    let mut budget = MAX_CODE_BYTES;
    let mut found = Vec::new();
    for gap in gaps(elf, described) {
        let Some(left) = budget.checked_sub(gap.end - gap.start) else { continue };
        budget = left;
        if let Some(code) = elf.bytes(gap.clone()) {
            let analyse = match elf.architecture {
                Architecture::X86_64 => x86_64::analyse,
                Architecture::Arm64 => arm64::analyse,
            };
            found.extend(analyse(
                code,
                gap.start,
                entries.range(gap).copied().collect(),
                elf.header.e_entry(LE),
            ));
        }
    }
    found
}

pub(super) fn gaps(elf: &Elf, described: &[Range<u64>]) -> Vec<Range<u64>> {
    let mut gaps = Vec::new();
    for section in elf.sections.iter().filter(|it| it.sh_flags(LE) & u64::from(SHF_EXECINSTR) != 0)
    {
        let all = section.sh_addr(LE)..section.sh_addr(LE).saturating_add(section.sh_size(LE));
        let first = described.partition_point(|function| function.end <= all.start);
        let inside = described[first..].iter().take_while(|function| function.start < all.end);
        let mut start = all.start;
        for function in inside.chain([&(all.end..all.end)]) {
            let gap = start..function.start;
            if gap.end.saturating_sub(gap.start) >= MIN_GAP_BYTES || gap == all && !gap.is_empty() {
                gaps.push(gap);
            }
            start = start.max(function.end);
        }
    }
    gaps
}
