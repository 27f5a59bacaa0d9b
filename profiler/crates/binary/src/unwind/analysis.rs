//! Rules for code without unwind data, such as musl's and the C runtime's start files, found by
//! following what each instruction does to the stack.
//!
//! A function is believed only if all of its paths agree wherever they meet, and every return
//! finds the stack as it was on entry. On x86-64, the code that no such function reaches is then
//! followed backward from its returns. What is still not believed is left to the frame pointer,
//! unless the code around it keeps none.

use super::eh_frame::Function;
use super::{arm64, x86_64};
use crate::elf::{Architecture, Dynamic, Elf, MAX_PART_BYTES, Segment, Symbols};
use object::LittleEndian as LE;
use object::elf::{DT_FINI, DT_INIT, STT_FUNC};
use object::read::elf::{FileHeader, Sym};
use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::ops::Range;

/// A shorter gap between two described functions is padding.
pub(super) const MIN_GAP_BYTES: u64 = 16;
/// The C library's `_fini` is shorter than this.
const FINI_BYTES: u64 = 32;
/// Of one file.
const MAX_CODE_BYTES: u64 = 16 << 20;

/// `described` is sorted. A function that is in several pieces comes back as several, and code
/// where even the frame pointer would mislead as a function that is all unsupported.
pub fn undescribed_functions(elf: &Elf, described: &[Range<u64>]) -> Vec<Function> {
    let mut entries = BTreeSet::new();
    let tables = [Symbols::dynamic(elf, MAX_PART_BYTES), Symbols::full(elf, MAX_PART_BYTES)];
    for table in tables.iter().flatten().flatten() {
        // A function's cold part has a symbol too, but always a local one.
        let global =
            table.all.iter().filter(|symbol| symbol.st_type() == STT_FUNC && !symbol.is_local());
        entries.extend(global.map(|symbol| symbol.st_value(LE)));
    }
    let taken = LazyCell::new(|| x86_64::taken_by(elf, described));
    let mut budget = MAX_CODE_BYTES;
    let mut found = Vec::new();
    for gap in gaps(elf, described) {
        let Some(left) = budget.checked_sub(gap.end - gap.start) else { continue };
        budget = left;
        if let Some(code) = elf.bytes(gap.clone()) {
            let (entries, entry_point) =
                (entries.range(gap.clone()).copied().collect(), elf.header.e_entry(LE));
            found.extend(match elf.architecture {
                Architecture::X86_64 => {
                    x86_64::analyse(code, gap.start, entries, entry_point, &|it| {
                        taken.contains(&it)
                    })
                }
                Architecture::Arm64 => arm64::analyse(code, gap.start, entries, entry_point),
            });
        }
    }
    found
}

pub(super) fn gaps(elf: &Elf, described: &[Range<u64>]) -> Vec<Range<u64>> {
    let mut gaps = Vec::new();
    for all in code_of(elf, described) {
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

/// The code's sections, or else its segments. Where a segment holds the file's headers too, the
/// constants that it also has lie before `_init` and after `_fini`.
fn code_of(elf: &Elf, described: &[Range<u64>]) -> Vec<Range<u64>> {
    if elf.has_code_sections() {
        return elf.code_sections().collect();
    }
    let dynamic = Dynamic::of(elf);
    let trimmed = |segment: &Segment| {
        let Range { mut start, mut end } = segment.addresses;
        let inside = |tag| dynamic.as_ref()?.value(tag).filter(|it| segment.addresses.contains(it));
        if segment.in_file.start == 0
            && let Some((first, last)) = described.first().zip(described.last())
        {
            start = inside(DT_INIT).map_or(start, |init| init.min(first.start).max(start));
            let fini_end = inside(DT_FINI).map(|fini| fini.saturating_add(FINI_BYTES));
            end = fini_end.map_or(end, |it| it.max(last.end).min(end));
        }
        start..end
    };
    elf.image.code().map(trimmed).collect()
}
