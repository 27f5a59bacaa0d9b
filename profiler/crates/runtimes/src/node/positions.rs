//! V8's tables of source positions. Each entry is two variable-length differences: of an offset in the
//! code, and of a [`Position`].

use super::heap::Heap;
use gimli::leb128::read::unsigned;
use gimli::{EndianSlice, LittleEndian};

/// A character of a script, and which inlined call that is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position(pub u64);

impl Position {
    /// Bit 0 marks a place in V8's own source.
    pub fn in_script(self) -> Option<u32> {
        ((self.0 >> 1) as u32 % (1 << 30)).checked_sub(1).filter(|_| self.0 & 1 == 0)
    }

    pub fn inlining(self) -> Option<usize> {
        usize::from((self.0 >> 31) as u16).checked_sub(1)
    }
}

/// The last that begins at or before the offset.
pub fn find(table: &[u8], has_flags: bool, wanted: i64) -> Option<Position> {
    let mut table = EndianSlice::new(table, LittleEndian);
    // A function's entry has the offset -1.
    let (mut offset, mut position, mut found) = (-1i64, 0u64, None);
    while let (Ok(distance), Ok(change)) = (unsigned(&mut table), unsigned(&mut table)) {
        // Without flags, its sign says whether a statement starts there.
        offset = offset.saturating_add((distance >> if has_flags { 2 } else { 1 }) as i64);
        if offset > wanted {
            break;
        }
        position = position.wrapping_add(change >> 1 ^ (change & 1).wrapping_neg());
        found = Some(Position(position));
    }
    found
}

/// In its script.
pub fn of_bytecode(heap: Heap, array: u64, offset: i64) -> Option<u32> {
    heap.checked(array, heap.offsets.layout.bytecode_array_type)?;
    (offset < heap.length(array)?.into()).then_some(())?;
    let table = heap.bytes(heap.get(array, heap.offsets.bytecode_positions)?)?;
    find(&table, heap.offsets.has_position_flags, offset)?.in_script()
}

/// Baseline code has the length of its prologue, and then that of the instructions for each bytecode.
/// Gives the offset of the bytecode whose instructions hold this offset.
pub fn bytecode_of(lengths: &[u8], bytecodes: &[u8], sizes: &[u8], wanted: u64) -> Option<i64> {
    let mut lengths = EndianSlice::new(lengths, LittleEndian);
    let (mut end, mut offset) = (unsigned(&mut lengths).ok()?, 0);
    if wanted < end {
        return Some(-1);
    }
    loop {
        end = end.saturating_add(unsigned(&mut lengths).ok()?);
        if wanted < end {
            return Some(offset as i64);
        }
        // The first four bytecodes are prefixes, which double or quadruple the next one's operands.
        let first = usize::from(*bytecodes.get(offset)?);
        let scale = if first < 4 { 1 + first % 2 } else { 0 };
        offset += usize::from(scale != 0);
        let bytecode = usize::from(*bytecodes.get(offset)?);
        offset += usize::from(*sizes.get(scale * (sizes.len() / 3) + bytecode)?);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_offset_has_the_last_position_that_starts_by_then() {
        // At the entry character 9, from 2 on character 29, from 7 on character 24.
        for (table, has_flags) in [([1, 40, 6, 80, 11, 19], false), ([0, 40, 13, 80, 22, 19], true)]
        {
            let at =
                |offset| find(&table, has_flags, offset).and_then(Position::in_script).unwrap();
            assert_eq!([-1, 1, 2, 6, 7].map(at), [9, 9, 29, 29, 24]);
        }
    }

    #[test]
    fn a_prefix_counts_with_its_bytecode() {
        let sizes = [[1, 1, 1, 1, 2], [1, 1, 1, 1, 3], [1, 1, 1, 1, 5]].concat();
        let at = |offset| bytecode_of(&[10, 5, 5, 5], &[4, 9, 0, 4, 9, 9, 4, 9], &sizes, offset);
        assert_eq!([9, 10, 15, 24, 25].map(at), [Some(-1), Some(0), Some(2), Some(6), None]);
    }
}
