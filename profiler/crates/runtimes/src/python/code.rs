//! A code object's name, file and lines.

use super::layouts::Layout;
use crate::interpreter::{Code, CodeMemory, Lines};
use hotwait_binary::bytes::at;

pub const LANGUAGE: &str = "Python";
const MAX_CHARACTERS: usize = 4096;
const MAX_TABLE_BYTES: usize = 1 << 22;

/// From an object's length: a string's state, and the content of bytes.
const STRING_STATE: u64 = 16;
const BYTES_CONTENT: u64 = 16;
/// In that state, above the width of a character.
const IS_COMPACT: u16 = 0x8;
const IS_ASCII: u16 = 0x10;

/// What it takes to decode one build's objects, as the words that the walker sends.
#[derive(Clone, Copy)]
pub struct Format(pub [u32; 4]);

impl Format {
    pub fn of(layout: &Layout) -> Self {
        Self([layout.minor_version, layout.object_length(), layout.ascii_text, layout.unicode_text])
    }

    /// From the addresses of its name, its file and its table of lines.
    pub fn code(self, first_line: u32, [name, file, lines]: [u64; 3], memory: &CodeMemory) -> Code {
        let name = self.text(name, memory).map(|it| hotwait_text::decode(&it).into_owned());
        let file = self.text(file, memory).unwrap_or_default();
        let runs = self.bytes(lines, memory).map(|table| match self.0[0] {
            9 => runs_by_starts(&table, first_line),
            10 => runs_by_lengths(&table, first_line),
            _ => runs(&table, first_line),
        });
        Code {
            language: LANGUAGE,
            // The interpreter's own code, which checks what a class's `__init__` returns.
            is_hidden: name.as_deref() == Some("__init__") && file == b"__init__",
            name,
            file,
            lines: Lines::Table(runs.unwrap_or_default()),
        }
    }

    /// As UTF-8, but for the bytes of a path that wasn't.
    pub fn text(self, string: u64, memory: &CodeMemory) -> Option<Vec<u8>> {
        let [version, length, ascii_text, unicode_text] = self.0;
        let header = memory.bytes(string.checked_add(length.into())?, STRING_STATE as usize + 2)?;
        // How it is interned comes first. That has a byte of its own where threads may race for it.
        let has_own_byte = version >= 14 && length > 16;
        let state = at::<u16>(&header, STRING_STATE as usize)? >> if has_own_byte { 8 } else { 2 };
        let width = usize::from(state & 7);
        (state & IS_COMPACT != 0 && matches!(width, 1 | 2 | 4)).then_some(())?;
        let start = if state & IS_ASCII != 0 { ascii_text } else { unicode_text };
        let bytes = width * at::<usize>(&header, 0)?.min(MAX_CHARACTERS);
        let mut text = Vec::new();
        for unit in memory.bytes(string.checked_add(start.into())?, bytes)?.chunks(width) {
            match unit.iter().rfold(0, |point, byte| point << 8 | u32::from(*byte)) {
                escaped @ 0xdc80..=0xdcff => text.push(escaped as u8),
                point => {
                    let character = char::from_u32(point).unwrap_or(char::REPLACEMENT_CHARACTER);
                    text.extend(character.encode_utf8(&mut [0; 4]).bytes());
                }
            }
        }
        Some(text)
    }

    fn bytes(self, object: u64, memory: &CodeMemory) -> Option<Vec<u8>> {
        let address = object.checked_add(self.0[1].into())?;
        let length = at(&memory.bytes(address, 8)?, 0).filter(|it| *it <= MAX_TABLE_BYTES)?;
        memory.bytes(address.checked_add(BYTES_CONTENT)?, length)
    }
}

/// 3.9 has pairs of how far the next line's first byte is, and how far that line is.
fn runs_by_starts(table: &[u8], first_line: u32) -> Vec<(u32, u32)> {
    let (mut runs, mut bytes, mut line) = (Vec::new(), 0, first_line);
    for [length, lines] in table.as_chunks().0 {
        bytes += u32::from(*length);
        runs.extend((*length > 0).then_some((bytes / 2, line)));
        line = line.wrapping_add_signed(lines.cast_signed().into());
    }
    runs.push((u32::MAX, line));
    runs
}

/// 3.10 has pairs of a run's bytes, and how far its own line is.
fn runs_by_lengths(table: &[u8], first_line: u32) -> Vec<(u32, u32)> {
    let (mut runs, mut bytes, mut line) = (Vec::new(), 0, first_line);
    for [length, lines] in table.as_chunks().0 {
        let distance = Some(lines.cast_signed()).filter(|it| *it != i8::MIN);
        bytes += u32::from(*length);
        line = line.wrapping_add_signed(distance.unwrap_or(0).into());
        runs.extend((*length > 0).then_some((bytes / 2, distance.map_or(0, |_| line))));
    }
    runs
}

/// From 3.11 on, only the first byte of an entry has its top bit set. It holds the entry's form, and its length
/// in instructions.
fn runs(table: &[u8], first_line: u32) -> Vec<(u32, u32)> {
    let (mut runs, mut end, mut line) = (Vec::<(u32, u32)>::new(), 0, first_line);
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let form = entry[0] >> 3 & 15;
        line = line.wrapping_add_signed(match form {
            10..=12 => i32::from(form - 10),
            13 | 14 => signed(&entry[1..]),
            _ => 0,
        });
        end += u32::from(entry[0] & 7) + 1;
        let own = if form == 15 { 0 } else { line };
        runs.pop_if(|(_, last)| *last == own);
        runs.push((end, own));
    }
    runs
}

/// Six bits to a byte, lowest first, and the sign in the lowest of all.
fn signed(bytes: &[u8]) -> i32 {
    let count = bytes.iter().take(5).position(|byte| byte & 0x40 == 0).map_or(0, |last| last + 1);
    let value = bytes[..count].iter().rfold(0, |value, byte| value << 6 | i32::from(byte & 0x3f));
    if value & 1 == 0 { value >> 1 } else { -(value >> 1) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn string(width: u8, units: &[u8]) -> Vec<u8> {
        let mut object = vec![0; 56];
        object[16] = units.len() as u8 / width;
        object[32] = (IS_COMPACT as u8 | width) << 2;
        [&object, units].concat()
    }

    #[test]
    fn code_has_its_name_its_file_and_its_lines() {
        // Two instructions in the next line, one with none, and one 40 lines on.
        let table = [0x80 | 11 << 3 | 1, 0, 0, 0x80 | 15 << 3, 0x80 | 13 << 3, 0x40 | 16, 1];
        let mut memory = vec![0; 3000];
        memory.splice(0..61, string(1, b"gr\xf6\xdfe"));
        memory.splice(1000..1060, string(2, &[0xac, 0x20, 0xff, 0xdc]));
        memory[2016] = table.len() as u8;
        memory.splice(2032..2039, table);
        let decode = |read| {
            Format([13, 16, 40, 56]).code(7, [0, 1000, 2000], &CodeMemory { copies: &[], read })
        };
        let read = |at, bytes| Some(memory[at as usize..][..bytes].to_vec());
        let code = decode(&read);
        assert_eq!((code.name.as_deref(), &*code.file), (Some("größe"), &b"\xe2\x82\xac\xff"[..]));
        assert_eq!([0, 1, 2, 3, 4].map(|at| code.frame_at(at).line), [8, 8, 0, 48, 0]);
        let when_gone = decode(&|_, _| None).frame_at(0);
        assert_eq!((&*when_gone.name, when_gone.line), ("[unknown Python code]", 0));
    }

    #[test]
    fn older_tables_go_back_and_leap_far() {
        assert_eq!(
            runs_by_starts(&[0, 1, 4, 127, 0, 3, 2, 0xfe], 7),
            [(2, 8), (3, 138), (u32::MAX, 136)]
        );
        assert_eq!(
            runs_by_lengths(&[4, 1, 0, 127, 2, 3, 2, 0x80, 2, 0xfe], 7),
            [(2, 8), (3, 138), (4, 0), (5, 136)]
        );
    }

    proptest! {
        #[test]
        fn any_table_gives_sorted_runs(table: Vec<u8>, first_line: u32) {
            prop_assert!(runs(&table, first_line).is_sorted_by(|a, b| a.0 < b.0));
        }
    }
}
