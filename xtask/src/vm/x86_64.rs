//! A share of the end-to-end tests, and those that change the whole machine, on older kernels.

use super::{Root, boot, debian, too_old};
use crate::shell::{Need, cache, install_packages, output, say};
use crate::suite::{self, Built};
use anyhow::Result;
use std::fs;
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::process::Command;

pub const SERIES: [&str; 2] = ["6.1", "6.12"];
const PERF: &str = "/usr/bin/perf";
pub const PACKAGES: &[Need] = &[
    ("qemu-system-x86_64", "qemu-system-x86"),
    ("/bin/busybox", "busybox-static"),
    ("cpio", "cpio"),
    (PERF, "linux-perf"),
];
/// The tests that need nothing but their workloads, less some that the kernel has no part in: each
/// recording takes seconds to start on an emulated CPU.
const PORTABLE: &str = "cgroups:: stacks:: waits:: targets:: ::calls_are_exact ::operator_new ::a_tracer_of \
    --skip hybrid --skip static --skip inlined --skip stripped --skip realigned --skip c_library";
/// Those that lean on a hook or a struct that differs between the kernels.
const ON_EVERY_KERNEL: [&str; 4] =
    ["::throttling", "::samples_are_shared", "::a_deadlock", "::a_lock"];
/// They show little of the kernel, and take a minute each.
const SLOW: [&str; 2] = ["::through_plt_stubs", "::a_duration_or_a_signal"];
/// With a thread for each CPU, QEMU can go on running a breakpoint that the kernel has removed in
/// patching its own code, and the guest hangs. So one thread runs both, and the tests that measure
/// time run before the second CPU is brought online.
const MACHINE: &str = "qemu-system-x86_64 -smp 2";
const PARAMETERS: &str = "console=ttyS0 maxcpus=1 tsc=reliable";

pub fn test(series: &[String], is_shared_out: bool, filter: Option<&str>) -> Result<()> {
    install_packages(suite::PACKAGES)?;
    install_packages(PACKAGES)?;
    if series == [too_old::SERIES] {
        return too_old::test(&Built::get()?);
    }
    let kernels = series.iter().map(|series| kernel(series)).collect::<Result<Vec<_>>>()?;
    let built = Built::get()?;
    if filter.is_none() && series == SERIES {
        too_old::test(&built)?;
    }
    let names = output(
        Command::new(&built.end_to_end)
            .arg("--list")
            .args(filter.unwrap_or(PORTABLE).split_whitespace()),
    )?;
    let names: Vec<&str> = names.lines().filter_map(|line| line.strip_suffix(": test")).collect();
    let shares =
        if is_shared_out { share_out(&names, series.len()) } else { vec![names; series.len()] };
    let root = make_root(&built, series, &shares)?;
    let initramfs = root.pack(&format!(
        "end_to_end --test-threads=1 --nocapture --exact none $(cat /tests-$(uname -r | cut -d. -f1,2)) &&
echo 1 >/sys/devices/system/cpu/cpu1/online && guest_only --test-threads=1 --nocapture {}",
        filter.unwrap_or_default()
    ))?;
    say(format!("booting Debian's {}", series.join(" and ")));
    std::thread::scope(|scope| {
        let initramfs = &initramfs;
        let boot = |(series, kernel)| {
            scope.spawn(move || boot(series, MACHINE, PARAMETERS, kernel, initramfs))
        };
        let guests: Vec<_> = series
            .iter()
            .map(String::as_str)
            .zip(kernels.iter().map(PathBuf::as_path))
            .map(boot)
            .collect();
        guests
            .into_iter()
            .try_for_each(|guest| guest.join().unwrap_or_else(|panic| resume_unwind(panic)))
    })
}

fn share_out<'a>(names: &[&'a str], guests: usize) -> Vec<Vec<&'a str>> {
    let is_among = |name: &str, parts: &[&str]| parts.iter().any(|part| name.contains(part));
    let (common, rest): (Vec<_>, Vec<_>) = names
        .iter()
        .filter(|it| !is_among(it, &SLOW))
        .partition(|it| is_among(it, &ON_EVERY_KERNEL));
    let share =
        |guest| common.iter().chain(rest.iter().skip(guest).step_by(guests)).copied().collect();
    (0..guests).map(share).collect()
}

/// The RAM disk's driver, for a test of modules' names.
fn module(series: &str) -> Result<PathBuf> {
    Ok(cache()?.join(format!("brd-{series}.ko")))
}

fn kernel(series: &str) -> Result<PathBuf> {
    let image = cache()?.join(format!("vmlinuz-{series}"));
    let files = [("./boot/vmlinuz-*", &*image), ("*/brd.ko*", &module(series)?)];
    debian::fetch("amd64", &debian::kernel_pattern(series, "amd64"), &files)?;
    Ok(image)
}

fn make_root(built: &Built, series: &[String], shares: &[Vec<&str>]) -> Result<Root> {
    let root = Root::new(Path::new("/bin/busybox"), &built.hotwait, &built.workloads)?;
    root.add(&built.end_to_end, "bin/end_to_end")?;
    root.add(&built.guest_only, "bin/guest_only")?;
    root.add(Path::new(PERF), "bin/perf")?;
    for (series, share) in series.iter().zip(shares) {
        root.add(&module(series)?, format!("brd-{series}.ko"))?;
        fs::write(root.path(format!("tests-{series}")), share.join(" "))?;
    }
    root.add_libraries()?;
    Ok(root)
}
