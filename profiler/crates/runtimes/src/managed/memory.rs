//! Another process's memory. It is untrusted, so each job may read only so much of it.

use bytemuck::Pod;
use hotwait_common::frame::Incomplete;
use hotwait_common::unwind::Memory;
use rustc_hash::FxHashMap;
use std::cell::{Cell, RefCell};
use std::fs::File;
use std::os::unix::fs::FileExt;

/// A name's objects are small and far apart. Larger blocks copy more for nothing, and smaller ones take
/// more reads.
const BLOCK_BYTES: usize = 2048;
const BLOCK: u64 = BLOCK_BYTES as u64;
/// Enough for the source of the largest bundles of JavaScript. A fuzzer's memory is full of cycles, and
/// each of those uses it up.
const BUDGET_BYTES: usize = if cfg!(fuzzing) { 256 << 10 } else { 256 << 20 };
/// A read counts as at least this much.
const LEAST_BYTES: usize = 256;
const MAX_STRING_BYTES: usize = 4096;
const MAX_CACHED_BLOCKS: usize = 256;

pub trait AddressSpace {
    /// All or nothing.
    fn read(&self, address: u64, into: &mut [u8]) -> bool;

    /// Lays the first few pieces, each an address and a length, end to end. Returns how many it has read.
    fn read_pieces(&self, pieces: &[(u64, usize)], mut into: &mut [u8]) -> usize {
        let read = |&&(address, bytes): &&(u64, usize)| {
            into.split_off_mut(..bytes).is_some_and(|into| self.read(address, into))
        };
        pieces.iter().take_while(read).count()
    }
}

/// A `/proc/PID/mem`.
impl AddressSpace for File {
    fn read(&self, address: u64, into: &mut [u8]) -> bool {
        self.read_exact_at(into, address).is_ok()
    }
}

#[derive(Default)]
struct Blocks {
    /// Into `bytes`, by their numbers. `None` for those that can't be read.
    places: FxHashMap<u64, Option<usize>>,
    bytes: Vec<[u8; BLOCK_BYTES]>,
}

impl Blocks {
    fn get(&mut self, space: &dyn AddressSpace, number: u64) -> Option<&[u8; BLOCK_BYTES]> {
        if self.places.len() >= MAX_CACHED_BLOCKS {
            self.places.clear();
            self.bytes.clear();
        }
        let place = self.places.entry(number).or_insert_with(|| {
            self.bytes.push([0; BLOCK_BYTES]);
            let place = self.bytes.len() - 1;
            space.read(number * BLOCK, &mut self.bytes[place]).then_some(place)
        });
        self.bytes.get((*place)?)
    }
}

/// It keeps what it has read, so make one for each short job.
pub struct RemoteMemory<'a> {
    space: &'a dyn AddressSpace,
    blocks: RefCell<Blocks>,
    budget: Cell<usize>,
}

impl<'a> RemoteMemory<'a> {
    pub fn of(space: &'a dyn AddressSpace) -> Self {
        Self { space, blocks: RefCell::default(), budget: BUDGET_BYTES.into() }
    }

    pub(crate) fn with_new_budget(&self) -> &Self {
        self.budget.set(BUDGET_BYTES);
        self
    }

    /// The same process, as it is now.
    pub(crate) fn afresh(&self) -> Self {
        Self::of(self.space)
    }

    pub(crate) fn get<T: Pod>(&self, base: u64, offset: impl Into<u64>) -> Option<T> {
        let mut value = T::zeroed();
        self.read(base.checked_add(offset.into())?, bytemuck::bytes_of_mut(&mut value))?;
        Some(value)
    }

    pub(crate) fn bytes(&self, address: u64, count: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; Some(count).filter(|it| *it <= self.budget.get())?];
        self.read(address, &mut bytes)?;
        Some(bytes)
    }

    /// One that ends with a NUL. A long one is cut.
    pub(crate) fn c_string(&self, mut address: u64) -> Option<String> {
        let mut bytes = Vec::new();
        while bytes.len() < MAX_STRING_BYTES && !bytes.contains(&0) {
            // No piece reaches into the next page.
            let count = LEAST_BYTES as u64 - address % LEAST_BYTES as u64;
            bytes.extend(self.bytes(address, count as usize)?);
            address = address.checked_add(count)?;
        }
        Some(hotwait_text::decode(bytes.split(|byte| *byte == 0).next()?).into_owned())
    }

    fn read(&self, mut address: u64, mut into: &mut [u8]) -> Option<()> {
        self.budget.set(self.budget.get().checked_sub(into.len().max(LEAST_BYTES))?);
        if into.len() >= BLOCK_BYTES {
            return self.space.read(address, into).then_some(());
        }
        let mut blocks = self.blocks.borrow_mut();
        while !into.is_empty() {
            let rest = &blocks.get(self.space, address / BLOCK)?[(address % BLOCK) as usize..];
            let count = rest.len().min(into.len());
            into.split_off_mut(..count)?.copy_from_slice(&rest[..count]);
            address = address.checked_add(count as u64)?;
        }
        Some(())
    }
}

impl Memory for RemoteMemory<'_> {
    fn word(&self, address: u64) -> Result<u64, Incomplete> {
        self.get(address, 0u64).ok_or(Incomplete::UnreadableStack)
    }
}
