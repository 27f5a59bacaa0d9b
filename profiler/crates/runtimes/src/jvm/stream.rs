//! HotSpot's compressed numbers, which are Pack200's UNSIGNED5: up to five bytes, of which the last is
//! the first below 192.

pub struct Stream<'a> {
    pub bytes: &'a [u8],
    pub skips_zero_bytes: bool,
}

impl Stream<'_> {
    pub fn byte(&mut self) -> Option<u8> {
        self.bytes.split_off_first().copied()
    }

    pub fn unsigned(&mut self) -> Option<u32> {
        let mut sum = 0u32;
        for shift in [0, 6, 12, 18, 24] {
            let byte = self.byte()?;
            let digit = byte.checked_sub(self.skips_zero_bytes.into())?;
            sum = sum.wrapping_add(u32::from(digit) << shift);
            if byte < 192 {
                break;
            }
        }
        Some(sum)
    }

    pub fn signed(&mut self) -> Option<i32> {
        let folded = self.unsigned()?;
        Some((folded >> 1) as i32 ^ -((folded & 1) as i32))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_encodings_give_their_numbers() {
        let read = |bytes, skips_zero_bytes| Stream { bytes, skips_zero_bytes }.unsigned();
        assert_eq!([read(&[191], false), read(&[191], true)], [Some(191), Some(190)]);
        assert_eq!([read(&[200, 2], false), read(&[200, 2], true)], [Some(328), Some(263)]);
        assert_eq!([read(&[200], false), read(&[0], true)], [None, None]);
        assert_eq!(Stream { bytes: &[5], skips_zero_bytes: false }.signed(), Some(-3));
    }
}
