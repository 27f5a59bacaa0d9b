//! The committed probes: remaking them, and telling when they are stale.
//!
//! A stamp beside the object holds digests of it and of its sources, so any compiler can tell that
//! it is stale. The compiler that made it also builds it again and compares the instructions.

use crate::shell::{cargo, home, output, run, say, target_dir, timed, workspace};
use crate::toolchain::{Bpf, rustc_version};
use anyhow::{Context, Result, ensure};
use object::{Object, ObjectSection, SectionKind};
use sha2::{Digest, Sha256};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// As Rust calls them.
const ARCHITECTURES: [&str; 2] = ["x86_64", "aarch64"];
const SOURCES: [&str; 3] = ["profiler-common/src", "profiler-ebpf/src", "xtask/src/ebpf.rs"];
const FOLDER: &str = "probes";
const CURE: &str = "run `cargo xtask build-ebpf` and commit the result";

/// The object, and its stamp.
fn files(architecture: &str) -> [String; 2] {
    ["o", "stamp"].map(|ending| format!("profiler/crates/record/bpf/{architecture}.{ending}"))
}

/// The last stamp whose object was found to be what its sources compile to.
fn compared(architecture: &str) -> PathBuf {
    target_dir().join(FOLDER).join(format!("{architecture}.compared"))
}

pub fn update() -> Result<()> {
    for architecture in ARCHITECTURES {
        let ([path, stamp], object) = (files(architecture), build(architecture)?);
        fs::write(&path, &object)?;
        fs::write(stamp, format!("{}rustc {}\n", digests(&object)?, rustc_version()?))?;
        say(format!("wrote {path}"));
    }
    Ok(())
}

pub fn check() -> Result<()> {
    ARCHITECTURES.into_iter().try_for_each(check_one)
}

fn check_one(architecture: &str) -> Result<()> {
    let [path, stamp] = files(architecture);
    let committed = fs::read(&path).context(CURE)?;
    let stamp = fs::read_to_string(stamp).context(CURE)?;
    let compiler = stamp.strip_prefix(&digests(&committed)?);
    let compiler = compiler.with_context(|| format!("{path} is stale: {CURE}"))?.trim();
    if compiler == format!("rustc {}", rustc_version()?) {
        if fs::read_to_string(compared(architecture)).ok().as_ref() != Some(&stamp) {
            let is_same = instructions(&build(architecture)?)? == instructions(&committed)?;
            ensure!(is_same, "{path} is not what its sources compile to: {CURE}");
            fs::write(compared(architecture), &stamp)?;
        }
        say(format!("{path} is what its sources compile to"));
    } else {
        say(format!("{path} matches its sources' digest; {compiler} made it"));
    }
    Ok(())
}

pub fn clippy() -> Result<Command> {
    cargo_for(&Bpf::get()?, "clippy", ARCHITECTURES[0])
}

/// Both architectures and clippy have one folder and the same `RUSTFLAGS`, so that `core` and the
/// macros are built once.
fn cargo_for(tools: &Bpf, subcommand: &str, architecture: &str) -> Result<Command> {
    let mut flags = ["-Clink-arg=--btf", "-Ctarget-cpu=v3"].map(String::from).to_vec();
    // BTF holds file names, which are to say nothing of the machine that built it.
    let cargo_home = env::var_os("CARGO_HOME").map_or(home()?.join(".cargo"), PathBuf::from);
    let mut renamed = vec![(workspace().to_owned(), "hotwait"), (tools.sysroot.clone(), "rust")];
    for registry in fs::read_dir(cargo_home.join("registry/src"))? {
        renamed.push((registry?.path(), "crates"));
    }
    for (path, name) in renamed {
        flags.push(format!("--remap-path-prefix={}={name}", path.display()));
    }
    let mut cargo = tools.cargo(subcommand)?;
    cargo
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .env("AYA_BPF_TARGET_ARCH", architecture)
        .args(["-Zprofile-rustflags", "--target-dir"])
        .arg(target_dir().join(FOLDER));
    for package in ["hotwait-common", "hotwait-ebpf"] {
        let flag = format!("--cfg=bpf_target_arch=\"{architecture}\"");
        cargo.arg(format!("--config=profile.bpf.package.{package}.rustflags=['{flag}']"));
    }
    Ok(cargo)
}

fn build(architecture: &str) -> Result<Vec<u8>> {
    let tools = Bpf::get()?;
    let step = format!("compiling the probes for {architecture}");
    timed(&step, || run(&mut cargo_for(&tools, "build", architecture)?))?;
    let built = target_dir().join(FOLDER).join("bpfel-unknown-none/bpf/libhotwait_ebpf.so");
    let stripped = built.with_extension("o");
    run(tools.objcopy().arg("--strip-debug").arg(&built).arg(&stripped))?;
    Ok(fs::read(stripped)?)
}

/// Symbol names hold hashes of the paths of one machine, so only the code is compared.
fn instructions(object: &[u8]) -> Result<Vec<(String, Vec<u8>)>> {
    let file = object::File::parse(object)?;
    let code = file.sections().filter(|section| section.kind() == SectionKind::Text);
    code.map(|section| Ok((section.name()?.to_owned(), section.data()?.to_vec()))).collect()
}

fn digests(object: &[u8]) -> Result<String> {
    let mut sources = Sha256::new();
    for root in SOURCES {
        digest_tree(Path::new(root), &mut sources)?;
    }
    let libraries =
        output(
            cargo()
                .args(["tree", "--locked", "--package", "hotwait-ebpf", "--prefix", "none"])
                .args(["--target", "bpfel-unknown-none", "--edges", "normal,no-proc-macro"]),
        )?;
    for library in libraries.lines().filter(|line| !line.starts_with("hotwait")) {
        sources.update(library);
    }
    Ok(format!("sources {:x}\nobject {:x}\n", sources.finalize(), Sha256::digest(object)))
}

fn digest_tree(path: &Path, digest: &mut Sha256) -> Result<()> {
    if !path.is_dir() {
        digest.update(path.as_os_str().as_encoded_bytes());
        digest.update(fs::read(path)?);
        return Ok(());
    }
    let entries = fs::read_dir(path)?.map(|entry| Ok(entry?.path()));
    let mut entries = entries.collect::<Result<Vec<_>>>()?;
    entries.sort();
    entries.iter().try_for_each(|entry| digest_tree(entry, digest))
}
