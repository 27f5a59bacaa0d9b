//! Draining a map of sample counts in batches, which aya has no call for.

use super::syscall::{bpf, empty_attributes};
use aya_obj::generated::bpf_cmd;
use bytemuck::Zeroable;
use hotwait_common::message::SampleKey;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

const BATCH: usize = 1024;

/// # Safety
/// `map` must be a hash map from [`SampleKey`] to `u64`.
pub(super) unsafe fn drain(map: BorrowedFd) -> io::Result<Vec<(SampleKey, u64)>> {
    let (mut keys, mut values) = (vec![SampleKey::zeroed(); BATCH], vec![0u64; BATCH]);
    let mut drained = Vec::new();
    let mut bucket = 0u64;
    loop {
        let mut attributes = empty_attributes();
        attributes.batch.in_batch = &raw mut bucket as u64;
        attributes.batch.out_batch = &raw mut bucket as u64;
        attributes.batch.keys = keys.as_mut_ptr() as u64;
        attributes.batch.values = values.as_mut_ptr() as u64;
        attributes.batch.count = BATCH as u32;
        attributes.batch.map_fd = map.as_raw_fd() as u32;
        // SAFETY: the buffers hold `count` of the map's entries, and the call says how many it wrote.
        let (result, count) = unsafe {
            (bpf(bpf_cmd::BPF_MAP_LOOKUP_AND_DELETE_BATCH, &mut attributes), attributes.batch.count)
        };
        let is_last = match result {
            Ok(_) => false,
            Err(error) if error.kind() == io::ErrorKind::NotFound => true,
            Err(error) => return Err(error),
        };
        drained.extend(keys.iter().copied().zip(values.iter().copied()).take(count as usize));
        if is_last {
            return Ok(drained);
        }
    }
}
