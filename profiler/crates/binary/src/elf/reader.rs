//! Reading the parts of a file that its own headers name, within limits.
//!
//! Files are read, not mapped: their owner can truncate them at any time.

use object::{ReadCache, ReadCacheOps, ReadRef};
use rustc_hash::FxHashSet;
use std::cell::RefCell;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

/// Of one symbol table, string table or block of unwind data.
pub const MAX_PART_BYTES: u64 = 1 << 30;
/// Of all that is kept of one file, but for its DWARF.
const MAX_BYTES: u64 = 2 << 30;

pub type Data<'a> = &'a Reader<'a>;

pub struct Reader<'a> {
    pub file: &'a File,
    cache: ReadCache<Position<'a>>,
    /// The parts in the cache, and their sum.
    parts: RefCell<(FxHashSet<(u64, u64)>, u64)>,
}

impl<'a> Reader<'a> {
    pub fn cached(file: &'a File) -> Self {
        Self {
            file,
            cache: ReadCache::new(Position { file, position: 0 }),
            parts: RefCell::default(),
        }
    }

    fn admits(&self, offset: u64, bytes: u64) -> bool {
        let (parts, total) = &mut *self.parts.borrow_mut();
        if !parts.contains(&(offset, bytes)) {
            if bytes > MAX_PART_BYTES || *total + bytes > MAX_BYTES {
                return false;
            }
            parts.insert((offset, bytes));
            *total += bytes;
        }
        true
    }
}

impl<'a> ReadRef<'a> for &'a Reader<'_> {
    fn len(self) -> Result<u64, ()> {
        (&self.cache).len()
    }

    fn read_bytes_at(self, offset: u64, bytes: u64) -> Result<&'a [u8], ()> {
        let is_inside = offset.checked_add(bytes).ok_or(())? <= self.len()?;
        if is_inside && self.admits(offset, bytes) {
            (&self.cache).read_bytes_at(offset, bytes)
        } else {
            Err(())
        }
    }

    fn read_bytes_at_until(self, range: Range<u64>, delimiter: u8) -> Result<&'a [u8], ()> {
        (&self.cache).read_bytes_at_until(range, delimiter)
    }
}

/// A position of its own, so that threads can share the file.
struct Position<'a> {
    file: &'a File,
    position: u64,
}

impl ReadCacheOps for Position<'_> {
    fn len(&mut self) -> Result<u64, ()> {
        self.file.metadata().map(|found| found.len()).map_err(drop)
    }

    fn seek(&mut self, position: u64) -> Result<u64, ()> {
        self.position = position;
        Ok(position)
    }

    fn read(&mut self, buffer: &mut [u8]) -> Result<usize, ()> {
        let read = self.file.read_at(buffer, self.position).map_err(drop)?;
        self.position += read as u64;
        Ok(read)
    }

    fn read_exact(&mut self, buffer: &mut [u8]) -> Result<(), ()> {
        self.file.read_exact_at(buffer, self.position).map_err(drop)?;
        self.position += buffer.len() as u64;
        Ok(())
    }
}
