//! A process's memory, of which one job may read only so much. Its pointers may lead in circles.

use crate::managed::AddressSpace;
use std::cell::Cell;

/// For what a job has to look up the first time, such as all of Python's modules. A fuzzer's memory uses it up.
const FIRST_BYTES: usize = if cfg!(any(test, fuzzing)) { 64 << 10 } else { 16 << 20 };
/// A piece counts as at least this much.
const LEAST_BYTES: usize = 256;

pub struct Bounded<'a> {
    space: &'a dyn AddressSpace,
    left: Cell<usize>,
}

impl<'a> Bounded<'a> {
    /// `bytes` is what its work may take beyond the first look-ups.
    pub fn new(space: &'a dyn AddressSpace, bytes: usize) -> Self {
        Self { space, left: Cell::new(FIRST_BYTES.saturating_add(bytes)) }
    }

    fn spend(&self, bytes: usize) {
        self.left.set(self.left.get().saturating_sub(bytes.max(LEAST_BYTES)));
    }
}

impl AddressSpace for Bounded<'_> {
    fn read(&self, address: u64, into: &mut [u8]) -> bool {
        self.read_pieces(&[(address, into.len())], into) == 1
    }

    fn read_pieces(&self, pieces: &[(u64, usize)], into: &mut [u8]) -> usize {
        let count = if self.left.get() > 0 { self.space.read_pieces(pieces, into) } else { 0 };
        pieces.iter().take(count.max(1)).for_each(|it| self.spend(it.1));
        count
    }
}
