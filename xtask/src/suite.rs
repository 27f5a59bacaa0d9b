//! The linters and the tests.

use crate::shell::{Need, as_root, cargo, install_packages, output, run, say};
use crate::{ebpf, runtimes, toolchain, web};
use anyhow::{Context, Result};
use std::path::PathBuf;

pub const PACKAGES: &[Need] = &[
    ("gcc", "gcc"),
    ("g++", "g++"),
    ("strip", "binutils"),
    ("/var/lib/dpkg/info/libc6-dbg:amd64.list", "libc6-dbg"),
    ("bindfs", "bindfs"),
    ("/usr/sbin/bpftool", "bpftool"),
    ("debuginfod", "debuginfod"),
    ("dwz", "dwz"),
    ("go", "golang-go"),
    ("ip", "iproute2"),
    ("ld.lld", "lld"),
    ("make", "make"),
    ("mold", "mold"),
    ("openssl", "openssl"),
    ("runc", "runc"),
    ("musl-gcc", "musl-tools"),
    ("perl", "perl"),
    ("script", "bsdutils"),
    ("setpriv", "util-linux"),
    ("sqlite3", "sqlite3"),
    ("sudo", "sudo"),
    ("tmux", "tmux"),
    ("xz", "xz-utils"),
];

pub fn lint() -> Result<()> {
    install_packages(PACKAGES)?;
    let deny = ["--", "-D", "warnings"];
    say("rustfmt");
    run(cargo().args(["fmt", "--all", "--check"]))?;
    run(cargo().args(["fmt", "--check", "--manifest-path", "fuzz/Cargo.toml"]))?;
    web::lint()?;
    say("clippy");
    run(cargo()
        .args(["clippy", "--locked", "--workspace", "--all-targets", "--all-features"])
        .args(deny))?;
    say("clippy, on the probes");
    run(toolchain::Bpf::get()?.cargo("clippy")?.args(deny))
}

pub fn test(filter: Option<&str>) -> Result<()> {
    install_packages(PACKAGES)?;
    ebpf::check()?;
    let built = Built::get()?;
    say("the tests that need no privileges");
    for program in &built.unprivileged {
        run(std::process::Command::new(program).args(filter))?;
    }
    if filter.is_none_or(|filter| filter == "web") {
        web::test(&built.hotwait)?;
    }
    let mut variable = std::ffi::OsString::from("HOTWAIT_RUNTIMES=");
    variable.push(runtimes::install()?);
    say("the end-to-end tests, which load the probes as root");
    // One at a time: the workloads measure their own time, and some need a CPU to themselves.
    run(as_root("env").arg(variable).arg(&built.end_to_end).arg("--test-threads=1").args(filter))
}

const PEERS: &[Need] = &[
    ("perf", "linux-perf"),
    ("/usr/sbin/offcputime", "libbpf-tools"),
    ("/usr/bin/time", "time"),
    ("pgbench", "postgresql"),
];

pub fn bench(names: &[String]) -> Result<()> {
    install_packages(PACKAGES)?;
    install_packages(PEERS)?;
    let built = Built::get()?;
    say("the benchmarks, which want a quiet machine");
    run(as_root(&built.bench).args(names))
}

/// The programs of a release build. They are built as the user, whoever runs them.
pub struct Built {
    pub hotwait: PathBuf,
    pub end_to_end: PathBuf,
    pub guest_only: PathBuf,
    pub workloads: PathBuf,
    bench: PathBuf,
    unprivileged: Vec<PathBuf>,
}

impl Built {
    pub fn get() -> Result<Self> {
        say("building hotwait and its tests");
        let messages = output(
            cargo()
                .args(["test", "--release", "--locked", "--no-run", "--all-features"])
                .args(["-p", "hotwait", "-p", "hotwait-common", "-p", "hotwait-tests"])
                .arg("--message-format=json-render-diagnostics"),
        )?;
        let (mut hotwait, mut end_to_end, mut guest_only, mut workloads) = (None, None, None, None);
        let (mut bench, mut unprivileged) = (None, Vec::new());
        for line in messages.lines() {
            let message: serde_json::Value = serde_json::from_str(line)?;
            let package = message["package_id"].as_str().unwrap_or_default();
            if let Some(folder) = message["out_dir"].as_str()
                && package.contains("hotwait-tests")
            {
                workloads = Some(PathBuf::from(folder));
            }
            let Some(program) = message["executable"].as_str().map(PathBuf::from) else { continue };
            match message["target"]["name"].as_str() {
                Some("hotwait") if message["profile"]["test"] == false => hotwait = Some(program),
                Some("bench") => bench = Some(program),
                _ if message["profile"]["test"] == false => {}
                Some("end_to_end") => end_to_end = Some(program),
                Some("guest_only") => guest_only = Some(program),
                _ => unprivileged.push(program),
            }
        }
        let missing = "cargo did not build everything";
        Ok(Self {
            hotwait: hotwait.context(missing)?,
            end_to_end: end_to_end.context(missing)?,
            guest_only: guest_only.context(missing)?,
            workloads: workloads.context(missing)?,
            bench: bench.context(missing)?,
            unprivileged,
        })
    }
}
