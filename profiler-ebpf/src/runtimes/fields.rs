//! Reading several fields of an interpreter's struct with one call.

use crate::kernel::source::StackSource;
use bytemuck::{Pod, Zeroable};
use core::hint::black_box;

/// The start of a struct, read at once.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Fields([u64; 32]);

impl Fields {
    #[inline(always)]
    pub fn read(&mut self, source: impl StackSource, address: u64, bytes: u32) -> bool {
        source.read_user(self.0.as_mut_ptr().cast(), black_box(bytes) & 255, address)
    }

    /// The field there, in its low bits.
    #[inline(always)]
    pub fn at(&self, offset: u32) -> u64 {
        self.0[black_box(offset as usize / 8) % 32] >> (offset % 8 * 8)
    }
}
