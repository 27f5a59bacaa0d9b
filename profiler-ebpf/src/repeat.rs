//! Loops whose body the verifier checks once, however often it runs.

use aya_ebpf::helpers::bpf_loop;
use core::ffi::c_void;

pub const GO_ON: u64 = 0;
pub const STOP: u64 = 1;

#[inline(always)]
pub fn repeat<T>(times: u32, body: extern "C" fn(u64, &mut T) -> u64, context: &mut T) {
    // SAFETY: the kernel calls `body` with `context`, which outlives the loop.
    unsafe { bpf_loop(times, body as *mut c_void, core::ptr::from_mut(context).cast(), 0) };
}
