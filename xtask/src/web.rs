//! Checking the HTML report's script, and testing the formats that are read in a browser.

use crate::shell::{Need, install_packages, lock, run, say, timed};
use anyhow::{Result, ensure};
use std::fs;
use std::io::{self, Write};
use std::path::Path;
use std::process::Command;

pub const NPM: &[Need] = &[("npm", "npm")];
pub const BROWSERS: &[Need] =
    &[("/usr/bin/chromium", "chromium"), ("/usr/bin/firefox-esr", "firefox-esr")];
const LOCK: &str = "package-lock.json";
const INSTALLED_LOCK: &str = "node_modules/.installed-lock";

pub fn install() -> Result<()> {
    install_packages(NPM)?;
    let _lock = lock("npm")?;
    if fs::read(INSTALLED_LOCK).ok() != Some(fs::read(LOCK)?) {
        say("installing the HTML report's tools into node_modules");
        run(Command::new("npm").args(["ci", "--no-audit", "--no-fund", "--ignore-scripts"]))?;
        fs::copy(LOCK, INSTALLED_LOCK)?;
    }
    Ok(())
}

pub fn lint() -> Result<()> {
    install()?;
    timed("tsc and biome, on the HTML report", || {
        run(Command::new("npm").args(["run", "--silent", "lint"]))
    })
}

pub fn test(hotwait: &Path) -> Result<()> {
    ["chromium", "firefox"].into_iter().try_for_each(|browser| {
        timed(&format!("the tests of tests/web, with {browser}"), || {
            let mut command = Command::new("npm");
            command.args(["run", "--silent", &format!("test:{browser}")]).env("HOTWAIT", hotwait);
            // Other tests print meanwhile, so this is shown in one piece.
            let done = command.output()?;
            io::stdout().write_all(&[done.stdout, done.stderr].concat())?;
            ensure!(done.status.success(), "some of the tests in tests/web failed in {browser}");
            Ok(())
        })
    })
}
