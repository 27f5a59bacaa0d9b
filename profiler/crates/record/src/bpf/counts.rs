//! Draining a map of sample counts in batches, which aya has no call for.

use bytemuck::Zeroable;
use hotwait_common::message::SampleKey;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

const BPF_MAP_LOOKUP_AND_DELETE_BATCH: libc::c_long = 25;
const BATCH: usize = 1024;

/// The `batch` member of `bpf_attr`.
#[repr(C)]
#[derive(Default)]
struct BatchCall {
    resume_from: u64,
    stopped_at: u64,
    keys: u64,
    values: u64,
    count: u32,
    map: u32,
    element_flags: u64,
    flags: u64,
}

/// # Safety
/// `map` must be a hash map from [`SampleKey`] to `u64`.
pub(super) unsafe fn drain(map: BorrowedFd) -> io::Result<Vec<(SampleKey, u64)>> {
    let (mut keys, mut values) = (vec![SampleKey::zeroed(); BATCH], vec![0u64; BATCH]);
    let mut drained = Vec::new();
    let mut bucket = 0u64;
    loop {
        let mut call = BatchCall {
            resume_from: &raw mut bucket as u64,
            stopped_at: &raw mut bucket as u64,
            keys: keys.as_mut_ptr() as u64,
            values: values.as_mut_ptr() as u64,
            count: BATCH as u32,
            map: map.as_raw_fd() as u32,
            ..BatchCall::default()
        };
        let (command, bytes) = (BPF_MAP_LOOKUP_AND_DELETE_BATCH, size_of::<BatchCall>());
        // SAFETY: the buffers hold `count` of the map's entries, and outlive the call.
        let failed = unsafe { libc::syscall(libc::SYS_bpf, command, &raw mut call, bytes) } < 0;
        let error = io::Error::last_os_error();
        // The last batch comes with ENOENT.
        if failed && error.kind() != io::ErrorKind::NotFound {
            return Err(error);
        }
        drained.extend(keys.iter().copied().zip(values.iter().copied()).take(call.count as usize));
        if failed {
            return Ok(drained);
        }
    }
}
