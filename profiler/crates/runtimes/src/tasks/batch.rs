//! Reading many small pieces of a process at once. A piece costs about as much as a page of copying, so
//! neighbours are read as one.

use crate::managed::AddressSpace;
use hotwait_sys::remote;
use rustix::io::Errno;
use std::ops::Range;

/// A gap of this size is read along with the pieces on either side.
const MAX_GAP_BYTES: u64 = 1024;
const MAX_JOINED_BYTES: usize = 64 << 10;

/// Another process, by its pid.
pub struct LiveProcess(pub u32);

impl LiveProcess {
    /// An error says that it has ended, or may not be read.
    pub fn check(&self) -> std::io::Result<()> {
        let is_unmapped = |it: &std::io::Error| Errno::from_io_error(it) == Some(Errno::FAULT);
        remote::read(self.0, &[(0, 1)], &mut [0])
            .err()
            .filter(|it| !is_unmapped(it))
            .map_or(Ok(()), Err)
    }
}

impl AddressSpace for LiveProcess {
    fn read(&self, address: u64, into: &mut [u8]) -> bool {
        self.read_pieces(&[(address, into.len())], into) == 1
    }

    fn read_pieces(&self, pieces: &[(u64, usize)], into: &mut [u8]) -> usize {
        let pieces = &pieces[..pieces.len().min(remote::MAX_PIECES)];
        let mut left = remote::read(self.0, pieces, into).unwrap_or(0);
        pieces.iter().map_while(|it| left.checked_sub(it.1).map(|rest| left = rest)).count()
    }
}

pub fn value<T: bytemuck::Pod>(space: &dyn AddressSpace, address: u64) -> Option<T> {
    let mut value = T::zeroed();
    space.read(address, bytemuck::bytes_of_mut(&mut value)).then_some(value)
}

pub fn bytes(space: &dyn AddressSpace, address: u64, count: usize) -> Option<Vec<u8>> {
    let mut bytes = vec![0; count];
    space.read(address, &mut bytes).then_some(bytes)
}

/// What was read, in the order in which it was asked for.
pub struct Batch {
    bytes: Vec<u8>,
    /// Each one's joined piece, and its place among the bytes.
    wanted: Vec<(usize, Range<usize>)>,
    is_read: Vec<bool>,
}

impl Batch {
    /// Each piece is an address and a length.
    pub fn read(space: &dyn AddressSpace, pieces: impl IntoIterator<Item = (u64, usize)>) -> Self {
        let (mut joined, mut wanted, mut total) = (Vec::<(u64, usize)>::new(), Vec::new(), 0);
        for (address, bytes) in pieces {
            let gap = |&&mut (start, length): &&mut (u64, usize)| {
                let gap = address.checked_sub(start.checked_add(length as u64)?)?;
                (gap <= MAX_GAP_BYTES && length < MAX_JOINED_BYTES).then_some(gap as usize)
            };
            match joined.last_mut().and_then(|last| Some((gap(&last)?, last))) {
                Some((gap, last)) => (last.1, total) = (last.1 + gap + bytes, total + gap),
                None => joined.push((address, bytes)),
            }
            wanted.push((joined.len() - 1, total..total + bytes));
            total += bytes;
        }
        let (mut bytes, mut is_read) = (vec![0; total], Vec::with_capacity(joined.len()));
        let mut rest = &mut bytes[..];
        while is_read.len() < joined.len() {
            let pieces = &joined[is_read.len()..];
            let count = space.read_pieces(pieces, rest);
            // Only one that fails as the first of a call is known to be unreadable.
            let passed = &pieces[..count.max(1)];
            is_read.extend(passed.iter().map(|_| count > 0));
            rest = &mut rest[passed.iter().map(|it| it.1).sum()..];
        }
        Self { bytes, wanted, is_read }
    }

    pub fn get(&self, nth: usize) -> Option<&[u8]> {
        let (piece, place) = self.wanted.get(nth)?;
        self.is_read[*piece].then(|| &self.bytes[place.clone()])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_piece_has_its_own_bytes_whatever_fails_beside_it() {
        let memory = Vec::from_iter((0..4_000_000u32).map(|it| (it % 251) as u8));
        let mut offsets = Vec::from_iter([0, 8, 600, 4, 5000].map(Some));
        offsets.extend([None, None].into_iter().chain((0..1500).map(|it| Some(it * 2000))));
        let address = |offset: &Option<usize>| offset.map_or(8, |it| memory[it..].as_ptr() as u64);
        let pieces = offsets.iter().map(|it| (address(it), 8));
        let batch = Batch::read(&LiveProcess(std::process::id()), pieces);
        for (nth, offset) in offsets.iter().enumerate() {
            assert_eq!(batch.get(nth), offset.map(|it| &memory[it..it + 8]), "piece {nth}");
        }
    }
}
