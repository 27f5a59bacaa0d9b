//! The functions that compiled code calls, or whose addresses it takes to fill a table with.

use crate::elf::{Dynamic, Elf};
use object::LittleEndian as LE;
use object::elf::R_X86_64_RELATIVE;
use object::read::elf::Rela;
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;

/// Of the code that is searched.
const MAX_BYTES: u64 = 32 << 20;
const CALL: u8 = 0xe8;
const LEA: u8 = 0x8d;

/// The addresses outside the sorted `described` that it calls, computes, or loads from a constant.
pub fn taken_by(elf: &Elf, described: &[Range<u64>]) -> FxHashSet<u64> {
    let is_undescribed = |address: &u64| {
        let before = &described[..described.partition_point(|it| it.start <= *address)];
        elf.image.code().take(4).any(|it| it.addresses.contains(address))
            && before.last().is_none_or(|it| it.end <= *address)
    };
    let constants: FxHashMap<u64, u64> = (Dynamic::of(elf).iter().flat_map(Dynamic::relocations))
        .filter(|it| it.r_type(LE, false) == R_X86_64_RELATIVE)
        .map(|it| (it.r_offset(LE), it.r_addend(LE) as u64))
        .filter(|(_, value)| is_undescribed(value))
        .collect();
    let (mut taken, mut budget) = (FxHashSet::default(), MAX_BYTES);
    for run in described.chunk_by(|one, next| next.start.saturating_sub(one.end) < 64) {
        let addresses = run[0].start..run[run.len() - 1].end;
        let Some(left) = budget.checked_sub(addresses.end.saturating_sub(addresses.start)) else {
            continue;
        };
        budget = left;
        let code = elf.bytes(addresses.clone()).unwrap_or_default();
        for (end, bytes) in (7..).zip(code.windows(7)) {
            // Bytes that only look like a call or like `distance(%rip)` hardly ever lead to a function's start.
            if let [prefix, operation, operands, a, b, c, d] = *bytes
                && (operands == CALL || operands & 0xc7 == 5)
            {
                let distance = i32::from_le_bytes([a, b, c, d]).into();
                let target = addresses.start.wrapping_add(end).wrapping_add_signed(distance);
                taken.extend(match (prefix, operation, operands) {
                    (.., CALL) | (0x48 | 0x4c, LEA, _) => Some(target).filter(is_undescribed),
                    _ => constants.get(&target).copied(),
                });
            }
        }
    }
    taken
}
