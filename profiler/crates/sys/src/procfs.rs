//! Reading /proc. Paths and names in it are bytes, which rules out the usual libraries.

use crate::clock::{now_ns, since_boot_ns};
use crate::region::{FileId, Region};
use rustix::fs::makedev;
use rustix::process::Signal;
use std::fmt::Display;
use std::io::Read;
use std::{fs, io};

const TICK_NS: u64 = 10_000_000;

pub fn status_field(process: impl Display, name: &str) -> Option<String> {
    let status = fs::read(format!("/proc/{process}/status")).ok()?;
    let status = hotwait_text::decode(&status);
    let value = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    Some(value.trim().to_owned())
}

/// Whether one of its masks, such as `SigIgn`, holds the signal.
pub fn signal_in_mask(process: impl Display, mask: &str, signal: Signal) -> bool {
    let mask = status_field(process, mask).and_then(|bits| u64::from_str_radix(&bits, 16).ok());
    mask.unwrap_or(0) >> (signal.as_raw() - 1) & 1 != 0
}

/// A number in `/proc/sys/kernel`.
pub fn sysctl(name: &str) -> Option<i64> {
    fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?.trim().parse().ok()
}

/// One of the numbers in its `stat`, as proc(5) counts the fields.
pub fn stat_field(process: impl Display, number: usize) -> Option<u64> {
    let stat = fs::read(format!("/proc/{process}/stat")).ok()?;
    // The second is its name, which may hold anything.
    let after_name = str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?;
    after_name.split_whitespace().nth(number.checked_sub(3)?)?.parse().ok()
}

/// In ticks since boot, and by the probes' clock.
pub fn start_of(pid: u32) -> Option<(u64, u64)> {
    const START_TIME: usize = 22;
    let ticks = stat_field(pid, START_TIME)?;
    let age_ns = since_boot_ns().saturating_sub(ticks.saturating_mul(TICK_NS));
    Some((ticks, now_ns().saturating_sub(age_ns)))
}

/// Its arguments, each with its NUL, up to one byte more than `most`.
pub fn command_line(pid: u32, most: usize) -> io::Result<Vec<u8>> {
    let mut arguments = Vec::new();
    fs::File::open(format!("/proc/{pid}/cmdline"))?
        .take(most as u64 + 1)
        .read_to_end(&mut arguments)?;
    Ok(arguments)
}

/// It leads to the very file that is mapped there.
pub fn mapped_file(tid: u32, addresses: &std::ops::Range<u64>) -> std::path::PathBuf {
    format!("/proc/{tid}/map_files/{:x}-{:x}", addresses.start, addresses.end).into()
}

pub fn peak_rss_bytes(pid: u32) -> Option<u64> {
    status_bytes(pid, "VmHWM")
}

/// The pids of the processes that wait for a file lock, each with that of a holder.
pub fn file_lock_waits() -> Vec<(u32, u32)> {
    waits_in_locks(&fs::read_to_string("/proc/locks").unwrap_or_default())
}

/// A holder's line is followed by those of its waiters, which have an arrow.
fn waits_in_locks(text: &str) -> Vec<(u32, u32)> {
    let mut holder = None;
    let wait = |line: &str| {
        let pid =
            line.split_whitespace().filter(|it| *it != "->").nth(4).and_then(|it| it.parse().ok());
        if line.contains("->") {
            return pid.zip(holder);
        }
        holder = pid;
        None
    };
    text.lines().filter_map(wait).collect()
}

/// It is the same until the host restarts; empty where it can't be read.
pub fn boot_id() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().to_owned()
}

/// Of all CPUs, since boot.
pub fn context_switches() -> Option<u64> {
    fs::read_to_string("/proc/stat")
        .ok()?
        .lines()
        .find_map(|line| line.strip_prefix("ctxt ")?.parse().ok())
}

pub fn status_bytes(process: impl Display, name: &str) -> Option<u64> {
    status_field(process, name)?.strip_suffix(" kB")?.parse::<u64>().ok()?.checked_mul(1024)
}

/// The time that the hypervisor has kept from all CPUs since boot.
pub fn steal_ns() -> Option<u64> {
    let stat = io::BufReader::new(fs::File::open("/proc/stat").ok()?);
    let totals = io::BufRead::lines(stat).next()?.ok()?;
    totals.split_whitespace().nth(8)?.parse::<u64>().ok()?.checked_mul(TICK_NS)
}

/// A process's executable ranges, and the thread that showed them: a leader that has exited
/// shows none. Code that may be a copy comes with the files on either side of it.
pub type Regions = io::Result<(u32, Vec<Region>)>;

pub fn regions(pid: u32) -> Regions {
    let read = |tid: u32| -> io::Result<Vec<Region>> {
        let maps = fs::read(format!("/proc/{tid}/maps"))?;
        Ok(code_in(&maps))
    };
    let of_leader = read(pid)?;
    if !of_leader.is_empty() {
        return Ok((pid, of_leader));
    }
    let threads = fs::read_dir(format!("/proc/{pid}/task"))?;
    let mut threads = threads.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let found = threads.find_map(|tid| Some((tid, read(tid).ok().filter(|it| !it.is_empty())?)));
    found.ok_or(io::ErrorKind::NotFound.into())
}

fn code_in(maps: &[u8]) -> Vec<Region> {
    let (mut found, mut last_file, mut follows_copy) = (Vec::new(), None, false);
    let as_neighbour = |file| Region { is_code: false, ..file };
    for line in maps.split(|byte| *byte == b'\n') {
        let Some(region) = parse_region(line) else { continue };
        let has_no_name = region.is_anonymous() || line.ends_with(b" (deleted)");
        if region.is_code && has_no_name && !region.is_kernel_mapping() {
            found.extend(last_file.take().map(as_neighbour));
            follows_copy = true;
        } else if !region.is_anonymous() {
            found.extend(std::mem::take(&mut follows_copy).then(|| as_neighbour(region.clone())));
            last_file = Some(region.clone());
        }
        found.extend(region.is_code.then_some(region));
    }
    found
}

fn parse_region(line: &[u8]) -> Option<Region> {
    let mut fields = line.splitn(6, |byte| *byte == b' ');
    let mut next = || str::from_utf8(fields.next()?).ok();
    let hex = |digits: &str| u64::from_str_radix(digits, 16).ok();
    let (start, end) = next()?.split_once('-')?;
    let is_code = next()?.contains('x');
    let file_offset = hex(next()?)?;
    let (major, minor) = next()?.split_once(':')?;
    let device = makedev(hex(major)? as u32, hex(minor)? as u32);
    let identity = FileId::Inode { device, number: next()?.parse().ok()? };
    let path = fields.next().unwrap_or_default().trim_ascii_start();
    // A newline is the one byte that the kernel escapes here.
    let path = regex::bytes::Regex::replace_all(&NEWLINE, path, &b"\n"[..]);
    Some(Region { is_code, ..Region::new(hex(start)?..hex(end)?, file_offset, identity, &path) })
}

static NEWLINE: std::sync::LazyLock<regex::bytes::Regex> =
    std::sync::LazyLock::new(|| regex::bytes::Regex::new(r"\\012").expect("a valid pattern"));

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_waiter_for_a_file_lock_has_its_holder() {
        let text = "1: FLOCK  ADVISORY  WRITE 10 08:01:5 0 EOF\n\
            1: -> FLOCK  ADVISORY  WRITE 11 08:01:5 0 EOF\n\
            1:  -> FLOCK  ADVISORY  WRITE 12 08:01:5 0 EOF\n\
            2: OFDLCK ADVISORY  WRITE -1 08:01:6 0 9\n\
            2: -> POSIX  ADVISORY  READ 13 08:01:6 0 9\n";
        assert_eq!(waits_in_locks(text), [(11, 10), (12, 10)]);
    }

    #[test]
    fn paths_keep_their_bytes() {
        let line = b"7f00-7fff r-xp 00001000 fe:01 42     /a b/gr\xf6\xdfe\\012/x (deleted)";
        let identity = FileId::Inode { device: makedev(0xfe, 1), number: 42 };
        let expected = Region::new(0x7f00..0x7fff, 0x1000, identity, b"/a b/gr\xf6\xdfe\n/x");
        assert_eq!(parse_region(line), Some(expected));
        assert_eq!(code_in(b"7f00-7fff rw-p 00000000 00:00 0 "), []);
    }
}
