//! Checks that hotwait installs with plain cargo, and runs, away from this checkout.

use crate::shell::{as_root, cargo, output, run, say, target_dir, workspace};
use anyhow::{Result, ensure};
use std::path::Path;
use std::process::Command;

pub fn check() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let folder = folder.path();

    say("installing from `cargo package`'s output");
    run(cargo().args(["package", "--locked", "--no-verify", "--allow-dirty", "-p", "hotwait"]))?;
    let name = format!("hotwait-{}", env!("CARGO_PKG_VERSION"));
    let archive = target_dir().join(format!("package/{name}.crate"));
    run(Command::new("tar").current_dir(folder).arg("xf").arg(archive))?;
    install_and_run(folder, "from-package", &["--path", &name])?;

    say("installing the last commit from its git URL");
    let url = format!("file://{}", workspace().display());
    install_and_run(folder, "from-git", &["--git", &url, "hotwait"])
}

fn install_and_run(folder: &Path, root: &str, source: &[&str]) -> Result<()> {
    // An unoptimized build shows as much, sooner.
    run(cargo()
        .current_dir(folder)
        .args(["install", "--quiet", "--locked", "--debug", "--root", root, "--target-dir"])
        .arg(target_dir().join("install"))
        .args(source))?;
    let hotwait = folder.join(root).join("bin/hotwait");
    run(as_root(&hotwait).current_dir(folder).args(["record", "--", "sleep", "0.1"]))?;
    let report = ["report", "--view", "off-cpu", "--format", "folded"];
    let waits = output(Command::new(&hotwait).current_dir(folder).args(report))?;
    ensure!(waits.contains("nanosleep"), "the installed hotwait missed a sleep:\n{waits}");
    Ok(())
}
