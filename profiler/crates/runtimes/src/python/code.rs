//! A code object's name, file and lines.

use crate::interpreter::{Code, CodeObjects, Object};
use hotwait_binary::bytes::at;
use hotwait_common::runtimes::python::fixed;
use std::borrow::Cow;

pub const LANGUAGE: &str = "Python";
const MAX_CHARACTERS: usize = 4096;
const MAX_TABLE_BYTES: usize = 1 << 22;

const STRING_STATE: usize = 32;
const IS_COMPACT: u8 = 0x20;
const IS_ASCII: u8 = 0x40;
const BYTES_CONTENT: usize = 32;

pub fn decode(objects: &CodeObjects) -> Code {
    let (message, [name, file, lines]) = (objects.message, objects.all());
    let name = text(&name, message.version).map(|it| hotwait_text::decode(&it).into_owned());
    let file = text(&file, message.version).unwrap_or_default();
    Code {
        language: LANGUAGE,
        // The interpreter's own code, which checks what a class's `__init__` returns.
        is_hidden: name.as_deref() == Some("__init__") && file == b"__init__",
        name,
        file,
        lines: bytes(&lines).map(|it| runs(&it, message.first_line)).unwrap_or_default(),
    }
}

fn length(object: &Object) -> Option<usize> {
    at(&object.bytes_at(fixed::OBJECT_LENGTH as usize, 8)?, 0)
}

fn bytes<'a>(object: &'a Object) -> Option<Cow<'a, [u8]>> {
    object.bytes_at(BYTES_CONTENT, length(object).filter(|it| *it <= MAX_TABLE_BYTES)?)
}

/// As UTF-8, but for the bytes of a path that wasn't.
pub fn text(object: &Object, minor_version: u16) -> Option<Vec<u8>> {
    let state = *object.bytes_at(STRING_STATE, 1)?.first().filter(|it| *it & IS_COMPACT != 0)?;
    let width = Some(usize::from(state >> 2 & 7)).filter(|it| matches!(it, 1 | 2 | 4))?;
    let start = match (minor_version, state & IS_ASCII != 0) {
        (11, true) => 48,
        (11, false) => 72,
        (_, true) => 40,
        (_, false) => 56,
    };
    let mut text = Vec::new();
    for unit in object.bytes_at(start, width * length(object)?.min(MAX_CHARACTERS))?.chunks(width) {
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
    use hotwait_common::interpreter::CodeMessage;
    use proptest::prelude::*;

    fn string(width: u8, units: &[u8]) -> Vec<u8> {
        let mut object = vec![0; 56];
        object[16] = units.len() as u8 / width;
        object[STRING_STATE] = IS_COMPACT | width << 2;
        [&object, units].concat()
    }

    #[test]
    fn what_the_probe_did_not_copy_is_read_from_the_process() {
        let mut message = CodeMessage { first_line: 7, version: 13, ..Zeroable::zeroed() };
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
        let read = |at, bytes| Some(memory[at as usize..][..bytes].to_vec());
        let code = decode(&CodeObjects { message: &message, read: &read });
        assert_eq!((code.name.as_deref(), &*code.file), (Some("größe"), &b"\xe2\x82\xac\xff"[..]));
        assert_eq!([0, 1, 2, 3, 4].map(|at| code.frame_at(at).line), [8, 8, 0, 48, 0]);
        let when_gone =
            |message: &_| decode(&CodeObjects { message, read: &|_, _| None }).frame_at(0);
        assert_eq!(when_gone(&message).line, 0);
        message.objects[0].bytes = 0;
        assert_eq!(when_gone(&message).name, "[unknown Python code]");
    }

    proptest! {
        #[test]
        fn any_table_gives_sorted_runs(table: Vec<u8>, first_line: u32) {
            prop_assert!(runs(&table, first_line).is_sorted_by(|a, b| a.0 < b.0));
        }
    }
}
