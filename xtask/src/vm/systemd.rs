//! A whole Debian, with its own kernel, systemd, podman and Docker, that runs one script and stops.

use super::guest::{PASSED, emulator, run_to_end};
use crate::debian;
use crate::shell::{Need, as_root, cache, install_packages, lock, run, timed};
use anyhow::Result;
use sha2::{Digest, Sha256};
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

const MKE2FS: &str = "/sbin/mke2fs";
const PACKAGES: &[Need] = &[
    ("qemu-system-x86_64", "qemu-system-x86"),
    ("mmdebstrap", "mmdebstrap"),
    (MKE2FS, "e2fsprogs"),
];
const MAKE_DISK: &str = "xtask/guest/make-disk.sh";
const PARAMETERS: &str = "console=ttyS0 tsc=reliable root=/dev/vda rw systemd.show_status=no";

/// Debian 12, with systemd 252 and Linux 6.1.
pub const OLDEST: &str = "bookworm";
/// Debian 13, with systemd 257 and Linux 6.12.
pub const NEWEST: &str = "trixie";

/// The guest sees `files` at /check, and runs `script` there with bash.
pub fn run_script(release: &str, parameters: &str, files: &Path, script: &str) -> Result<()> {
    install_packages(PACKAGES)?;
    let system = system(release)?;
    fs::write(files.join("run"), format!("bash {script} && echo {PASSED}\n"))?;
    // Other users run some of them, whatever the umask here.
    run(Command::new("chmod").args(["-R", "go+rX"]).arg(files))?;
    let disk = tempfile::NamedTempFile::new()?;
    run(Command::new(MKE2FS)
        .args(["-qF", "-t", "ext4", "-d"])
        .args([files, disk.path()])
        .arg("1G"))?;

    let (kernel, initramfs) = (system.join("vmlinuz"), system.join("initrd.img"));
    let parameters = format!("{PARAMETERS} {parameters}");
    let mut qemu = emulator("qemu-system-x86_64", &parameters, &kernel, &initramfs);
    for disk in [&system.join("disk"), disk.path()] {
        let settings = "if=virtio,format=raw,snapshot=on,file=";
        qemu.arg("-drive").arg(OsString::from_iter([settings.as_ref(), disk.as_os_str()]));
    }
    run_to_end(release, &mut qemu)
}

/// The folder of its disk, kernel and initramfs, which are made again when their recipe changes.
fn system(release: &str) -> Result<PathBuf> {
    let _lock = lock("debian")?;
    let digest = format!("{:.12x}", Sha256::digest(fs::read(MAKE_DISK)?));
    let folder = cache()?.join(format!("debian-{release}-{digest}"));
    if !folder.exists() {
        let unfinished = tempfile::tempdir_in(cache()?)?;
        timed(&format!("installing Debian {release} on a guest's disk"), || {
            run(as_root("unshare")
                .args(["--pid", "--fork", "--kill-child", "--mount-proc", "--propagation=private"])
                .args(["sh", MAKE_DISK, release, &debian::mirror()?])
                .arg(unfinished.path()))
        })?;
        fs::rename(unfinished.keep(), &folder)?;
    }
    Ok(folder)
}
