//! Gathers what the scripts in `xtask/guest` need, and runs them.

use super::{manifests, podman};
use crate::dist::Dist;
use crate::shell::{Need, as_root, both, install_packages, run, workspace};
use crate::vm::systemd;
use crate::{image, runtimes};
use anyhow::{Context, Result};
use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::process::Command;
use tempfile::TempDir;

const PACKAGES: &[Need] = &[("gcc", "gcc"), ("objcopy", "binutils")];

pub fn check_package(dist: &Dist) -> Result<()> {
    let check = |release| check_package_on(release, dist);
    both(|| check(systemd::OLDEST), || check(systemd::NEWEST)).map(drop)
}

fn check_package_on(release: &str, dist: &Dist) -> Result<()> {
    let files = files_for("package.sh")?;
    fs::copy(&dist.deb, files.path().join("hotwait.deb"))?;
    let raise_version = "dpkg-deb --raw-extract hotwait.deb newer
        sed -i 's/^Version: .*/&+1/' newer/DEBIAN/control
        dpkg-deb --root-owner-group -Znone --build newer
        rm -r newer";
    run(Command::new("sh").current_dir(&files).args(["-ec", raise_version]))?;
    systemd::run_script(release, "ipv6.disable=1", files.path(), "package.sh")
}

pub fn check_image(dist: &Dist) -> Result<()> {
    let files = files_for("image.sh")?;
    build_image(&image::write_files(dist)?, &files.path().join("image.tar"))?;
    let (daemonset, pod) =
        (manifests::read(manifests::DAEMONSET)?, manifests::read(manifests::POD)?);
    let daemonset = &daemonset["spec"]["template"]["spec"];
    let script = [
        podman::start_function("start_daemonset", daemonset)?,
        podman::start_function("start_pod", &pod["spec"])?,
        format!("PROBES=({})\n", podman::probes(daemonset)?.join(" ")),
    ];
    fs::write(files.path().join("manifests.sh"), script.concat())?;
    fs::write(files.path().join("docker-run.sh"), documented_docker_command()?)?;
    systemd::run_script(systemd::NEWEST, "", files.path(), "image.sh")
}

/// A folder with the script and the programs that it records.
fn files_for(script: &str) -> Result<TempDir> {
    install_packages(PACKAGES)?;
    let dotnet = runtimes::conda_package("dotnet-sdk=10")?.join("lib/dotnet");
    let (sources, files) = (workspace().join("xtask/guest"), tempfile::tempdir()?);
    for name in ["common.sh", script] {
        fs::copy(sources.join(name), files.path().join(name))?;
    }
    let build = sources.join("build-workloads.sh");
    run(Command::new("sh").current_dir(&files).args([build, sources, dotnet]))?;
    Ok(files)
}

/// With no network, and with buildah's storage in memory, so that no image is pulled or left behind.
fn build_image(root: &Path, archive: &Path) -> Result<()> {
    install_packages(&[("buildah", "buildah")])?;
    let state = tempfile::tempdir()?;
    let script = r#"mount -t tmpfs tmpfs "$0"; mount -t tmpfs tmpfs /run
        buildah() { command buildah --root "$0/root" --runroot "$0/run" --storage-driver vfs "$@"; }
        buildah build --quiet --pull-never --isolation chroot -f deploy/Dockerfile -t hotwait --build-context "$1" . >&2
        buildah push --quiet hotwait "docker-archive:$0/image.tar:localhost/hotwait"
        cat "$0/image.tar""#;
    run(as_root("unshare")
        .args(["--mount", "--net", "--propagation=private", "sh", "-ec", script])
        .arg(state.path())
        .arg(OsString::from_iter(["files=".as_ref(), root.as_os_str()]))
        .stdout(fs::OpenOptions::new().create_new(true).write(true).open(archive)?))
}

/// It records for less long.
fn documented_docker_command() -> Result<String> {
    let page = fs::read_to_string("docs/containers.md")?;
    let flags = page.split_once("\ndocker run ").and_then(|(_, rest)| rest.split_once(" -d 30s\n"));
    let (flags, _) = flags.context("docs/containers.md has no `docker run … -d 30s`")?;
    Ok(format!("docker run {flags} -d 2s\n"))
}
