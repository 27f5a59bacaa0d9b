//! How the unwinder reads a process: live in the probes, and from a copy in the recorder.

use crate::frame::Incomplete;

pub trait Memory {
    fn word(&self, address: u64) -> Result<u64, Incomplete>;

    /// A word of the stack; 0 where it can't be read.
    #[inline(always)]
    fn slot(&self, address: u64) -> u64 {
        self.word(address).unwrap_or(0)
    }

    /// The same for a word that lies elsewhere, and so is in no copy of the stack.
    #[inline(always)]
    fn peek(&self, address: u64) -> u64 {
        self.slot(address)
    }

    /// The same, with a field that is smaller than a word in the low bits.
    #[inline(always)]
    fn field(&self, base: u64, offset: u16) -> u64 {
        self.peek(base.wrapping_add(offset.into()))
    }

    /// Several slots in a row. A probe reads them at the cost of one.
    #[inline(always)]
    fn slots(&self, address: u64, into: &mut [u64]) {
        (0..).zip(into).for_each(|(nth, word)| *word = self.slot(address.wrapping_add(8 * nth)));
    }

    /// The same for words that lie elsewhere.
    #[inline(always)]
    fn peek_all(&self, address: u64, into: &mut [u64]) {
        (0..).zip(into).for_each(|(nth, word)| *word = self.peek(address.wrapping_add(8 * nth)));
    }

    /// The bytes at an instruction; 0 where they are not to be had.
    #[inline(always)]
    fn code(&self, address: u64) -> u64 {
        self.word(address).unwrap_or(0)
    }
}
