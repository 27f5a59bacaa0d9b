//! BPF and perf events, and so all of the recorder's unsafe code.

pub mod btf;
pub mod clock;
pub mod counters;
mod counts;
mod features;
mod hooks;
mod load;
mod multi;
pub mod offsets;
mod perf;
pub mod probes;
pub mod requirements;
pub mod rows;
pub mod shared;
pub mod sideband;
pub mod uprobes;

use hotwait_sys::fd::own_descriptor;
use std::io;
use std::os::fd::OwnedFd;

/// # Safety
/// `call` must be the command's part of `bpf_attr`, its pointers valid, and the result a descriptor.
unsafe fn bpf_descriptor<T>(command: libc::c_long, mut call: T) -> io::Result<OwnedFd> {
    // SAFETY: the caller vouches for it.
    unsafe {
        own_descriptor(libc::syscall(libc::SYS_bpf, command, &raw mut call, size_of::<T>()) as i32)
    }
}
