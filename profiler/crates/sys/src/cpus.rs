//! The machine's CPUs.

/// With those that this process may not run on, which some C libraries leave out.
pub fn online_cpus() -> u32 {
    let count = || {
        let list = std::fs::read_to_string("/sys/devices/system/cpu/online").ok()?;
        let in_range = |range: &str| {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            (last.parse::<u32>().ok()? + 1).checked_sub(first.parse().ok()?)
        };
        list.trim().split(',').map(in_range).sum::<Option<u32>>()
    };
    count().unwrap_or(1)
}
