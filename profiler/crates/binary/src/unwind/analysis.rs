//! Rules for code without unwind data, such as musl's and the C runtime's start files, found by
//! following what each instruction does to the stack.
//!
//! A function is believed only if all of its paths agree wherever they meet, and every return
//! finds the stack as it was on entry. On x86-64, the code that no such function reaches is then
//! followed backward from its returns. What is still not believed is left to the frame pointer,
//! unless the code around it keeps none.

use super::eh_frame::Function;
use super::gaps::gaps;
use super::{arm64, x86_64};
use crate::elf::{Architecture, Elf, MAX_PART_BYTES, Symbols};
use object::LittleEndian as LE;
use object::elf::STT_FUNC;
use object::read::elf::{FileHeader, Sym};
use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::ops::Range;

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
