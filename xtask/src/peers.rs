//! The other profilers that the benchmarks compare hotwait with.

use crate::shell::{Need, cache, cargo, install_packages, lock, run, say};
use anyhow::Result;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

const RBSPY_VERSION: &str = "0.55.0";
const PY_SPY_VERSION: &str = "0.4.4";
const PACKAGES: &[Need] = &[
    ("perf", "linux-perf"),
    ("/usr/sbin/offcputime", "libbpf-tools"),
    ("/usr/lib/python3/dist-packages/pip/__init__.py", "python3-pip"),
];

/// Returns the variables that tell the benchmarks where those are that Debian lacks, as `env` takes them.
pub fn install() -> Result<[OsString; 2]> {
    install_packages(PACKAGES)?;
    let rbspy = cached("rbspy", RBSPY_VERSION, |root| {
        run(cargo()
            .args(["install", "rbspy", "--version", RBSPY_VERSION, "--locked", "--root"])
            .arg(root))
    })?;
    let py_spy = cached("py-spy", PY_SPY_VERSION, |root| {
        run(Command::new("/usr/bin/python3")
            .args(["-m", "pip", "install", "--quiet", "--only-binary=:all:", "--target"])
            .arg(root)
            .arg(format!("py-spy=={PY_SPY_VERSION}")))
    })?;
    Ok([("HOTWAIT_RBSPY=", rbspy), ("HOTWAIT_PY_SPY=", py_spy)]
        .map(|(name, path)| OsString::from_iter([name.as_ref(), path.as_os_str()])))
}

/// `install` puts the program into `bin` of the folder that it is given.
fn cached(name: &str, version: &str, install: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let _lock = lock(name)?;
    let root = cache()?.join(format!("{name}-{version}"));
    let program = root.join("bin").join(name);
    if !program.is_file() {
        say(format!("installing {name} {version} into {}", root.display()));
        install(&root)?;
    }
    Ok(program)
}
