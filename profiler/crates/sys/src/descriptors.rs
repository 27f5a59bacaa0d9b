//! The limit on open files, `ulimit -n`.

use anyhow::{Result, ensure};
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The probes' maps, programs and links, the event loop, and the fewest executables that are held.
const FOR_RECORDER: u64 = 92;
/// The clock, and the side-band's two events with the copy that is watched.
const FOR_EACH_CPU: u64 = 4;

/// Each CPU and each executable takes descriptors. A command gets the first limit back.
pub fn raise_limit() {
    let limits = getrlimit(Resource::Nofile);
    // What can't be opened later is reported then.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limits.maximum, ..limits });
}

pub fn limit() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

pub fn open_now() -> u64 {
    std::fs::read_dir("/proc/self/fd").map_or(limit(), |entries| entries.count() as u64 - 1)
}

/// With fewer, a recording would fail at some step or other, or lose names.
pub fn check() -> Result<String> {
    let (limit, cpus) = (limit(), u64::from(crate::cpus::count()));
    let needed = open_now() + FOR_RECORDER + FOR_EACH_CPU * cpus;
    ensure!(
        limit >= needed,
        "`ulimit -n` allows {limit} open files, and recording here takes at least {needed}\n  {}",
        cure()
    );
    Ok(format!("`ulimit -n` allows {limit} open files"))
}

/// An error that came of the limit, with its true cause and cure. Some libraries keep only an error's text.
fn explain(message: &str) -> Option<String> {
    let (before, _) = message.split_once(&Errno::MFILE.to_string())?;
    // After a semicolon comes the cure for some other cause.
    let what = before.split_once("; ").map_or(before.to_owned(), |(what, _)| format!("{what}: "));
    Some(format!(
        "{what}all {} open files that `ulimit -n` allows are in use\n  {}",
        limit(),
        cure()
    ))
}

fn cure() -> String {
    let enough = limit().saturating_mul(2).max(16 * u64::from(crate::cpus::count())).max(4096);
    format!(
        "Raise the hard limit: `ulimit -n {enough}` as root, LimitNOFILE in a systemd unit, or \
         --ulimit nofile for a container."
    )
}

/// An error's message. Any step can run out of descriptors, and would then name a cure of its own that
/// doesn't help.
pub fn describe(error: &anyhow::Error) -> String {
    let message = format!("{error:#}");
    explain(&message).unwrap_or(message)
}
