//! The code that `.eh_frame` leaves out.

use crate::elf::{Dynamic, Elf, Segment};
use object::elf::{DT_FINI, DT_INIT};
use std::ops::Range;

/// A shorter gap between two described functions is padding.
pub const MIN_GAP_BYTES: u64 = 16;
/// The C library's `_fini` is shorter than this.
const FINI_BYTES: u64 = 32;

/// `described` is sorted.
pub fn gaps(elf: &Elf, described: &[Range<u64>]) -> Vec<Range<u64>> {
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
