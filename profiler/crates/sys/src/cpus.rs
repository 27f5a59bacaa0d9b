//! The machine's CPUs.

use anyhow::{Context, Result};

/// Their numbers, with those that this process may not run on, which some C libraries leave out.
pub fn online() -> Result<Vec<u32>> {
    const LIST: &str = "/sys/devices/system/cpu/online";
    let list = std::fs::read_to_string(LIST).context("can't list the CPUs: mount /sys")?;
    let mut cpus = Vec::new();
    for range in list.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cpus.extend(first.parse::<u32>().context(LIST)?..=last.parse().context(LIST)?);
    }
    Ok(cpus)
}

/// How many are online, for sizing budgets. One, if they can't be listed.
pub fn count() -> u32 {
    online().map_or(1, |cpus| cpus.len() as u32)
}
