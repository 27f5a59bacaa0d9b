//! Finding one changed byte from a CRC-32.
//!
//! The checksum is linear. So the difference between the stored one and the data's is the checksum of
//! the change alone, followed by as many zeros as bytes follow it. Undoing those zeros one at a time
//! leaves a value of a single byte just where the change is.

const POLYNOMIAL: u32 = 0xedb8_8320;

/// Each offset, and the bits to flip there, that would give the data this checksum. Worse damage
/// yields a false one about once in 16 MB, so each needs another check.
pub fn candidates(data: &[u8], checksum: u32) -> impl Iterator<Item = (usize, u8)> + use<> {
    let undo_bit =
        |crc: u32, _| if crc >> 31 == 0 { crc << 1 } else { (crc ^ POLYNOMIAL) << 1 | 1 };
    let mut difference = crc32fast::hash(data) ^ checksum;
    (0..data.len()).rev().filter_map(move |offset| {
        difference = (0..8).fold(difference, undo_bit);
        Some((offset, u8::try_from(difference).ok().filter(|bits| *bits != 0)?))
    })
}
