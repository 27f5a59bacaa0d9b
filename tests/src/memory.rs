//! How much memory a recorder has, with the workers that it starts.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;

fn kilobytes(line: &str, name: &str) -> Option<u64> {
    line.strip_prefix(name)?.trim().strip_suffix(" kB")?.parse().ok()
}

/// Of a file in /proc that has such a line. A process that has ended has none.
fn bytes_in(pid: u32, file: &str, name: &str) -> u64 {
    let text = fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default();
    text.lines().filter_map(|line| kilobytes(line, name)).sum::<u64>() << 10
}

pub fn children(pid: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists: String =
        threads.filter_map(|it| fs::read_to_string(it.path().join("children")).ok()).collect();
    lists.split_whitespace().map(|it| it.parse().unwrap()).collect()
}

/// The resident bytes of its descendants that run the same program, less the pages of files that
/// they share with it.
fn resident_of_workers(pid: u32) -> u64 {
    let program =
        |pid| fs::metadata(format!("/proc/{pid}/exe")).ok().map(|it| (it.dev(), it.ino()));
    let resident = |worker| {
        let [all, shared] =
            ["Rss:", "Shared_Clean:"].map(|it| bytes_in(worker, "smaps_rollup", it));
        all.saturating_sub(shared) + resident_of_workers(worker)
    };
    children(pid).into_iter().filter(|it| program(*it) == program(pid)).map(resident).sum()
}

pub fn resident_with_workers(pid: u32) -> u64 {
    bytes_in(pid, "status", "VmRSS:") + resident_of_workers(pid)
}

/// Its and its workers' resident pages, and all of its BPF maps and programs. A map that is also mapped counts once.
pub fn memory_with_maps(pid: u32) -> u64 {
    let (mut resident, mut is_map) = (0, false);
    for line in fs::read_to_string(format!("/proc/{pid}/smaps")).unwrap().lines() {
        if line.split(' ').next().is_some_and(|first| first.contains('-')) {
            is_map = line.ends_with("bpf-map");
        }
        resident += kilobytes(line, "Rss:").filter(|_| !is_map).unwrap_or(0) << 10;
    }
    resident + resident_of_workers(pid) + bpf_objects(pid).values().sum::<u64>()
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
