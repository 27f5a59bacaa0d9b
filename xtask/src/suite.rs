//! The linters and the tests.

use crate::shell::{Need, as_root, cargo, install_packages, output, run, say};
use crate::{ebpf, runtimes, toolchain, web};
use anyhow::{Context, Result};
use std::path::PathBuf;
use std::process::Command;

pub const PACKAGES: &[Need] = &[
    ("gcc", "gcc"),
    ("g++", "g++"),
    ("strip", "binutils"),
    ("/var/lib/dpkg/info/libc6-dbg:amd64.list", "libc6-dbg"),
    ("bindfs", "bindfs"),
    ("/usr/sbin/bpftool", "bpftool"),
    ("debuginfod", "debuginfod"),
    ("dwz", "dwz"),
    ("gdb", "gdb"),
    ("go", "golang-go"),
    ("ip", "iproute2"),
    ("/usr/include/boost/context/fiber.hpp", "libboost-context-dev"),
    ("/usr/include/jemalloc/jemalloc.h", "libjemalloc-dev"),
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
    ("/usr/bin/time", "time"),
    ("tmux", "tmux"),
    ("x264", "x264"),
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
        run(Command::new(program).args(filter))?;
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

const PEERS: &[Need] =
    &[("perf", "linux-perf"), ("/usr/sbin/offcputime", "libbpf-tools"), ("pgbench", "postgresql")];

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
        let built =
            Artifacts::of(
                cargo()
                    .args(["test", "--release", "--locked", "--no-run", "--all-features"])
                    .args(["--workspace", "--exclude", "xtask", "--exclude", "hotwait-ebpf"]),
            )?;
        let unprivileged = built
            .executables(true)
            .filter(|(name, _)| !["end_to_end", "guest_only", "arm64"].contains(name));
        Ok(Self {
            hotwait: built.program("hotwait")?,
            end_to_end: built.test("end_to_end")?,
            guest_only: built.test("guest_only")?,
            workloads: built.workloads()?,
            bench: built.program("bench")?,
            unprivileged: unprivileged.map(|(_, path)| path).collect(),
        })
    }
}

/// What cargo says it has built.
pub struct Artifacts(Vec<serde_json::Value>);

impl Artifacts {
    const MISSING: &str = "cargo did not build everything";

    pub fn of(cargo: &mut Command) -> Result<Self> {
        let messages = output(cargo.arg("--message-format=json-render-diagnostics"))?;
        Ok(Self(messages.lines().map(serde_json::from_str).collect::<Result<_, _>>()?))
    }

    pub fn program(&self, name: &str) -> Result<PathBuf> {
        Ok(self.executables(false).find(|it| it.0 == name).context(Self::MISSING)?.1)
    }

    pub fn test(&self, name: &str) -> Result<PathBuf> {
        Ok(self.executables(true).find(|it| it.0 == name).context(Self::MISSING)?.1)
    }

    pub fn workloads(&self) -> Result<PathBuf> {
        let mut of_tests = self
            .0
            .iter()
            .filter(|it| it["package_id"].as_str().is_some_and(|it| it.contains("hotwait-tests")));
        Ok(of_tests.find_map(|it| it["out_dir"].as_str()).context(Self::MISSING)?.into())
    }

    fn executables(&self, are_tests: bool) -> impl Iterator<Item = (&str, PathBuf)> {
        let wanted = self.0.iter().filter(move |it| it["profile"]["test"] == are_tests);
        wanted.filter_map(|it| {
            Some((it["target"]["name"].as_str()?, it["executable"].as_str()?.into()))
        })
    }
}
