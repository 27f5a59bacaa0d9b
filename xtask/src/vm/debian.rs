//! Files from Debian's packages for any architecture. Nothing is installed on the host.

use crate::shell::{cache, output, run, say};
use anyhow::{Context, Result};
use std::fs;
use std::path::Path;
use std::process::Command;

/// Takes the newest package that matches, and from it each file whose path matches, unpacked, to its
/// place. It does nothing if they are all there.
pub fn fetch(architecture: &str, pattern: &str, files: &[(&str, &Path)]) -> Result<()> {
    if files.iter().all(|(_, place)| place.is_file()) {
        return Ok(());
    }
    let folder = tempfile::tempdir_in(cache()?)?;
    let own = folder.path().display();
    fs::create_dir_all(folder.path().join("lists/partial"))?;
    let apt = |program: &str| {
        let mut apt = Command::new(program);
        let settings = [
            format!("APT::Architecture={architecture}"),
            format!("APT::Architectures={architecture}"),
            format!("Dir::State::Lists={own}/lists"),
            format!("Dir::Cache={own}"),
            "Dir::State::status=/dev/null".to_owned(),
            "APT::Sandbox::User=root".to_owned(),
        ];
        apt.current_dir(&folder).args(settings.iter().flat_map(|it| ["-o", it]));
        apt
    };
    // One broken source fails the update; what matters shows in the search.
    apt("apt-get").args(["update", "-qq"]).status()?;
    let found = output(apt("apt-cache").args(["search", "--names-only", pattern]))?;
    let numbers = |name: &&str| -> Vec<u32> {
        name.split(|c: char| !c.is_ascii_digit()).filter_map(|part| part.parse().ok()).collect()
    };
    let package = found.lines().filter_map(|line| line.split(' ').next()).max_by_key(numbers);
    let package = package.with_context(|| {
        format!(
            "apt knows no {pattern} for {architecture}: put its file at {}",
            files[0].1.display()
        )
    })?;
    say(format!("downloading {package} for {architecture}"));
    run(apt("apt-get").args(["download", "-qq", package]))?;
    let script = r#"dpkg --fsys-tarfile ./*.deb | tar x --wildcards "$0"
        xz -dcf "$(find . -path "$0")" >taken; chmod 755 taken; mv taken "$1""#;
    files.iter().try_for_each(|(path, place)| {
        run(Command::new("sh").current_dir(&folder).args(["-ec", script, path]).arg(place))
    })
}

pub fn kernel_pattern(series: &str, architecture: &str) -> String {
    format!(r"^linux-image-{}\..*-cloud-{architecture}-unsigned$", series.replace('.', r"\."))
}
