//! The files of the container image, which has no base image.

use crate::dist::{self, Dist};
use crate::shell::{Need, install_packages, output, run, say, target_dir};
use anyhow::{Context, Result};
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

const BUSYBOX: &str = "/bin/busybox";
const BUSYBOX_NOTICE: &str = "/usr/share/doc/busybox-static/copyright";
/// For servers behind https.
const CERTIFICATES: &str = "/etc/ssl/certs/ca-certificates.crt";
const PACKAGES: &[Need] = &[(BUSYBOX, "busybox-static"), (CERTIFICATES, "ca-certificates")];

/// Returns the folder that holds them.
pub fn write_files(dist: &Dist) -> Result<PathBuf> {
    install_packages(PACKAGES)?;
    dist::ensure_static(Path::new(BUSYBOX)).context("the image needs Debian's busybox-static")?;
    let root = target_dir().join("image");
    if root.exists() {
        fs::remove_dir_all(&root)?;
    }
    let in_place = [BUSYBOX, BUSYBOX_NOTICE, CERTIFICATES].map(|it| (Path::new(it), &it[1..]));
    let own = [
        (&*dist.binary, "usr/local/bin/hotwait"),
        (&*dist.notices, "usr/share/doc/hotwait/copyright"),
    ];
    for (from, place) in in_place.into_iter().chain(own) {
        let to = root.join(place);
        fs::create_dir_all(to.parent().unwrap_or(&root))?;
        fs::copy(from, to).with_context(|| format!("can't copy {}", from.display()))?;
    }
    // A pod waits in `sleep`, and `kubectl cp` runs `tar`.
    let applets = output(Command::new(BUSYBOX).arg("--list"))?;
    for applet in applets.lines().filter(|it| *it != "busybox") {
        symlink("busybox", root.join("bin").join(applet))?;
    }
    // The builder's umask must not show.
    let modes = "chmod -R u=rwX,go=rX . && mkdir -m 1777 tmp";
    run(Command::new("sh").current_dir(&root).args(["-ec", modes]))?;
    say(format!("wrote {}", root.display()));
    Ok(root)
}
