//! What recording needs of the machine. Each check gives what it found, or the cause and the cure.

use super::errors::PRIVILEGE_CURE;
use super::kernel::KernelInfo;
use anyhow::{Context, Result, bail, ensure};
use hotwait_sys::descriptors;
use rustix::thread::{CapabilitySet, capabilities};
use std::fs;

const NEEDED: [(&str, CapabilitySet); 2] =
    [("CAP_BPF", CapabilitySet::BPF), ("CAP_PERFMON", CapabilitySet::PERFMON)];

pub const ALL: [fn() -> Result<String>; 4] = [kernel, proc, privileges, descriptors::check];

pub fn check_all() -> Result<()> {
    ALL.iter().try_for_each(|check| check().map(drop))
}

pub fn kernel_release() -> String {
    hotwait_text::decode(rustix::system::uname().release().to_bytes()).into_owned()
}

fn kernel() -> Result<String> {
    ensure!(
        cfg!(any(target_arch = "x86_64", target_arch = "aarch64")),
        "hotwait records only on x86-64 and arm64\n  Reports work here: record on such a machine."
    );
    let (release, missing) = (kernel_release(), &KernelInfo::get()?.missing_features);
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
    let held = capabilities(None).context("can't read this process's capabilities")?.effective;
    let lacks = |needed| !held.intersects(needed | CapabilitySet::SYS_ADMIN);
    let missing: Vec<_> =
        NEEDED.iter().filter(|(_, needed)| lacks(*needed)).map(|(name, _)| *name).collect();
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
