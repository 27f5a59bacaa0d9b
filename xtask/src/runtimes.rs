//! The language runtimes that the tests run. Those that Debian 12 lacks come from conda-forge and Debian 13.

use crate::debian;
use crate::shell::{Need, as_root, cache, find_program, install_packages, lock, run, say};
use anyhow::{Context, Result};
use std::path::PathBuf;
use std::process::Command;

pub const PACKAGES: &[Need] = &[
    ("gfortran", "gfortran"),
    ("/usr/bin/go", "golang-go"),
    ("javac", "default-jdk-headless"),
    ("node", "nodejs"),
    ("/usr/bin/pod2man", "perl"),
    ("/usr/bin/php8.2", "php8.2-cli"),
    ("/usr/sbin/php-fpm8.2", "php8.2-fpm"),
    ("/usr/lib/php/20220829/opcache.so", "php8.2-opcache"),
    ("/usr/lib/php/20220829/pgsql.so", "php8.2-pgsql"),
    ("/usr/bin/python3", "python3"),
    ("/usr/lib/python3/dist-packages/greenlet/__init__.py", "python3-greenlet"),
    ("/usr/lib/python3/dist-packages/aiohttp/__init__.py", "python3-aiohttp"),
    ("/usr/lib/python3/dist-packages/uvloop/__init__.py", "python3-uvloop"),
    ("/usr/bin/ruby", "ruby"),
];

/// conda-forge's packages. Each gets a folder of its name, with `-` for `=`.
pub const USUAL: &[&str] = &[
    "dotnet-sdk=10",
    "php=8.5",
    "python=3.8",
    "python=3.10",
    "python=3.11",
    "python=3.15",
    "python-freethreading=3.14",
    "ruby=4.0",
];
/// For the tests in modules named `other_versions`.
pub const OTHER_VERSIONS: &[&str] = &[
    "dotnet-sdk=8",
    "dotnet-sdk=9",
    "go-nocgo=1.20",
    "go-nocgo=1.21",
    "go-nocgo=1.22",
    "go-nocgo=1.23",
    "go-nocgo=1.24",
    "go-nocgo=1.25",
    "go-nocgo=1.26",
    "nodejs=18",
    "nodejs=22",
    "nodejs=24",
    "nodejs=25",
    "nodejs=26",
    "openjdk=8",
    "openjdk=11",
    "openjdk=21",
    "openjdk=25",
    "perl=5.32",
    "perl=5.44",
    "php=7.4",
    "php=8.0",
    "php=8.1",
    "python=3.9",
    "python=3.11",
    "python=3.12",
    "python=3.13",
    "python=3.14",
    "python-freethreading=3.13",
    "ruby=3.1",
    "ruby=3.2",
    "ruby=3.3",
    "ruby=3.4",
    "ruby=4.0.5",
];

/// The same from Debian 13. They share the folder `debian-13`.
const FROM_DEBIAN_13: &str = "--include=perl,php8.4-cli,php8.4-opcache,ruby";

pub fn install_from_debian_13() -> Result<()> {
    install_packages(&[("mmdebstrap", "mmdebstrap")])?;
    let (folder, _lock) = (cache()?.join("runtimes/debian-13"), lock("runtimes")?);
    if !folder.exists() {
        say(format!("unpacking Debian 13's interpreters into {}", folder.display()));
        let unfinished = tempfile::tempdir_in(cache()?)?;
        run(as_root("mmdebstrap")
            .args(["--quiet", "--variant=extract", FROM_DEBIAN_13, "trixie"])
            .arg(unfinished.path())
            .arg(debian::mirror()?))?;
        std::fs::rename(unfinished.keep(), folder)?;
    }
    Ok(())
}

/// Returns the folder that holds conda-forge's.
pub fn install(from_conda: &[&str]) -> Result<PathBuf> {
    install_packages(PACKAGES)?;
    install_from_conda(from_conda)
}

/// Returns the folder of one of conda-forge's packages.
pub fn conda_package(package: &str) -> Result<PathBuf> {
    Ok(install_from_conda(&[package])?.join(package.replace('=', "-")))
}

fn install_from_conda(packages: &[&str]) -> Result<PathBuf> {
    let (all, _lock) = (cache()?.join("runtimes"), lock("runtimes")?);
    for package in packages {
        let folder = all.join(package.replace('=', "-"));
        let stamp = folder.join("installed");
        if stamp.exists() {
            continue;
        }
        let mut create = conda_create().context(
            "the tests need runtimes from conda-forge\n  Install micromamba, mamba or conda.",
        )?;
        say(format!("installing conda-forge's {package} into {}", folder.display()));
        if folder.exists() {
            std::fs::remove_dir_all(&folder)?;
        }
        run(create.arg(&folder).arg(package))?;
        std::fs::write(stamp, "")?;
    }
    Ok(all)
}

/// It still needs a folder and packages.
pub fn conda_create() -> Option<Command> {
    let mut conda =
        Command::new(["micromamba", "mamba", "conda"].into_iter().find_map(find_program)?);
    conda.args(["create", "-y", "-q", "--override-channels", "-c", "conda-forge", "-p"]);
    Some(conda)
}
