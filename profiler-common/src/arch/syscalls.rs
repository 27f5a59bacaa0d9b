//! System call numbers, which differ between the architectures.

/// Those that the probes and the recorder look for.
pub struct Syscalls {
    pub futex: i32,
    pub mmap: i32,
    pub mprotect: i32,
    pub pkey_mprotect: i32,
    pub execve: i32,
    pub execveat: i32,
}
