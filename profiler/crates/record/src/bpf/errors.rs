//! The cures for BPF calls that the kernel refuses.

use anyhow::anyhow;
use rustix::io::Errno;
use std::io;

pub const PRIVILEGE_CURE: &str = "Run hotwait with sudo; `record` and `top` also take --sudo, which runs only the \
    recorder as root. In a container, add CAP_BPF, CAP_PERFMON, CAP_SYS_PTRACE and CAP_SYSLOG.";

/// Names the cure for a failed BPF call. Details, which may hold a verifier's log, show under `-v`.
pub fn explain(what: &str, error: anyhow::Error) -> anyhow::Error {
    log::debug!("{error:#}");
    let cause = error.chain().find_map(|cause| cause.downcast_ref::<io::Error>());
    let reason = cause.map_or_else(|| error.root_cause().to_string(), io::Error::to_string);
    let cure = match cause.and_then(Errno::from_io_error) {
        Some(Errno::PERM) => format!(
            "CAP_BPF and CAP_PERFMON must be the host's, not a user namespace's, and neither \
             seccomp nor kernel lockdown may forbid bpf(2). {PRIVILEGE_CURE}"
        ),
        Some(Errno::NOMEM) => "Free some memory, or raise this cgroup's limit.".to_owned(),
        _ => "Run again with -v for the verifier's log, and report it with `uname -r`.".to_owned(),
    };
    anyhow!("the kernel refused {what}: {}\n  {cure}", reason.lines().next().unwrap_or_default())
}
