//! The tools that compile Rust to BPF: stable rustc, the source of `core`, and bpf-linker.

use crate::shell::{Need, cache, cargo, install_packages, lock, output, run, say, succeeds};
use anyhow::{Context, Result, bail};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const LINKER_VERSION: &str = "0.13.0";
/// The linker must read the bitcode of rustc's own LLVM.
const LLVM_BIN: &str = "/usr/lib/llvm-22/bin";
pub const PACKAGES: &[Need] = &[
    ("/usr/lib/llvm-22/lib/libLLVMCore.a", "llvm-22-dev"),
    ("/usr/lib/llvm-22/lib/libPolly.a", "libpolly-22-dev"),
    ("/usr/include/zstd.h", "libzstd-dev"),
    ("/usr/include/zlib.h", "zlib1g-dev"),
    ("g++", "g++"),
];
const SOURCE: &str = "lib/rustlib/src";

pub struct Bpf {
    /// A toolchain that has the standard library's source.
    pub sysroot: PathBuf,
    linker: PathBuf,
}

impl Bpf {
    /// Installs what is missing.
    pub fn get() -> Result<Self> {
        Ok(Self { sysroot: sysroot_with_source()?, linker: linker()? })
    }

    /// Cargo's `subcommand` for the probes.
    pub fn cargo(&self, subcommand: &str) -> Result<Command> {
        let mut command =
            with_source(if subcommand == "clippy" { "cargo-clippy" } else { "cargo" })?;
        command
            // It would change the code that comes out.
            .env("CARGO_INCREMENTAL", "0")
            .env("CARGO_TARGET_BPFEL_UNKNOWN_NONE_LINKER", &self.linker)
            .args([subcommand, "--locked", "--package", "hotwait-ebpf", "--profile", "bpf"])
            .args(["-Zbuild-std=core", "--target", "bpfel-unknown-none"]);
        Ok(command)
    }

    pub fn objcopy(&self) -> Command {
        Command::new(Path::new(LLVM_BIN).join("llvm-objcopy"))
    }
}

/// A program of a toolchain that can build its standard library, as `RUSTC_BOOTSTRAP` lets a stable one.
pub fn with_source(program: &str) -> Result<Command> {
    let bin = sysroot_with_source()?.join("bin");
    let mut command = Command::new(bin.join(program));
    command
        .env("PATH", path_with(&bin)?)
        .env("CARGO", bin.join("cargo"))
        .env("RUSTC", bin.join("rustc"))
        .env("RUSTC_BOOTSTRAP", "1")
        // These would lead rustc back to the toolchain that runs this task.
        .env_remove("LD_LIBRARY_PATH")
        .env_remove("RUSTUP_TOOLCHAIN");
    Ok(command)
}

pub fn rustc_version() -> Result<String> {
    let line = output(Command::new("rustc").arg("--version"))?;
    Ok(line.split(' ').nth(1).context("rustc gave no version")?.to_owned())
}

fn path_with(folder: &Path) -> Result<OsString> {
    let rest = env::var_os("PATH").unwrap_or_default();
    Ok(env::join_paths([folder.to_owned()].into_iter().chain(env::split_paths(&rest)))?)
}

fn linker() -> Result<PathBuf> {
    install_packages(PACKAGES)?;
    let _lock = lock("bpf-linker")?;
    let root = cache()?.join(format!("bpf-linker-{LINKER_VERSION}"));
    let linker = root.join("bin/bpf-linker");
    if !linker.is_file() {
        say(format!("building bpf-linker {LINKER_VERSION} into {}", root.display()));
        run(cargo()
            .env("PATH", path_with(Path::new(LLVM_BIN))?)
            // LLVM does all of its work.
            .envs([("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0"), ("CARGO_PROFILE_RELEASE_DEBUG", "0")])
            .args(["install", "bpf-linker", "--version", LINKER_VERSION, "--locked"])
            .args(["--no-default-features", "--features", "llvm-22", "--root"])
            .arg(&root))?;
    }
    Ok(linker)
}

fn sysroot_with_source() -> Result<PathBuf> {
    let _lock = lock("rust-src")?;
    let has_source = |sysroot: &Path| sysroot.join(SOURCE).join("rust/library/core").is_dir();
    let own = PathBuf::from(output(Command::new("rustc").args(["--print", "sysroot"]))?);
    let version = rustc_version()?;
    let copy = cache()?.join(format!("rust-{version}"));
    if let Some(ready) = [&own, &copy].into_iter().find(|sysroot| has_source(sysroot)) {
        return Ok(ready.clone());
    }
    say("adding rust-src with rustup");
    if succeeds(Command::new("rustup").args(["component", "add", "rust-src"])) && has_source(&own) {
        return Ok(own);
    }
    let Some(mut create) = crate::runtimes::conda_create() else {
        bail!(
            "the source of Rust's standard library is missing, and rustup can't add it\n  \
             Install your system's rust-src package, or micromamba to take it from conda-forge."
        );
    };
    say(format!("rustup can't; taking conda-forge's rust-src {version} into {}", copy.display()));
    let staging = tempfile::tempdir_in(cache()?)?;
    let (package, toolchain) = (staging.path().join("package"), staging.path().join("toolchain"));
    run(create.arg(&package).arg("--no-deps").arg(format!("rust-src={version}")))?;
    // rustc looks for the source beside itself, and the user's toolchain is not ours to change.
    fs::create_dir(&toolchain)?;
    let copy_with = |flags: &str| {
        let mut cp = Command::new("cp");
        cp.arg(flags).args([own.join("bin"), own.join("lib"), toolchain.clone()]);
        cp
    };
    if !succeeds(&mut copy_with("-al")) {
        run(&mut copy_with("-af"))?;
    }
    fs::rename(package.join(SOURCE), toolchain.join(SOURCE))?;
    fs::rename(toolchain, &copy)?;
    Ok(copy)
}
