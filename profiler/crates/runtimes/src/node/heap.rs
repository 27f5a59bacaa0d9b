//! The objects of V8's heap that hold other things: arrays and strings.

use super::layout::Offsets;
use crate::managed::RemoteMemory;
use bytemuck::Pod;
use hotwait_common::runtimes::v8;

/// An array's elements, and a string's characters or parts, follow its map and its length.
const CONTENT: u16 = 16;
const MAX_ARRAY_BYTES: u32 = 16 << 20;
const MAX_NAME_CHARS: usize = 4096;
/// A long string is read in pieces of this many characters.
const PIECE_CHARS: u32 = 1 << 16;

/// What a string's type is made of.
mod string {
    pub const END: u16 = 128;
    pub const FORM: u16 = 7;
    pub const SEQUENTIAL: u16 = 0;
    pub const JOINED: u16 = 1;
    pub const EXTERNAL: u16 = 2;
    pub const SLICED: u16 = 3;
    pub const THIN: u16 = 5;
    pub const IS_ONE_BYTE: u16 = 8;
    /// An external one then has no pointer to its characters.
    pub const IS_UNCACHED: u16 = 16;
    pub const LENGTH_AT: u16 = 12;
}

#[derive(Clone, Copy)]
pub struct Heap<'a> {
    pub offsets: &'a Offsets,
    pub memory: &'a RemoteMemory<'a>,
}

impl Heap<'_> {
    pub fn get<T: Pod>(self, object: u64, offset: impl Into<u64>) -> Option<T> {
        self.memory.get(Some(object ^ 1).filter(|it| it & 1 == 0)?, offset)
    }

    pub fn small_integer(self, object: u64, offset: impl Into<u64>) -> Option<i32> {
        self.get::<u64>(object, offset).filter(|it| *it as u32 == 0).map(|it| (it >> 32) as i32)
    }

    pub fn newest(self, object: u64) -> u64 {
        v8::newest(self.memory, object)
    }

    pub fn type_of(self, object: u64) -> Option<u16> {
        self.get(self.get(self.newest(object), 0u16)?, self.offsets.layout.map_type)
    }

    /// The object, if it has this type.
    pub fn checked(self, object: u64, wanted: u16) -> Option<u64> {
        (self.type_of(object)? == wanted).then(|| self.newest(object))
    }

    pub fn length(self, array: u64) -> Option<u32> {
        self.small_integer(array, 8u16)?.try_into().ok()
    }

    /// A weak reference is given as a strong one.
    pub fn element(self, array: u64, index: u32) -> Option<u64> {
        (index < self.length(array)?).then_some(())?;
        Some(self.get::<u64>(array, u64::from(CONTENT) + 8 * u64::from(index))? & !2)
    }

    /// Those of an array whose content starts there.
    pub fn bytes_from(self, array: u64, offset: u16) -> Option<Vec<u8>> {
        let length = self.length(array).filter(|it| *it <= MAX_ARRAY_BYTES)?;
        self.memory.bytes((array ^ 1).checked_add(offset.into())?, length as usize)
    }

    pub fn bytes(self, array: u64) -> Option<Vec<u8>> {
        self.bytes_from(array, CONTENT)
    }

    /// The start of a string.
    pub fn name(self, string: u64) -> Option<String> {
        let mut units = Vec::new();
        self.characters(string, MAX_NAME_CHARS as u32, &mut |piece| {
            units.extend_from_slice(piece)
        })?;
        Some(String::from_utf16_lossy(&units))
    }

    /// Gives up to `most` of a string's UTF-16 units, piece by piece.
    pub fn characters(self, whole: u64, most: u32, take: &mut dyn FnMut(&[u16])) -> Option<()> {
        let length = |string| self.get::<u32>(string, string::LENGTH_AT);
        // The memory's budget ends a cycle.
        let mut parts = vec![(whole, 0..length(whole)?.min(most))];
        while let Some((string, wanted)) = parts.pop() {
            let kind = self.type_of(string).filter(|it| *it < string::END)?;
            (wanted.end <= length(string)?).then_some(())?;
            let part = |nth: u16| self.get::<u64>(string, CONTENT + 8 * nth);
            let start = match kind & string::FORM {
                string::SEQUENTIAL => (string ^ 1).checked_add(CONTENT.into())?,
                string::EXTERNAL if kind & string::IS_UNCACHED == 0 => part(1)?,
                string::THIN => {
                    parts.push((part(0)?, wanted));
                    continue;
                }
                string::SLICED => {
                    let skipped = (part(1)? >> 32) as u32;
                    let end = wanted.end.checked_add(skipped)?;
                    parts.push((part(0)?, wanted.start + skipped..end));
                    continue;
                }
                string::JOINED => {
                    let split = length(part(0)?)?;
                    let second =
                        wanted.start.saturating_sub(split)..wanted.end.saturating_sub(split);
                    let both =
                        [(part(1)?, second), (part(0)?, wanted.start..wanted.end.min(split))];
                    parts.extend(both.into_iter().filter(|(_, range)| !range.is_empty()));
                    continue;
                }
                _ => return None,
            };
            let width = if kind & string::IS_ONE_BYTE == 0 { 2 } else { 1 };
            for first in wanted.clone().step_by(PIECE_CHARS as usize) {
                let count = (wanted.end - first).min(PIECE_CHARS) as usize;
                let address = start.checked_add(u64::from(first) * width as u64)?;
                let bytes = self.memory.bytes(address, count * width)?;
                take(&match width {
                    1 => Vec::from_iter(bytes.into_iter().map(u16::from)),
                    _ => bytes.as_chunks().0.iter().copied().map(u16::from_le_bytes).collect(),
                });
            }
        }
        Some(())
    }
}
