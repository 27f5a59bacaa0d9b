//! The clocks.

use rustix::time::{ClockId, clock_gettime};
use std::sync::LazyLock;
use std::time::Duration;

/// The probes' clock. A time namespace shifts a process's monotonic clock, but not the kernel's.
pub fn now_ns() -> u64 {
    static SHIFT_NS: LazyLock<i64> = LazyLock::new(|| time_namespace_shift_ns().unwrap_or(0));
    read_clock(ClockId::Monotonic).wrapping_add_signed(-*SHIFT_NS)
}

/// A time of day in the past, such as a file's, by the probes' clock.
pub fn time_of(unix_ns: i64) -> u64 {
    let age_ns = read_clock(ClockId::Realtime).saturating_sub(unix_ns.max(0) as u64);
    now_ns().saturating_sub(age_ns)
}

/// With the time for which the machine was suspended.
pub fn since_boot_ns() -> u64 {
    read_clock(ClockId::Boottime)
}

/// The CPU time of all of this process's threads.
pub fn own_cpu_ns() -> u64 {
    read_clock(ClockId::ProcessCPUTime)
}

pub fn thread_cpu_ns() -> u64 {
    read_clock(ClockId::ThreadCPUTime)
}

/// The CPU time of all of another process's threads. `None` if it has ended.
pub fn process_cpu_ns(pid: u32) -> Option<u64> {
    let clock = nix::time::clock_getcpuclockid(nix::unistd::Pid::from_raw(pid as i32)).ok()?;
    Some(Duration::from(clock.now().ok()?).as_nanos() as u64)
}

fn read_clock(clock: ClockId) -> u64 {
    Duration::try_from(clock_gettime(clock)).map_or(0, |time| time.as_nanos() as u64)
}

fn time_namespace_shift_ns() -> Option<i64> {
    let offsets = std::fs::read_to_string("/proc/self/timens_offsets").ok()?;
    let line = offsets.lines().find_map(|line| line.strip_prefix("monotonic"))?;
    let mut numbers = line.split_whitespace().map(|number| number.parse::<i64>().ok());
    numbers.next()??.checked_mul(1_000_000_000)?.checked_add(numbers.next()??)
}

pub fn utc_offset_seconds() -> i32 {
    // SAFETY: `tm` is plain data, which the call fills from the current time.
    unsafe {
        let mut local: libc::tm = std::mem::zeroed();
        libc::localtime_r(&libc::time(std::ptr::null_mut()), &mut local);
        local.tm_gmtoff as i32
    }
}
