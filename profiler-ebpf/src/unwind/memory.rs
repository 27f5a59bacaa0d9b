//! The process's memory, as the unwinder's steps read it.

use crate::kernel::source::StackSource;
use hotwait_common::frame::Incomplete;
use hotwait_common::unwind::Memory;

pub struct UserMemory<S>(pub S);

impl<S: StackSource> Memory for UserMemory<S> {
    #[inline(always)]
    fn word(&self, address: u64) -> Result<u64, Incomplete> {
        let mut word = 0u64;
        let is_read = self.0.read_user((&raw mut word).cast(), 8, address);
        if is_read { Ok(word) } else { Err(Incomplete::UnreadableStack) }
    }

    /// With no branch for the verifier to follow.
    #[inline(always)]
    fn slot(&self, address: u64) -> u64 {
        self.0.word(address, 0)
    }

    /// One that fails leaves zeros.
    #[inline(always)]
    fn slots(&self, address: u64, into: &mut [u64]) {
        self.0.read_user(into.as_mut_ptr().cast(), size_of_val(into) as u32, address);
    }

    #[inline(always)]
    fn peek_all(&self, address: u64, into: &mut [u64]) {
        self.slots(address, into);
    }
}
