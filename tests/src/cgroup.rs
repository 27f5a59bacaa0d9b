//! A cgroup beneath the test's own, which is removed with it.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};

const MOUNTS: &str = "/sys/fs/cgroup";

pub struct Cgroup {
    pub folder: PathBuf,
}

/// The test's own folder in the v1 hierarchy of a controller, or else in v2.
fn own_folder(controller: Option<&str>) -> PathBuf {
    let own = fs::read_to_string("/proc/self/cgroup").unwrap();
    let entries = || own.lines().filter_map(|line| line.split_once(':')?.1.split_once(":/"));
    if let Some((names, path)) =
        entries().find(|(names, _)| names.split(',').any(|it| Some(it) == controller))
    {
        return Path::new(MOUNTS).join(names).join(path);
    }
    let mount =
        [Path::new(MOUNTS).join("unified"), MOUNTS.into()].into_iter().find(|it| it.is_dir());
    mount.unwrap().join(entries().find(|(names, _)| names.is_empty()).map_or("", |(_, path)| path))
}

impl Cgroup {
    pub fn new(controller: Option<&str>) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name = format!(
            "hotwait-test-{}-{}",
            std::process::id(),
            COUNT.fetch_add(1, Ordering::Relaxed)
        );
        let folder = own_folder(controller).join(name);
        fs::create_dir(&folder).unwrap();
        Self { folder }
    }

    /// It may run for this much of each tenth of a second.
    pub fn with_quota(us: u64) -> Self {
        let cgroup = Self::new(Some("cpu"));
        let set = |file: &str, value: &str| fs::write(cgroup.folder.join(file), value).unwrap();
        if cgroup.folder.join("cpu.cfs_quota_us").exists() {
            set("cpu.cfs_quota_us", &us.to_string());
        } else {
            // Only the root, or a parent of threaded cgroups, may hold processes and share out CPU.
            if cgroup.folder.join("../cgroup.type").exists() {
                set("cgroup.type", "threaded");
            }
            set("../cgroup.subtree_control", "+cpu");
            set("cpu.max", &format!("{us} 100000"));
        }
        cgroup
    }

    /// By the kernel's own count.
    pub fn throttled_us(&self) -> u64 {
        let counts = fs::read_to_string(self.folder.join("cpu.stat")).unwrap();
        let count =
            |name| counts.lines().find_map(|line| line.strip_prefix(name)?.parse::<u64>().ok());
        count("throttled_usec ").or(count("throttled_time ").map(|ns| ns / 1000)).unwrap()
    }

    /// Makes a cgroup beneath this one.
    pub fn child(&self, path: &str) -> PathBuf {
        fs::create_dir_all(self.folder.join(path)).unwrap();
        self.folder.join(path)
    }

    pub fn move_into(folder: &Path, pid: u32) {
        fs::write(folder.join("cgroup.procs"), pid.to_string()).unwrap();
    }

    /// A line of shell that runs a command in a cgroup.
    pub fn running(folder: &Path, command: &str) -> String {
        format!("sh -c 'echo 0 >\"$0\"/cgroup.procs && exec {command}' '{}'", folder.display())
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        fn remove(folder: &Path) {
            let entries = fs::read_dir(folder).into_iter().flatten().flatten();
            entries.filter(|entry| entry.path().is_dir()).for_each(|entry| remove(&entry.path()));
            // A process that has been killed takes a moment to leave.
            for _ in 0..100 {
                if fs::remove_dir(folder).is_ok() {
                    break;
                }
                std::thread::sleep(std::time::Duration::from_millis(10));
            }
        }
        remove(&self.folder);
    }
}
