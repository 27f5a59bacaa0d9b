//! The one build that the tests, the guests and the benchmarks share.

use crate::shell::{Need, cargo, install_packages, output, timed, workspace};
use anyhow::{Context, Result};
use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

/// What the workloads are compiled with.
pub const PACKAGES: &[Need] = &[
    ("gcc", "gcc"),
    ("g++", "g++"),
    ("/usr/include/boost/context/fiber.hpp", "libboost-context-dev"),
    ("/usr/include/jemalloc/jemalloc.h", "libjemalloc-dev"),
    ("ld.lld", "lld"),
    ("mold", "mold"),
    ("musl-gcc", "musl-tools"),
];

/// A release build of hotwait, and its tests. They are built as the user, whoever runs them.
pub struct Built {
    pub hotwait: PathBuf,
    pub end_to_end: PathBuf,
    pub guest_only: PathBuf,
    pub workloads: PathBuf,
    pub bench: PathBuf,
    /// The test programs that need no root, each with its package's folder.
    pub unprivileged: Vec<(PathBuf, PathBuf)>,
}

impl Built {
    pub fn get() -> Result<Self> {
        install_packages(PACKAGES)?;
        let built = timed("building hotwait and its tests", || {
            Artifacts::of(
                cargo()
                    .env("OUTER_RUSTC_WRAPPER", env::var_os("RUSTC_WRAPPER").unwrap_or_default())
                    .env("RUSTC_WRAPPER", workspace().join("xtask/rustc-wrapper"))
                    .args(["test", "--release", "--locked", "--no-run", "--all-features"])
                    .args(["--workspace", "--exclude", "xtask", "--exclude", "hotwait-ebpf"]),
            )
        })?;
        let unprivileged = built
            .executables(true)
            .filter(|it| !["end_to_end", "guest_only", "arm64"].contains(&it.name));
        Ok(Self {
            hotwait: built.program("hotwait")?,
            end_to_end: built.test("end_to_end")?,
            guest_only: built.test("guest_only")?,
            workloads: built.workloads()?,
            bench: built.program("bench")?,
            unprivileged: unprivileged.map(|it| (it.path, it.package)).collect(),
        })
    }
}

struct Executable<'a> {
    name: &'a str,
    path: PathBuf,
    package: PathBuf,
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
        Ok(self.executables(false).find(|it| it.name == name).context(Self::MISSING)?.path)
    }

    pub fn test(&self, name: &str) -> Result<PathBuf> {
        Ok(self.executables(true).find(|it| it.name == name).context(Self::MISSING)?.path)
    }

    pub fn workloads(&self) -> Result<PathBuf> {
        let mut of_tests = self.0.iter().filter(|it| {
            it["package_id"].as_str().is_some_and(|it| it.contains("#hotwait-tests@"))
        });
        Ok(of_tests.find_map(|it| it["out_dir"].as_str()).context(Self::MISSING)?.into())
    }

    fn executables(&self, are_tests: bool) -> impl Iterator<Item = Executable<'_>> {
        let wanted = self.0.iter().filter(move |it| it["profile"]["test"] == are_tests);
        wanted.filter_map(|it| {
            Some(Executable {
                name: it["target"]["name"].as_str()?,
                path: it["executable"].as_str()?.into(),
                package: Path::new(it["manifest_path"].as_str()?).parent()?.to_owned(),
            })
        })
    }
}
