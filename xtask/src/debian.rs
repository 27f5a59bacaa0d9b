//! Files from Debian's packages for any architecture. Nothing is installed on the host.

use crate::shell::{cache, output, run, say};
use anyhow::{Context, Result};
use std::fs;
use std::path::Path;
use std::process::Command;

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

pub enum Release {
    /// Whatever the host's apt has for sources.
    Hosts,
    Named(&'static str),
}

pub fn fetch(architecture: &str, pattern: &str, files: &[(&str, &Path)]) -> Result<()> {
    fetch_from(Release::Hosts, architecture, pattern, files)
}

/// Takes the oldest package that matches, as a kernel that lacks more fixes shows more, and from it each file whose path matches, unpacked, to its
/// place. It does nothing if they are all there.
pub fn fetch_from(
    release: Release,
    architecture: &str,
    pattern: &str,
    files: &[(&str, &Path)],
) -> Result<()> {
    if files.iter().all(|(_, place)| place.is_file()) {
        return Ok(());
    }
    let folder = tempfile::tempdir_in(cache()?)?;
    let own = folder.path().display();
    fs::create_dir_all(folder.path().join("lists/partial"))?;
    let mut sources = Vec::new();
    if let Release::Named(name) = release {
        let line = format!("deb [signed-by={KEYRING}] {} {name} main\n", mirror()?);
        fs::write(folder.path().join("sources.list"), line)?;
        sources.push(format!("Dir::Etc::SourceList={own}/sources.list"));
        sources.push("Dir::Etc::SourceParts=/dev/null".to_owned());
    }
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
        apt.current_dir(&folder).args(settings.iter().chain(&sources).flat_map(|it| ["-o", it]));
        apt
    };
    // One broken source fails the update; what matters shows in the search.
    apt("apt-get").args(["update", "-qq"]).status()?;
    let found = output(apt("apt-cache").args(["search", "--names-only", pattern]))?;
    let numbers = |name: &&str| -> Vec<u32> {
        name.split(|c: char| !c.is_ascii_digit()).filter_map(|part| part.parse().ok()).collect()
    };
    let package = found.lines().filter_map(|line| line.split(' ').next()).min_by_key(numbers);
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

/// The one that the host's apt uses.
pub fn mirror() -> Result<String> {
    let query = ["indextargets", "--no-release-info", "--format", "$(REPO_URI)"];
    let all = output(Command::new("apt-get").args(query))?;
    let found = all.lines().find(|it| it.trim_end_matches('/').ends_with("/debian"));
    Ok(found.context("apt has no Debian mirror among its sources: add one")?.to_owned())
}

pub fn kernel_pattern(series: &str, architecture: &str) -> String {
    format!(r"^linux-image-{}\..*-cloud-{architecture}-unsigned$", series.replace('.', r"\."))
}
