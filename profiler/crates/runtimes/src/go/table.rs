//! Reading `.gopclntab`, as Go 1.18 and later write it.

use super::module::{Module, SINCE_1_20};
use gimli::{EndianSlice, LittleEndian, Reader};
use hotwait_binary::bytes::at;
use hotwait_binary::elf::Elf;
use std::ffi::CStr;
use std::ops::Range;

const MAX_NAME_BYTES: usize = 1 << 12;
/// The functions by whose inlined calls a base is tested.
const WITNESSES: usize = 32;

/// A function's record, in 32-bit words.
pub mod field {
    pub const NAME: usize = 1;
    pub const FRAME_SIZES: usize = 4;
    pub const FILES: usize = 5;
    pub const LINES: usize = 6;
    pub const STREAMS: usize = 7;
    pub const FIRST_FILE: usize = 8;
    /// Among the streams, and among the data, that follow it.
    pub const INLINED_STREAM: usize = 2;
    pub const INLINED_DATA: usize = 3;
}
pub const TOP_OF_STACK: u8 = 1;
const WRITES_STACK_POINTER: u8 = 2;

/// What has changed between versions, in 32-bit words.
struct Shape {
    /// In a function's record: the last word, which holds its flags and the count of its data.
    flags: usize,
    call_words: usize,
    /// In an inlined call. The place of the call follows.
    call_name: usize,
}

pub struct Table<'a> {
    pub elf: &'a Elf<'a>,
    shape: Shape,
    header: u64,
    text: u64,
    names: &'a [u8],
    units: &'a [u8],
    files: &'a [u8],
    streams: &'a [u8],
    records: &'a [u8],
    /// Each function's start and record, and then the end of the last.
    index: &'a [[u8; 8]],
    data_base: Option<u64>,
}

/// What it takes to look a function up in a process's own copy of the table.
#[derive(Clone, Copy)]
pub struct Outline {
    pub header: u64,
    pub text: u64,
    /// The place of the flags in a function's record, in 32-bit words.
    pub flags: usize,
}

pub struct Entry<'a> {
    pub addresses: Range<u64>,
    pub name: &'a [u8],
    pub is_top: bool,
    pub switches_stacks: bool,
    record: &'a [u8],
}

impl Entry<'_> {
    fn word(&self, index: usize) -> Option<usize> {
        at::<u32>(self.record, 4 * index).map(|word| word as usize)
    }
}

impl<'a> Table<'a> {
    pub fn of(elf: &'a Elf<'a>) -> Option<Self> {
        let Module { header, table, text, data_bases } = Module::find(elf)?;
        let [_, count, _, _, names, units, files, streams, records] = at::<[usize; 9]>(table, 0)?;
        let mut found = Self {
            elf,
            shape: match table[0] {
                SINCE_1_20 => Shape { flags: 10, call_words: 4, call_name: 1 },
                _ => Shape { flags: 9, call_words: 5, call_name: 3 },
            },
            header,
            text,
            names: table.get(names..units)?,
            units: table.get(units..files)?,
            files: table.get(files..streams)?,
            streams: table.get(streams..records)?,
            records: table.get(records..)?,
            index: table.get(records..)?.as_chunks().0.get(..=count)?,
            data_base: None,
        };
        found.data_base = data_bases.into_iter().find(|base| found.has_inlined_calls_at(*base));
        Some(found)
    }

    pub fn outline(&self) -> Outline {
        Outline { header: self.header, text: self.text, flags: self.shape.flags }
    }

    pub fn entries(&self) -> impl Iterator<Item = Entry<'a>> {
        (0..self.index.len()).filter_map(|number| self.entry(number))
    }

    pub fn entry_at(&self, address: u64) -> Option<Entry<'a>> {
        let offset = address.checked_sub(self.text)?;
        let after =
            self.index.partition_point(|it| at::<u32>(it, 0).map(u64::from) <= Some(offset));
        // C code and padding may lie between two functions.
        let entry = self.entry(after.checked_sub(1)?)?;
        self.value_at(entry.word(field::FRAME_SIZES)?, &entry, address).map(|_| entry)
    }

    /// The bytes that the function has put on the stack, in each range of its code.
    pub fn frame_sizes(&self, entry: &Entry) -> impl Iterator<Item = (Range<u64>, i32)> {
        self.stream(entry.word(field::FRAME_SIZES).unwrap_or(0), entry)
    }

    pub fn line_at(&self, entry: &Entry, address: u64) -> Option<(&'a [u8], u32)> {
        let value = |field| u32::try_from(self.value_at(entry.word(field)?, entry, address)?).ok();
        let file = entry.word(field::FIRST_FILE)? + value(field::FILES)? as usize;
        let name = string(self.files, at::<u32>(self.units, 4 * file)? as usize)?;
        Some((name, value(field::LINES)?))
    }

    /// The innermost function that is inlined here, and an address in the line that calls it.
    pub fn inlined_at(&self, entry: &Entry, address: u64) -> Option<(&'a [u8], u64)> {
        let (stream, calls) = self.inlined_calls(entry)?;
        let number = self.value_at(stream, entry, address)?.try_into().ok()?;
        self.inlined_call(entry, self.data_base?.checked_add(calls)?, number)
    }

    fn entry(&self, number: usize) -> Option<Entry<'a>> {
        let [start, record]: [u32; 2] = at(self.index.get(number)?, 0)?;
        let end: u32 = at(self.index.get(number + 1)?, 0)?;
        let record = self.records.get(record as usize..)?;
        let [_, flags, ..]: [u8; 4] = at(record, 4 * self.shape.flags)?;
        Some(Entry {
            addresses: self.text.checked_add(start.into())?..self.text.checked_add(end.into())?,
            name: string(self.names, at::<u32>(record, 4 * field::NAME)? as usize)?,
            is_top: flags & TOP_OF_STACK != 0,
            switches_stacks: flags & WRITES_STACK_POINTER != 0,
            record,
        })
    }

    /// The stream of their numbers, and the offset of their array.
    fn inlined_calls(&self, entry: &Entry) -> Option<(usize, u64)> {
        let (streams, data) = (entry.word(field::STREAMS)?, entry.word(self.shape.flags)? >> 24);
        let first = self.shape.flags + 1;
        (streams > field::INLINED_STREAM && data > field::INLINED_DATA).then_some(())?;
        let calls = entry.word(first + streams + field::INLINED_DATA)?;
        (calls != u32::MAX as usize)
            .then_some((entry.word(first + field::INLINED_STREAM)?, calls as u64))
    }

    fn inlined_call(&self, entry: &Entry, calls: u64, number: u32) -> Option<(&'a [u8], u64)> {
        let bytes = 4 * self.shape.call_words as u64;
        let start = calls.checked_add(bytes * u64::from(number))?;
        let call = self.elf.bytes(start..start.checked_add(bytes)?)?;
        let [name, place]: [u32; 2] = at(call, 4 * self.shape.call_name)?;
        let place = entry.addresses.start.checked_add(place.into())?;
        let is_whole_name = name == 0 || self.names.get(name as usize - 1) == Some(&0);
        (is_whole_name && place < entry.addresses.end)
            .then_some((string(self.names, name as usize)?, place))
    }

    /// From a wrong base, calls would not all have a name, and a place in code that isn't inlined.
    fn has_inlined_calls_at(&self, base: u64) -> bool {
        let is_sound = |entry: Entry| {
            let (stream, calls) = self.inlined_calls(&entry)?;
            let first = self.inlined_call(&entry, base.wrapping_add(calls), 0);
            Some(first.is_some_and(|(_, place)| {
                place > entry.addresses.start && self.value_at(stream, &entry, place) == Some(-1)
            }))
        };
        let verdicts: Vec<bool> = self.entries().filter_map(is_sound).take(WITNESSES).collect();
        2 * verdicts.iter().filter(|it| **it).count() > verdicts.len()
    }

    fn value_at(&self, stream: usize, entry: &Entry, address: u64) -> Option<i32> {
        self.stream(stream, entry).find(|(it, _)| it.contains(&address)).map(|(_, value)| value)
    }

    fn stream(
        &self,
        offset: usize,
        entry: &Entry,
    ) -> impl Iterator<Item = (Range<u64>, i32)> + use<'a> {
        let bytes = self.streams.get(offset..).filter(|_| offset != 0).unwrap_or_default();
        stream(bytes, entry.addresses.clone())
    }
}

/// The values in a function with these addresses. Each pair is a change of the value, in zigzag form, and
/// the bytes of code that it holds for.
pub fn stream(bytes: &[u8], addresses: Range<u64>) -> impl Iterator<Item = (Range<u64>, i32)> {
    let mut pairs = EndianSlice::new(bytes, LittleEndian);
    let (Range { start: first, end }, mut value) = (addresses, -1i32);
    let mut address = first;
    let next = move || {
        let change = pairs.read_uleb128_u32().ok().filter(|it| *it != 0 || address == first)?;
        value = value.wrapping_add((change >> 1) as i32 ^ -((change & 1) as i32));
        let start = address;
        address = address.saturating_add(pairs.read_uleb128().ok()?).min(end);
        (start < end).then_some((start..address, value))
    };
    std::iter::from_fn(next).take(end.saturating_sub(first) as usize)
}

fn string(table: &[u8], offset: usize) -> Option<&[u8]> {
    let rest = table.get(offset..)?;
    let rest = &rest[..rest.len().min(MAX_NAME_BYTES)];
    Some(CStr::from_bytes_until_nul(rest).map_or(rest, CStr::to_bytes)).filter(|it| !it.is_empty())
}
