//! Cross-building hotwait, and testing it on Debian's arm64 kernel.

use super::guest::{Root, boot};
use crate::artifacts::Artifacts;
use crate::debian;
use crate::shell::{Need, cache, install_packages, say, target_dir};
use crate::toolchain;
use anyhow::Result;
use std::path::Path;

const PACKAGES: &[Need] = &[
    ("qemu-system-aarch64", "qemu-system-arm"),
    (LINKER, "gcc-aarch64-linux-gnu"),
    ("/usr/aarch64-linux-gnu/lib/libc.a", "libc6-dev-arm64-cross"),
    ("cpio", "cpio"),
];
const LINKER: &str = "aarch64-linux-gnu-gcc";
const LIBRARIES: [&str; 4] = ["ld-linux-aarch64.so.1", "libc.so.6", "libm.so.6", "libgcc_s.so.1"];
/// QEMU's own way to sign addresses is far quicker than the architecture's. With `-icount` its PMU counts exactly.
const MACHINE: &str = "qemu-system-aarch64 -M virt -cpu max,pauth-impdef=on,sve=off,sme=off,pmu=on";

pub fn test(series: &str, filter: Option<&str>) -> Result<()> {
    install_packages(PACKAGES)?;
    let (kernel, busybox) =
        (cache()?.join(format!("vmlinuz-{series}-arm64")), cache()?.join("busybox-arm64"));
    debian::fetch(
        "arm64",
        &debian::kernel_pattern(series, "arm64"),
        &[("./boot/vmlinuz-*", &kernel)],
    )?;
    debian::fetch("arm64", "^busybox-static$", &[("*/bin/busybox", &busybox)])?;

    say("building hotwait, its tests and the standard library for arm64");
    let built = Artifacts::of(
        toolchain::with_source("cargo")?
            .env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", LINKER)
            .args([
                "build",
                "--locked",
                "--profile",
                "cross",
                "-Zbuild-std",
                "--target",
                "aarch64-unknown-linux-gnu",
            ])
            .args([
                "-p",
                "hotwait",
                "-p",
                "hotwait-tests",
                "--all-features",
                "--bin",
                "hotwait",
                "--test",
                "arm64",
            ])
            .arg("--target-dir")
            .arg(target_dir().join("arm64")),
    )?;
    let root = Root::new(&busybox, &built.program("hotwait")?, &built.workloads()?)?;
    root.add(&built.test("arm64")?, "bin/arm64")?;
    for library in LIBRARIES {
        root.add(&Path::new("/usr/aarch64-linux-gnu/lib").join(library), format!("lib/{library}"))?;
    }
    let initramfs =
        root.pack(&format!("arm64 --test-threads=1 --nocapture {}", filter.unwrap_or_default()))?;
    say(format!("booting Debian's {series} for arm64"));
    boot(series, MACHINE, "console=ttyAMA0", &kernel, &initramfs)
}
