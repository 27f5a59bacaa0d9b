//! A code object's name, file and lines.

use crate::SourceFrame;
use crate::at;
use hotwait_common::frame::Frame;
use hotwait_common::python::{COPIES, CodeMessage, fixed};
use std::borrow::Cow;

const UNKNOWN: &str = "[unknown Python code]";
const MAX_CHARACTERS: usize = 4096;
const MAX_TABLE_BYTES: usize = 1 << 22;

const STRING_STATE: usize = 32;
const IS_COMPACT: u8 = 0x20;
const IS_ASCII: u8 = 0x40;
const BYTES_CONTENT: usize = 32;

pub struct Code {
    name: String,
    file: Vec<u8>,
    /// The end of each run of instructions, and its line or 0.
    lines: Vec<(u32, u32)>,
}

/// An object, as far as the probe has copied it; and the way to the rest.
struct Object<'a> {
    address: u64,
    copy: &'a [u8],
    read: &'a dyn Fn(u64, usize) -> Option<Vec<u8>>,
}

impl Code {
    /// `read` gives bytes of the process's memory, for what the probe could not copy.
    pub fn of(message: &CodeMessage, read: &dyn Fn(u64, usize) -> Option<Vec<u8>>) -> Self {
        let [name, file, lines] = [0, 1, 2].map(|nth| {
            let (room, object) =
                (&message.copies[COPIES[nth]..COPIES[nth + 1]], message.objects[nth]);
            let copy = room.get(..object.bytes as usize).unwrap_or_default();
            Object { address: object.address, copy, read }
        });
        let name = name.text(message.minor_version);
        Self {
            name: name.map_or(UNKNOWN.into(), |it| String::from_utf8_lossy(&it).into_owned()),
            file: file.text(message.minor_version).unwrap_or_default(),
            lines: lines.bytes().map(|it| runs(&it, message.first_line)).unwrap_or_default(),
        }
    }

    pub fn unknown() -> Self {
        Self { name: UNKNOWN.into(), file: Vec::new(), lines: Vec::new() }
    }

    pub fn is_whole(&self) -> bool {
        self.name != UNKNOWN && !self.file.is_empty() && !self.lines.is_empty()
    }

    /// Whether all that could be read of it is the same in `whole`.
    pub fn is_part_of(&self, whole: &Self) -> bool {
        (self.name == UNKNOWN || self.name == whole.name)
            && (self.file.is_empty() || self.file == whole.file)
            && (self.lines.is_empty() || self.lines == whole.lines)
    }

    /// The interpreter's own code, which checks what a class's `__init__` returns.
    pub fn is_shim(&self) -> bool {
        self.name == "__init__" && self.file == b"__init__"
    }

    pub fn frame_at(&self, instruction: u32) -> SourceFrame {
        let run = self.lines.get(self.lines.partition_point(|(end, _)| *end <= instruction));
        let line = run.filter(|_| instruction < Frame::LAST_INSTRUCTION).map_or(0, |it| it.1);
        SourceFrame { name: self.name.clone(), file: self.file.clone(), line }
    }
}

impl Object<'_> {
    fn part(&self, offset: usize, bytes: usize) -> Option<Cow<'_, [u8]>> {
        let copied = self.copy.get(offset..offset + bytes).map(Cow::Borrowed);
        copied.or_else(|| {
            (self.read)(self.address.checked_add(offset as u64)?, bytes).map(Cow::Owned)
        })
    }

    fn length(&self) -> Option<usize> {
        at(&self.part(fixed::OBJECT_LENGTH as usize, 8)?, 0)
    }

    fn bytes(&self) -> Option<Cow<'_, [u8]>> {
        self.part(BYTES_CONTENT, self.length().filter(|it| *it <= MAX_TABLE_BYTES)?)
    }

    /// As UTF-8, but for the bytes of a path that wasn't.
    fn text(&self, minor_version: u32) -> Option<Vec<u8>> {
        let state = *self.part(STRING_STATE, 1)?.first().filter(|it| *it & IS_COMPACT != 0)?;
        let width = Some(usize::from(state >> 2 & 7)).filter(|it| matches!(it, 1 | 2 | 4))?;
        let start = match (minor_version, state & IS_ASCII != 0) {
            (11, true) => 48,
            (11, false) => 72,
            (_, true) => 40,
            (_, false) => 56,
        };
        let mut text = Vec::new();
        for unit in self.part(start, width * self.length()?.min(MAX_CHARACTERS))?.chunks(width) {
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
}

/// Only the first byte of an entry has its top bit set. It holds the entry's form, and its length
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
    use bytemuck::Zeroable;
    use proptest::prelude::*;

    fn string(width: u8, units: &[u8]) -> Vec<u8> {
        let mut object = vec![0; 56];
        object[16] = units.len() as u8 / width;
        object[STRING_STATE] = IS_COMPACT | width << 2;
        [&object, units].concat()
    }

    #[test]
    fn what_the_probe_did_not_copy_is_read_from_the_process() {
        let mut message = CodeMessage { first_line: 7, minor_version: 13, ..Zeroable::zeroed() };
        let name = string(1, b"gr\xf6\xdfe");
        message.copies[..name.len()].copy_from_slice(&name);
        message.objects[0].bytes = 256;
        (message.objects[1].address, message.objects[2].address) = (1000, 2000);
        // Two instructions in the next line, one with none, and one 40 lines on.
        let table = [0x80 | 11 << 3 | 1, 0, 0, 0x80 | 15 << 3, 0x80 | 13 << 3, 0x40 | 16, 1];
        let mut memory = vec![0; 3000];
        memory.splice(1000..1060, string(2, &[0xac, 0x20, 0xff, 0xdc]));
        memory[2016] = table.len() as u8;
        memory.splice(2032..2039, table);
        let code = Code::of(&message, &|at, bytes| Some(memory[at as usize..][..bytes].to_vec()));
        assert_eq!((&*code.name, &*code.file), ("größe", &b"\xe2\x82\xac\xff"[..]));
        assert_eq!([0, 1, 2, 3, 4].map(|at| code.frame_at(at).line), [8, 8, 0, 48, 0]);
        assert_eq!(Code::of(&message, &|_, _| None).frame_at(0).line, 0);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_table_gives_sorted_runs(table: Vec<u8>, first_line: u32) {
            prop_assert!(runs(&table, first_line).is_sorted_by(|a, b| a.0 < b.0));
        }
    }
}
