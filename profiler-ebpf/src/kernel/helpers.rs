//! The clock, random numbers and loops.

use aya_ebpf::helpers::{bpf_get_prandom_u32, bpf_ktime_get_ns, bpf_loop};
use core::ffi::c_void;

pub const CONTINUE: u64 = 0;
pub const BREAK: u64 = 1;

/// A loop whose body the verifier checks once, however often it runs.
#[inline(always)]
pub fn repeat<T>(times: u32, body: extern "C" fn(u64, &mut T) -> u64, context: &mut T) {
    // SAFETY: the kernel calls `body` with `context`, which outlives the loop.
    unsafe { bpf_loop(times, body as *mut c_void, core::ptr::from_mut(context).cast(), 0) };
}

#[inline(always)]
pub fn now_ns() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_ktime_get_ns() }
}

#[inline(always)]
pub fn random() -> u32 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_get_prandom_u32() }
}
