//! What differs between the architectures. Both files define the same names, and those of the
//! machine that is recorded are exported here.

pub mod arm64;
mod register;
mod syscalls;
pub mod x86_64;

pub use register::Register;
pub use syscalls::FileCall;

#[cfg(any(target_arch = "aarch64", bpf_target_arch = "aarch64"))]
pub use arm64::*;
#[cfg(not(any(target_arch = "aarch64", bpf_target_arch = "aarch64")))]
pub use x86_64::*;

/// The same on both.
pub const MAP_ANONYMOUS: u64 = 0x20;
