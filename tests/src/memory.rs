//! How much memory a recorder has.

use std::collections::BTreeMap;
use std::fs;

fn kilobytes(line: &str, name: &str) -> Option<u64> {
    line.strip_prefix(name)?.trim().strip_suffix(" kB")?.parse().ok()
}

/// Its resident pages, and all of its BPF maps and programs. A map that is also mapped counts once.
pub fn memory_with_maps(pid: u32) -> u64 {
    let (mut resident, mut is_map) = (0, false);
    for line in fs::read_to_string(format!("/proc/{pid}/smaps")).unwrap().lines() {
        if line.split(' ').next().is_some_and(|first| first.contains('-')) {
            is_map = line.ends_with("bpf-map");
        }
        resident += kilobytes(line, "Rss:").filter(|_| !is_map).unwrap_or(0) << 10;
    }
    resident + bpf_objects(pid).values().sum::<u64>()
}

/// Each as `map ID` or `prog ID`, with its bytes.
pub fn bpf_objects(pid: u32) -> BTreeMap<String, u64> {
    let describe = |entry: fs::DirEntry| {
        let about = fs::read_to_string(entry.path()).ok()?;
        let field = |name| {
            about.lines().find_map(|line| line.strip_prefix(name)?.trim().parse::<u64>().ok())
        };
        let name = field("map_id:")
            .map(|id| format!("map {id}"))
            .or(field("prog_id:").map(|id| format!("prog {id}")));
        name.zip(field("memlock:"))
    };
    fs::read_dir(format!("/proc/{pid}/fdinfo")).unwrap().flatten().filter_map(describe).collect()
}
