//! What differs between the architectures. Both files define the same names, and those of the
//! machine that is recorded are exported here.

pub mod arm64;
pub mod x86_64;

#[cfg(any(target_arch = "aarch64", bpf_target_arch = "aarch64"))]
pub use arm64::*;
#[cfg(not(any(target_arch = "aarch64", bpf_target_arch = "aarch64")))]
pub use x86_64::*;

/// The numbers of the system calls that the probes and the recorder look for.
pub struct Syscalls {
    pub futex: i32,
    pub mmap: i32,
    pub mprotect: i32,
    pub pkey_mprotect: i32,
    pub execve: i32,
    pub execveat: i32,
}
