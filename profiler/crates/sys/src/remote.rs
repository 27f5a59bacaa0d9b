//! Reading many pieces of another process's memory in one system call, without stopping it.

use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;
use std::io::{self, IoSliceMut};

/// The kernel takes no more in one call.
pub const MAX_PIECES: usize = 1024;

/// Lays the pieces, each an address and a length, end to end. Returns how many bytes came before the first
/// that could not be read.
pub fn read(pid: u32, pieces: &[(u64, usize)], into: &mut [u8]) -> io::Result<usize> {
    let piece = |&(address, len): &(u64, usize)| RemoteIoVec { base: address as usize, len };
    let pieces = Vec::from_iter(pieces.iter().map(piece));
    Ok(process_vm_readv(Pid::from_raw(pid as i32), &mut [IoSliceMut::new(into)], &pieces)?)
}
