//! Running programs, and installing the missing ones.

use anyhow::{Context, Result, ensure};
use std::ffi::OsStr;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Mutex, Once, PoisonError};
use std::time::Instant;
use std::{env, thread};

pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap_or(Path::new("."))
}

pub fn target_dir() -> PathBuf {
    workspace().join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

pub fn home() -> Result<PathBuf> {
    env::home_dir().context("there is no home folder: set HOME")
}

/// Tools and kernels are kept here, for every checkout to use.
pub fn cache() -> Result<PathBuf> {
    let base = match env::var_os("XDG_CACHE_HOME") {
        Some(base) => PathBuf::from(base),
        None => home()?.join(".cache"),
    };
    let folder = base.join("hotwait-dev");
    std::fs::create_dir_all(&folder)?;
    Ok(folder)
}

pub fn say(what: impl std::fmt::Display) {
    eprintln!("==> {what}");
}

/// Announces a step, and says how long it took.
pub fn timed<T>(step: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    say(step);
    let started = Instant::now();
    let result = work();
    say(format!("{step}: {} s", started.elapsed().as_secs()));
    result
}

/// Does two things at once.
pub fn both<A, B: Send>(
    first: impl FnOnce() -> Result<A>,
    second: impl FnOnce() -> Result<B> + Send,
) -> Result<(A, B)> {
    thread::scope(|scope| {
        let second = scope.spawn(second);
        Ok((first()?, second.join().unwrap_or_else(|panic| resume_unwind(panic))?))
    })
}

pub fn cpus() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

/// Until the file is dropped, no other thread or task installs the same thing.
pub fn lock(name: &str) -> Result<File> {
    let file = File::create(cache()?.join(format!("{name}.lock")))?;
    file.lock()?;
    Ok(file)
}

pub fn cargo() -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    // These describe xtask. Some build scripts watch them, and would run again after a plain `cargo`.
    for (name, _) in env::vars_os() {
        let starts = |start: &str| name.as_encoded_bytes().starts_with(start.as_bytes());
        if starts("CARGO_PKG_") || starts("CARGO_MANIFEST_") {
            cargo.env_remove(name);
        }
    }
    cargo
}

pub fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("can't start {command:?}"))?;
    ensure!(status.success(), "{command:?} failed: {status}");
    Ok(())
}

pub fn output(command: &mut Command) -> Result<String> {
    let done = command.stderr(Stdio::inherit()).output();
    let done = done.with_context(|| format!("can't start {command:?}"))?;
    ensure!(done.status.success(), "{command:?} failed: {}", done.status);
    Ok(String::from_utf8_lossy(&done.stdout).trim().to_owned())
}

/// Shows what it prints as it comes. Returns whether it succeeded, and that text.
pub fn tee(command: &mut Command) -> Result<(bool, String)> {
    let child = command.stdout(Stdio::piped()).spawn();
    let mut child = child.with_context(|| format!("can't start {:?}", command.get_program()))?;
    let mut said = String::new();
    for line in BufReader::new(child.stdout.take().context("it has no stdout")?).lines() {
        let line = line? + "\n";
        print!("{line}");
        said += &line;
    }
    Ok((child.wait()?.success(), said))
}

pub fn succeeds(command: &mut Command) -> bool {
    let quiet = command.stdout(Stdio::null()).stderr(Stdio::null());
    quiet.status().is_ok_and(|status| status.success())
}

pub fn find_program(name: &str) -> Option<PathBuf> {
    let folders = env::var_os("PATH")?;
    env::split_paths(&folders).map(|folder| folder.join(name)).find(|path| path.is_file())
}

pub fn as_root(program: impl AsRef<OsStr>) -> Command {
    if std::fs::metadata("/proc/self").is_ok_and(|own| own.uid() == 0) {
        return Command::new(program);
    }
    let mut sudo = Command::new("sudo");
    sudo.arg(program);
    sudo
}

fn update_package_lists() {
    static UPDATE: Once = Once::new();
    // One broken source fails the update; what matters shows when installing.
    UPDATE.call_once(|| _ = as_root("apt-get").args(["update", "-qq"]).status());
}

/// A file that the tasks need, or a program on PATH; and the Debian package that has it.
pub type Need = (&'static str, &'static str);

pub fn install_packages(needs: &[Need]) -> Result<()> {
    static INSTALLED: Mutex<Vec<Need>> = Mutex::new(Vec::new());
    let installed = || INSTALLED.lock().unwrap_or_else(PoisonError::into_inner);
    if !needs.iter().all(|it| installed().contains(it)) {
        install_missing(needs)?;
        installed().extend(needs);
    }
    Ok(())
}

fn install_missing(needs: &[Need]) -> Result<()> {
    // A file is there before its package is ready, so even looking waits for another's install.
    let _lock = lock("apt")?;
    let is_missing = |file: &str| !Path::new(file).is_file() && find_program(file).is_none();
    let missing: Vec<&str> =
        needs.iter().filter(|(file, _)| is_missing(file)).map(|(_, package)| *package).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let list = missing.join(" ");
    if find_program("apt-get").is_none() {
        say(format!("there is no apt-get: see that you have your system's equivalents of {list}"));
        return Ok(());
    }
    say(format!("installing Debian's {list}"));
    update_package_lists();
    run(as_root("env")
        .args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "install", "-y", "-qq"])
        .args(["--no-install-recommends", "-o", "DPkg::Lock::Timeout=300"])
        .args(missing))
}
