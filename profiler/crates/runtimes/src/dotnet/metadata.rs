//! The tables and heaps of an assembly or of a portable PDB, as ECMA-335 has them in II.22 and II.24. They
//! take megabytes, so each cell is read only when it is needed.

use crate::managed::RemoteMemory;
use Column::{Blob, Coded, Guid, Row, Text, U16, U32};

pub const TYPE_REF: usize = 0x01;
pub const TYPE_DEF: usize = 0x02;
pub const METHOD_POINTER: usize = 0x05;
pub const METHOD_DEF: usize = 0x06;
pub const NESTED_CLASS: usize = 0x29;
pub const DOCUMENT: usize = 0x30;
pub const METHOD_DEBUG_INFORMATION: usize = 0x31;

const MAX_STREAMS: u16 = 16;
const MAX_BLOB_BYTES: u32 = 1 << 20;

#[derive(Clone, Copy)]
enum Column {
    U16,
    U32,
    Text,
    Guid,
    Blob,
    /// Of this table.
    Row(usize),
    /// A row of one of these tables, with so many low bits to say which.
    Coded(u32, &'static [usize]),
}

const TYPE: Column = Coded(2, &[0x02, 0x01, 0x1b]);
const METHOD: Column = Coded(1, &[0x06, 0x0a]);
const IMPLEMENTATION: Column = Coded(2, &[0x26, 0x23, 0x27]);
const HAS_ATTRIBUTE: Column = Coded(
    5,
    &[
        0x06, 0x04, 0x01, 0x02, 0x08, 0x09, 0x0a, 0x00, 0x0e, 0x17, 0x14, 0x11, 0x1a, 0x1b, 0x20,
        0x23, 0x26, 0x27, 0x28, 0x2a, 0x2c, 0x2b,
    ],
);

/// A table begins where the one before it ends, so all are needed up to the last that is read. A PDB has
/// none of an assembly's.
fn columns(table: usize) -> &'static [Column] {
    match table {
        0x00 => &[U16, Text, Guid, Guid, Guid],
        TYPE_REF => &[Coded(2, &[0x00, 0x1a, 0x23, 0x01]), Text, Text],
        TYPE_DEF => &[U32, Text, Text, TYPE, Row(0x04), Row(0x06)],
        0x03 => &[Row(0x04)],
        0x04 | 0x17 => &[U16, Text, Blob],
        METHOD_POINTER => &[Row(0x06)],
        METHOD_DEF => &[U32, U16, U16, Text, Blob, Row(0x08)],
        0x07 => &[Row(0x08)],
        0x08 => &[U16, U16, Text],
        0x09 => &[Row(0x02), TYPE],
        0x0a => &[Coded(3, &[0x02, 0x01, 0x1a, 0x06, 0x1b]), Text, Blob],
        0x0b => &[U16, Coded(2, &[0x04, 0x08, 0x17]), Blob],
        0x0c => &[HAS_ATTRIBUTE, Coded(3, &[0x06, 0x0a]), Blob],
        0x0d => &[Coded(1, &[0x04, 0x08]), Blob],
        0x0e => &[U16, Coded(2, &[0x02, 0x06, 0x20]), Blob],
        0x0f => &[U16, U32, Row(0x02)],
        0x10 | 0x1d => &[U32, Row(0x04)],
        0x11 | 0x1b => &[Blob],
        0x12 => &[Row(0x02), Row(0x14)],
        0x13 => &[Row(0x14)],
        0x14 => &[U16, Text, TYPE],
        0x15 => &[Row(0x02), Row(0x17)],
        0x16 => &[Row(0x17)],
        0x18 => &[U16, Row(0x06), Coded(1, &[0x14, 0x17])],
        0x19 => &[Row(0x02), METHOD, METHOD],
        0x1a => &[Text],
        0x1c => &[U16, Coded(1, &[0x04, 0x06]), Text, Row(0x1a)],
        0x1e => &[U32, U32],
        0x1f | 0x21 => &[U32],
        0x20 => &[U32, U32, U32, U32, Blob, Text, Text],
        0x22 => &[U32, U32, U32],
        0x23 => &[U32, U32, U32, Blob, Text, Text, Blob],
        0x24 => &[U32, Row(0x23)],
        0x25 => &[U32, U32, U32, Row(0x23)],
        0x26 => &[U32, Text, Blob],
        0x27 => &[U32, U32, Text, Text, IMPLEMENTATION],
        0x28 => &[U32, U32, Text, IMPLEMENTATION],
        NESTED_CLASS => &[Row(0x02), Row(0x02)],
        DOCUMENT => &[Blob, Guid, Blob, Guid],
        METHOD_DEBUG_INFORMATION => &[Row(DOCUMENT), Blob],
        _ => &[],
    }
}

/// The addresses of its parts.
pub struct Metadata {
    texts: u64,
    blobs: u64,
    /// Where a PDB has its id.
    pub pdb: Option<u64>,
    /// A bit for each heap whose indexes take four bytes.
    wide_heaps: u8,
    counts: [u32; 64],
    tables: [u64; 64],
}

impl Metadata {
    pub fn at(memory: &RemoteMemory, root: u64) -> Option<Self> {
        memory.get::<[u8; 4]>(root, 0u8).filter(|it| it == b"BSJB")?;
        let mut header = root.checked_add(20 + u64::from(memory.get::<u32>(root, 12u8)?))?;
        let mut streams = Vec::new();
        for _ in 0..memory.get::<u16>(header - 2, 0u8)?.min(MAX_STREAMS) {
            let name = memory.c_string(header.checked_add(8)?)?;
            let start = root.checked_add(memory.get::<u32>(header, 0u8)?.into())?;
            header = header.checked_add(8 + (name.len() as u64 + 1).next_multiple_of(4))?;
            streams.push((name, start));
        }
        let stream = |name| streams.iter().find(|it| it.0 == name).map(|it| it.1);
        let tables = stream("#~").or_else(|| stream("#-"))?;
        let mut this = Self {
            texts: stream("#Strings").unwrap_or(0),
            blobs: stream("#Blob").unwrap_or(0),
            pdb: stream("#Pdb"),
            wide_heaps: memory.get(tables, 6u8)?,
            counts: [0; 64],
            tables: [0; 64],
        };
        let (present, mut next) = (memory.get::<u64>(tables, 8u8)?, tables.checked_add(24)?);
        for table in (0..64).filter(|table| present >> table & 1 != 0) {
            this.counts[table] = memory.get(next, 0u8)?;
            next = next.checked_add(4)?;
        }
        for table in 0..64 {
            this.tables[table] = next;
            next =
                next.checked_add(u64::from(this.counts[table]) * this.bytes_of(columns(table)))?;
        }
        Some(this)
    }

    pub fn count(&self, table: usize) -> u32 {
        self.counts[table]
    }

    /// Rows count from 1.
    pub fn cell(
        &self,
        memory: &RemoteMemory,
        table: usize,
        row: u32,
        column: usize,
    ) -> Option<u32> {
        let (all, index) =
            (columns(table), row.checked_sub(1).filter(|it| *it < self.count(table))?);
        let place = u64::from(index) * self.bytes_of(all) + self.bytes_of(&all[..column]);
        match self.bytes_of(&all[column..=column]) {
            2 => memory.get::<u16>(self.tables[table], place).map(u32::from),
            _ => memory.get(self.tables[table], place),
        }
    }

    /// In a table that is sorted by the column: the last row whose cell is no more than the value.
    pub fn last_up_to(
        &self,
        memory: &RemoteMemory,
        (table, column): (usize, usize),
        value: u32,
    ) -> Option<u32> {
        let (mut low, mut high) = (0, self.count(table));
        while low < high {
            let middle = low + (high - low).div_ceil(2);
            if self.cell(memory, table, middle, column)? <= value {
                low = middle;
            } else {
                high = middle - 1;
            }
        }
        Some(low).filter(|row| *row != 0)
    }

    pub fn text(&self, memory: &RemoteMemory, index: u32) -> Option<String> {
        memory.c_string(self.texts.checked_add(index.into())?)
    }

    pub fn blob(&self, memory: &RemoteMemory, index: u32) -> Option<Vec<u8>> {
        let address = self.blobs.checked_add(index.into())?;
        let start: [u8; 4] = memory.get(address, 0u8)?;
        let mut rest = &start[..];
        let bytes = compressed(&mut rest).filter(|it| *it <= MAX_BLOB_BYTES)?;
        memory.bytes(address.checked_add(4 - rest.len() as u64)?, bytes as usize)
    }

    fn bytes_of(&self, columns: &[Column]) -> u64 {
        let is_wide = |column: &Column| match *column {
            U16 => false,
            U32 => true,
            Text => self.wide_heaps & 1 != 0,
            Guid => self.wide_heaps & 2 != 0,
            Blob => self.wide_heaps & 4 != 0,
            Row(table) => self.count(table) >> 16 != 0,
            Coded(bits, tables) => tables.iter().any(|it| self.count(*it) >> (16 - bits) != 0),
        };
        columns.iter().map(|it| if is_wide(it) { 4 } else { 2 }).sum()
    }
}

/// Takes a number of one, two or four bytes, whose top bits say which.
pub fn compressed(bytes: &mut &[u8]) -> Option<u32> {
    let (length, mask) = match bytes.first()? {
        ..0x80 => (1, 0x7f),
        ..0xc0 => (2, 0x3fff),
        _ => (4, 0x1fff_ffff),
    };
    Some(bytes.split_off(..length)?.iter().fold(0, |all, it| all << 8 | u32::from(*it)) & mask)
}

/// Such a number has its sign in its lowest bit.
pub fn compressed_signed(bytes: &mut &[u8]) -> Option<i32> {
    let before = bytes.len();
    let number = compressed(bytes)?.cast_signed();
    let bits = [6, 13, 0, 28][before - bytes.len() - 1];
    Some((number >> 1) - ((number & 1) << bits))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_have_their_lengths_and_signs() {
        let mut bytes = &[0x05, 0x81, 0x02, 0xc0, 0x01, 0x00, 0x03, 0x80][..];
        let unsigned = [(); 4].map(|()| compressed(&mut bytes));
        assert_eq!(unsigned, [Some(5), Some(0x102), Some(0x1_0003), None]);
        let mut bytes = &[0x0a, 0x7f, 0xbe, 0x01, 0xdf, 0xff, 0x00, 0x01][..];
        assert_eq!([(); 4].map(|()| compressed_signed(&mut bytes).unwrap()), [5, -1, -256, -32768]);
    }
}
