//! Atomic operations on map memory.

use core::intrinsics::{AtomicOrdering::SeqCst, atomic_cxchg, atomic_xadd};

/// Returns the value before.
#[inline(always)]
pub fn add(word: &mut u64, amount: u64) -> u64 {
    // SAFETY: the reference is valid and aligned.
    unsafe { atomic_xadd::<u64, u64, { SeqCst }>(word, amount) }
}

#[inline(always)]
pub fn replace_if(word: &mut u64, expected: u64, new: u64) -> bool {
    // SAFETY: the reference is valid and aligned.
    unsafe { atomic_cxchg::<u64, { SeqCst }, { SeqCst }>(word, expected, new).1 }
}

/// Reads a word that another CPU may change, afresh.
#[inline(always)]
pub fn load(word: &u64) -> u64 {
    // SAFETY: the reference is valid and aligned.
    unsafe { core::ptr::read_volatile(word) }
}
