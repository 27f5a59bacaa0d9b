//! What recording needs of the machine. Each check gives what it found, or the cause and the cure.

use super::btf::Btf;
use super::features;
use anyhow::{Context, Result, anyhow, bail, ensure};
use hotwait_sys::descriptors;
use std::fs;

pub const BTF_PATH: &str = "/sys/kernel/btf/vmlinux";

const CAP_SYS_ADMIN: u32 = 21;
const NEEDED: [(&str, u32); 2] = [("CAP_BPF", 39), ("CAP_PERFMON", 38)];
pub const PRIVILEGE_CURE: &str = "Run hotwait with sudo; `record` and `top` also take --sudo, which raises only the \
    recorder. In a container, add CAP_BPF, CAP_PERFMON, CAP_SYS_PTRACE and CAP_SYSLOG.";

pub const ALL: [fn() -> Result<String>; 4] = [kernel, proc, privileges, descriptors::check];

pub fn check_all() -> Result<()> {
    ALL.iter().try_for_each(|check| check().map(drop))
}

pub fn kernel_release() -> String {
    let names = nix::sys::utsname::uname();
    names.map(|names| names.release().to_string_lossy().into_owned()).unwrap_or_default()
}

fn kernel() -> Result<String> {
    ensure!(
        cfg!(any(target_arch = "x86_64", target_arch = "aarch64")),
        "hotwait records only on x86-64 and arm64\n  Reports work here: record on such a machine."
    );
    let data = fs::read(BTF_PATH).map_err(|error| {
        anyhow!(
            "this kernel gives no BTF, from which the probes learn its structs ({BTF_PATH}: {error})\n  \
             Use a kernel built with CONFIG_DEBUG_INFO_BTF=y, as distributions' are. In a \
             container, mount the host's /sys/kernel/btf."
        )
    })?;
    let btf =
        Btf::parse(&data).with_context(|| format!("can't read the kernel's BTF at {BTF_PATH}"))?;
    let (release, missing) = (kernel_release(), features::missing(&btf));
    ensure!(
        missing.is_empty(),
        "Linux {release} lacks what the probes need: {}\n  Upgrade the kernel. Linux 6.1 and later \
         have all of it, as do Debian 12 and Ubuntu 24.04.",
        missing.join(", ")
    );
    Ok(format!("Linux {release} has BTF, and the BPF features that the probes need"))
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
    let status = hotwait_sys::procfs::status_field("self", "CapEff");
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
