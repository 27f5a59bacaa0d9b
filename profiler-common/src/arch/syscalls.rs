//! System call numbers, which differ between the architectures.

/// Those that the probes and the recorder look for.
pub struct Syscalls {
    pub futex: i32,
    pub mmap: i32,
    pub mprotect: i32,
    pub pkey_mprotect: i32,
    pub execve: i32,
    pub execveat: i32,
    /// `kill` and `tgkill`
    pub kill: [i32; 2],
    /// `wait4` and `waitid`
    pub wait: [i32; 2],
    /// `flock` and `fcntl`
    pub lock_file: [i32; 2],
}

/// How a system call names the files that it may wait for.
#[derive(Clone, Copy)]
pub enum FileCall {
    /// Each of these three takes one descriptor.
    Receive,
    Send,
    Connect,
    Poll,
    Select,
    Epoll,
}
