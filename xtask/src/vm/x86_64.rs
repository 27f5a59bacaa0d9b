//! A share of the end-to-end tests, and those that change the whole machine, on older kernels.

use super::guest::{Root, boot};
use super::selection::{Selection, Test};
use crate::artifacts::Built;
use crate::debian;
use crate::shell::{Need, both, cache, cpus, install_packages, timed};
use anyhow::Result;
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};

const PERF: &str = "/usr/bin/perf";
pub const PACKAGES: &[Need] = &[
    ("qemu-system-x86_64", "qemu-system-x86"),
    ("/bin/busybox", "busybox-static"),
    ("cpio", "cpio"),
    (PERF, "linux-perf"),
];
/// With a thread for each CPU, QEMU can go on running a breakpoint that the kernel has removed in
/// patching its own code, and the guest hangs. So one thread runs both, and the tests that measure
/// time run before the second CPU is brought online.
const MACHINE: &str = "qemu-system-x86_64 -smp 2";
const PARAMETERS: &str = "console=ttyS0 maxcpus=1 tsc=reliable";
/// Each has 2 GB of memory.
const MOST_GUESTS: usize = 4;

pub fn test(series: &[String], selection: &Selection) -> Result<()> {
    install_packages(PACKAGES)?;
    let download = || series.iter().try_for_each(|it| kernel(it).map(drop));
    let (built, ()) = both(Built::get, download)?;
    let tests = selection.tests(&built)?;
    // A guest keeps one CPU busy, so a kernel's tests are dealt out among several.
    let shards = (cpus().min(MOST_GUESTS) / series.len()).clamp(1, tests.len());
    let (built, tests) = (&built, &tests);
    timed(&format!("the tests on Debian's {}", series.join(" and ")), || {
        std::thread::scope(|scope| {
            let mut guests = Vec::new();
            for series in series {
                for shard in 0..shards {
                    let share = Vec::from_iter(tests.iter().skip(shard).step_by(shards));
                    let label = format!("{series}/{}", shard + 1);
                    guests.push(scope.spawn(move || run_guest(built, series, &label, &share)));
                }
            }
            guests
                .into_iter()
                .try_for_each(|it| it.join().unwrap_or_else(|panic| resume_unwind(panic)))
        })
    })
}

fn run_guest(built: &Built, series: &str, label: &str, tests: &[&Test]) -> Result<()> {
    let root = Root::new(Path::new("/bin/busybox"), &built.hotwait, &built.workloads)?;
    root.add(&built.end_to_end, "bin/end_to_end")?;
    root.add(&built.guest_only, "bin/guest_only")?;
    root.add(Path::new(PERF), "bin/perf")?;
    root.add(Path::new("/usr/bin/perl"), "bin/perl")?;
    root.add(&module(series)?, format!("brd-{series}.ko"))?;
    root.add_libraries()?;
    let command = |program: &str| {
        let names = tests.iter().filter(|it| it.program == program).map(|it| it.name.as_str());
        match Vec::from_iter(names).join(" ") {
            names if names.is_empty() => "true".to_owned(),
            names => format!("{program} --test-threads=1 --nocapture --exact {names}"),
        }
    };
    let second_cpu = "echo 1 >/sys/devices/system/cpu/cpu1/online";
    let script = format!("{} && {second_cpu} && {}", command("end_to_end"), command("guest_only"));
    boot(label, MACHINE, PARAMETERS, &kernel(series)?, &root.pack(&script)?)
}

/// The RAM disk's driver, for a test of modules' names.
fn module(series: &str) -> Result<PathBuf> {
    Ok(cache()?.join(format!("brd-{series}.ko")))
}

pub fn kernel(series: &str) -> Result<PathBuf> {
    let image = cache()?.join(format!("vmlinuz-{series}"));
    let files = [("./boot/vmlinuz-*", &*image), ("*/brd.ko*", &module(series)?)];
    debian::fetch("amd64", &debian::kernel_pattern(series, "amd64"), &files)?;
    Ok(image)
}
