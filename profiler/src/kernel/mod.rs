//! Everything that talks to the kernel directly, and so all of hotwait's unsafe code.

pub mod btf;
pub mod clock;
pub mod counters;
mod counts;
pub mod descriptors;
mod features;
mod hooks;
pub mod inherited;
pub mod launch;
mod load;
mod multi;
pub mod offsets;
mod perf;
pub mod probes;
mod relay;
pub mod requirements;
pub mod rows;
pub mod shared;
pub mod sideband;
pub mod signals;
pub mod uprobes;
mod witness;

use nix::time::{ClockId, clock_gettime};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::LazyLock;
use std::time::Duration;
use tokio::io::{Interest, unix::AsyncFd};

/// The probes' clock. A time namespace shifts a process's monotonic clock, but not the kernel's.
pub fn now_ns() -> u64 {
    static SHIFT_NS: LazyLock<i64> = LazyLock::new(|| time_namespace_shift_ns().unwrap_or(0));
    read_clock(ClockId::CLOCK_MONOTONIC).wrapping_add_signed(-*SHIFT_NS)
}

/// A time of day in the past, such as a file's, by the probes' clock.
pub fn time_of(unix_ns: i64) -> u64 {
    let age_ns = read_clock(ClockId::CLOCK_REALTIME).saturating_sub(unix_ns.max(0) as u64);
    now_ns().saturating_sub(age_ns)
}

/// With the time for which the machine was suspended.
pub fn since_boot_ns() -> u64 {
    read_clock(ClockId::CLOCK_BOOTTIME)
}

/// The CPU time of all of this process's threads.
pub fn own_cpu_ns() -> u64 {
    read_clock(ClockId::CLOCK_PROCESS_CPUTIME_ID)
}

fn read_clock(clock: ClockId) -> u64 {
    clock_gettime(clock).map_or(0, |time| Duration::from(time).as_nanos() as u64)
}

fn time_namespace_shift_ns() -> Option<i64> {
    let offsets = std::fs::read_to_string("/proc/self/timens_offsets").ok()?;
    let line = offsets.lines().find_map(|line| line.strip_prefix("monotonic"))?;
    let mut numbers = line.split_whitespace().map(|number| number.parse::<i64>().ok());
    numbers.next()??.checked_mul(1_000_000_000)?.checked_add(numbers.next()??)
}

/// Lets the runtime wait for a descriptor to become readable.
pub fn watch(descriptor: BorrowedFd) -> io::Result<AsyncFd<OwnedFd>> {
    let own = descriptor.try_clone_to_owned()?;
    // SAFETY: an `OwnedFd` stays open, and the same, for as long as it is owned.
    Ok(unsafe { AsyncFd::register_with_interest(own, Interest::READABLE) }?)
}

/// Becomes readable when the process has ended.
pub fn exit_notice(pid: u32) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: the call takes no pointers, and returns a new descriptor.
    watch(unsafe { own_descriptor(libc::syscall(libc::SYS_pidfd_open, pid, 0) as i32) }?.as_fd())
}

/// # Safety
/// `result` must come straight from a system call that returns a new descriptor.
unsafe fn own_descriptor(result: i32) -> io::Result<OwnedFd> {
    if result < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: nothing else owns it yet.
    Ok(unsafe { OwnedFd::from_raw_fd(result) })
}

/// A file's size and time of change, without a word to its file system's server.
pub fn cached_status(file: BorrowedFd) -> io::Result<libc::statx> {
    let flags = libc::AT_EMPTY_PATH | libc::AT_STATX_DONT_SYNC;
    // SAFETY: `statx` is plain data, which the call fills.
    unsafe {
        let mut found: libc::statx = std::mem::zeroed();
        let result = libc::statx(
            file.as_raw_fd(),
            c"".as_ptr(),
            flags,
            libc::STATX_SIZE | libc::STATX_MTIME | libc::STATX_NLINK,
            &mut found,
        );
        if result < 0 { Err(io::Error::last_os_error()) } else { Ok(found) }
    }
}

/// Call this before any thread starts. glibc would give each a heap of its own, whose top it never trims.
pub fn share_one_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call has no preconditions.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

/// glibc keeps what is freed in the midst of its heap.
pub fn give_back_freed_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call has no preconditions.
    unsafe {
        libc::malloc_trim(0);
    }
}

pub fn page_bytes() -> usize {
    // SAFETY: the call has no preconditions, and never fails for this name.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// # Safety
/// `call` must be the command's part of `bpf_attr`, its pointers valid, and the result a descriptor.
unsafe fn bpf_descriptor<T>(command: libc::c_long, mut call: T) -> io::Result<OwnedFd> {
    // SAFETY: the caller vouches for it.
    unsafe {
        own_descriptor(libc::syscall(libc::SYS_bpf, command, &raw mut call, size_of::<T>()) as i32)
    }
}

pub fn online_cpus() -> u32 {
    aya::util::online_cpus().map_or(1, |cpus| cpus.len() as u32)
}

pub fn utc_offset_seconds() -> i32 {
    // SAFETY: `tm` is plain data, which the call fills from the current time.
    unsafe {
        let mut local: libc::tm = std::mem::zeroed();
        libc::localtime_r(&libc::time(std::ptr::null_mut()), &mut local);
        local.tm_gmtoff as i32
    }
}
