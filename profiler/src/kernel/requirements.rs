//! What recording needs of the machine. Each check gives what it found, or the cause and the cure.

use anyhow::{Context, Result, anyhow, bail, ensure};
use std::fs;

pub const BTF_PATH: &str = "/sys/kernel/btf/vmlinux";
const OLDEST_KERNEL: (u32, u32) = (6, 1);

const CAP_SYS_ADMIN: u32 = 21;
const NEEDED: [(&str, u32); 2] = [("CAP_BPF", 39), ("CAP_PERFMON", 38)];
pub const PRIVILEGE_CURE: &str = "Run hotwait with sudo; `record` and `top` also take --sudo, which raises only the \
    recorder. In a container, add CAP_BPF, CAP_PERFMON, CAP_SYS_PTRACE and CAP_SYSLOG.";

pub fn check_all() -> Result<()> {
    kernel().and_then(|_| proc()).and_then(|_| btf()).and_then(|_| privileges()).map(drop)
}

pub fn kernel_release() -> String {
    let names = nix::sys::utsname::uname();
    names.map(|names| names.release().to_string_lossy().into_owned()).unwrap_or_default()
}

pub fn kernel_version() -> (u32, u32) {
    let release = kernel_release();
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(|n| n.parse().unwrap_or(0));
    (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
}

pub fn kernel() -> Result<String> {
    ensure!(
        cfg!(any(target_arch = "x86_64", target_arch = "aarch64")),
        "hotwait records only on x86-64 and arm64\n  Reports work here: record on such a machine."
    );
    let release = kernel_release();
    let (major, minor) = OLDEST_KERNEL;
    ensure!(
        kernel_version() >= OLDEST_KERNEL,
        "Linux {release} is too old: the probes need {major}.{minor} or later\n  \
         Upgrade the kernel. Debian 12 and Ubuntu 24.04 have one that serves."
    );
    Ok(format!("Linux {release}"))
}

pub fn btf() -> Result<String> {
    fs::metadata(BTF_PATH).map_err(|error| {
        anyhow!(
            "this kernel gives no BTF, from which the probes learn its structs ({BTF_PATH}: {error})\n  \
             Use a kernel built with CONFIG_DEBUG_INFO_BTF=y, as distributions' are. In a \
             container, mount the host's /sys/kernel/btf."
        )
    })?;
    Ok(format!("BTF at {BTF_PATH}"))
}

pub fn proc() -> Result<String> {
    let own = fs::read_link("/proc/self").ok();
    ensure!(
        own.is_some_and(|pid| pid == std::process::id().to_string()),
        "/proc is missing, or shows another PID namespace than hotwait's\n  \
         Mount this namespace's own, as `unshare --mount-proc` does."
    );
    Ok("/proc shows this PID namespace".to_owned())
}

pub fn privileges() -> Result<String> {
    let status = crate::process::procfs::status_field("self", "CapEff");
    let held = status.and_then(|bits| u64::from_str_radix(&bits, 16).ok());
    let held = held.context("can't read /proc/self/status")?;
    let lacks = |bit: u32| held & (1 << bit | 1 << CAP_SYS_ADMIN) == 0;
    let missing: Vec<_> =
        NEEDED.iter().filter(|(_, bit)| lacks(*bit)).map(|(name, _)| *name).collect();
    if !missing.is_empty() {
        bail!(
            "too few privileges to load the probes: this process lacks {}\n  {PRIVILEGE_CURE}",
            missing.join(" and ")
        );
    }
    Ok("CAP_BPF and CAP_PERFMON are held".to_owned())
}

pub fn uprobes() -> Result<String> {
    ensure!(
        fs::metadata(super::uprobes::PMU_TYPE).is_ok(),
        "this kernel has no uprobes, which --alloc and --time-calls need\n  Use one built with CONFIG_UPROBE_EVENTS=y, as distributions' are."
    );
    Ok("the kernel has uprobes, for --alloc and --time-calls".to_owned())
}

pub fn sysctl(name: &str) -> Option<i64> {
    fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?.trim().parse().ok()
}
