//! How the unwinder reads a process: live in the probes, and from a copy in the recorder.

use crate::frame::Incomplete;

pub trait Memory {
    fn word(&self, address: u64) -> Result<u64, Incomplete>;

    /// The bytes at an instruction; 0 where they are not to be had.
    #[inline(always)]
    fn code(&self, address: u64) -> u64 {
        self.word(address).unwrap_or(0)
    }
}
