//! The end-to-end tests on other kernels: Debian's, booted under QEMU from an initramfs.

use crate::shell::{Need, cache, install_packages, output, run, say, update_package_lists};
use crate::suite::{self, Built};
use anyhow::{Context, Result, ensure};
use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

pub const SERIES: [&str; 2] = ["6.1", "6.12"];
pub const PACKAGES: &[Need] = &[
    ("qemu-system-x86_64", "qemu-system-x86"),
    ("/bin/busybox", "busybox-static"),
    ("cpio", "cpio"),
];
/// The tests that need nothing but their workloads, less some that the kernel has no part in: each
/// recording takes seconds to start on an emulated CPU.
const PORTABLE: &str = "cgroups:: stacks:: waits:: targets:: --skip hybrid --skip static --skip inlined --skip stripped \
    --skip realigned --skip c_library";
/// Those that lean on a hook or a struct that differs between the kernels.
const ON_EVERY_KERNEL: [&str; 4] =
    ["::throttling", "::samples_are_shared", "::a_deadlock", "::a_lock"];
/// They show little of the kernel, and take a minute each.
const SLOW: [&str; 2] = ["::through_plt_stubs", "::a_duration_or_a_signal"];
const PASSED: &str = "every guest test passed";
const DEADLINE_SECONDS: &str = "1800";

pub fn test(series: &[String], is_shared_out: bool, filter: Option<&str>) -> Result<()> {
    install_packages(suite::PACKAGES)?;
    install_packages(PACKAGES)?;
    let folder = tempfile::tempdir()?;
    let kernels = series.iter().map(|series| kernel(series)).collect::<Result<Vec<_>>>()?;
    let built = Built::get()?;
    let names = output(
        Command::new(&built.end_to_end)
            .arg("--list")
            .args(filter.unwrap_or(PORTABLE).split_whitespace()),
    )?;
    let names: Vec<&str> = names.lines().filter_map(|line| line.strip_suffix(": test")).collect();
    let shares =
        if is_shared_out { share_out(&names, series.len()) } else { vec![names; series.len()] };
    let initramfs = make_initramfs(&built, series, &shares, filter, folder.path())?;
    say(format!("booting Debian's {}", series.join(" and ")));
    std::thread::scope(|scope| {
        let initramfs = &initramfs;
        let boot = |(series, kernel)| scope.spawn(move || boot(series, kernel, initramfs));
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

/// Downloads the newest of a series, once. Nothing is installed on the host.
fn kernel(series: &str) -> Result<PathBuf> {
    let image = cache()?.join(format!("vmlinuz-{series}"));
    if image.is_file() && module(series)?.is_file() {
        return Ok(image);
    }
    update_package_lists();
    let pattern = format!(r"^linux-image-{}\..*-cloud-amd64-unsigned$", series.replace('.', r"\."));
    let found = output(Command::new("apt-cache").args(["search", "--names-only", &pattern]))?;
    let numbers = |name: &&str| -> Vec<u32> {
        name.split(|c: char| !c.is_ascii_digit()).filter_map(|part| part.parse().ok()).collect()
    };
    let package = found.lines().filter_map(|line| line.split(' ').next()).max_by_key(numbers);
    let package = package.with_context(|| {
        format!("apt knows no Debian kernel {series}: put such an image at {}", image.display())
    })?;
    say(format!("downloading {package} into {}", image.display()));
    let folder = tempfile::tempdir_in(cache()?)?;
    let script = r#"apt-get download -qq "$0"
        dpkg --fsys-tarfile ./*.deb | tar x --wildcards './boot/vmlinuz-*' '*/brd.ko*'
        xz -dcf "$(find . -name 'brd.ko*')" >"$2"; mv boot/vmlinuz-* "$1""#;
    run(Command::new("sh")
        .current_dir(&folder)
        .args(["-ec", script, package])
        .args([&image, &module(series)?]))?;
    Ok(image)
}

fn make_initramfs(
    built: &Built,
    series: &[String],
    shares: &[Vec<&str>],
    filter: Option<&str>,
    folder: &Path,
) -> Result<PathBuf> {
    let root = folder.join("root");
    let mut programs = vec![
        (PathBuf::from("/bin/busybox"), PathBuf::from("bin/busybox")),
        (built.hotwait.clone(), "bin/hotwait".into()),
        (built.end_to_end.clone(), "bin/end_to_end".into()),
        (built.guest_only.clone(), "bin/guest_only".into()),
    ];
    for workload in fs::read_dir(&built.workloads)? {
        let workload = workload?;
        programs.push((workload.path(), Path::new("workloads").join(workload.file_name())));
    }
    for (series, share) in series.iter().zip(shares) {
        copy(&module(series)?, &root.join(format!("brd-{series}.ko")))?;
        fs::write(root.join(format!("tests-{series}")), share.join(" "))?;
    }
    for (program, place) in programs {
        copy(&program, &root.join(place))?;
        // ldd fails on a static program, which needs nothing.
        let needed = Command::new("ldd").arg(&program).output()?.stdout;
        for library in String::from_utf8_lossy(&needed).split_whitespace() {
            if let Some(place) = library.strip_prefix('/')
                && Path::new(library).is_file()
            {
                copy(Path::new(library), &root.join(place))?;
            }
        }
    }
    let guest_only = filter.unwrap_or_default();
    let init = format!(
        "#!/bin/busybox sh
/bin/busybox --install -s /bin
export PATH=/bin HOTWAIT=/bin/hotwait HOTWAIT_WORKLOADS=/workloads HOTWAIT_GUEST=1
mkdir -p /proc /sys /dev /tmp; chmod 1777 /tmp; chmod 755 /
mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t devtmpfs dev /dev
mount -t cgroup2 none /sys/fs/cgroup; ip link set lo up; uname -r
end_to_end --test-threads=1 --nocapture --exact none $(cat /tests-$(uname -r | cut -d. -f1,2)) &&
    echo 1 >/sys/devices/system/cpu/cpu1/online &&
    guest_only --test-threads=1 --nocapture {guest_only} && echo {PASSED}
poweroff -f
"
    );
    fs::write(root.join("init"), init)?;
    fs::set_permissions(root.join("init"), fs::Permissions::from_mode(0o755))?;
    let script = "find . | cpio --quiet -o -H newc -R 0:0 > ../initramfs";
    run(Command::new("sh").current_dir(&root).args(["-ec", script]))?;
    Ok(folder.join("initramfs"))
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to.parent().context("no folder")?)?;
    fs::copy(from, to).with_context(|| format!("can't copy {}", from.display()))?;
    Ok(())
}

/// With a thread for each CPU, QEMU can go on running a breakpoint that the kernel has removed in
/// patching its own code, and the guest hangs. So one thread runs both, and the tests that measure
/// time run before the second CPU is brought online. The guest's clock counts its instructions, so
/// that a busy host can't disturb them.
fn boot(series: &str, kernel: &Path, initramfs: &Path) -> Result<()> {
    let mut qemu = Command::new("timeout")
        .args([DEADLINE_SECONDS, "qemu-system-x86_64", "-smp", "2", "-m", "2048"])
        .args(["-accel", "tcg,thread=single", "-icount", "shift=1,sleep=off"])
        .args(["-nic", "none", "-display", "none", "-no-reboot"])
        .args([
            "-serial",
            "stdio",
            "-append",
            "console=ttyS0 quiet panic=-1 maxcpus=1 tsc=reliable",
            "-kernel",
        ])
        .arg(kernel)
        .arg("-initrd")
        .arg(initramfs)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .spawn()?;
    let mut passed = false;
    for line in BufReader::new(qemu.stdout.take().context("no output")?).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).trim_end().to_owned();
        passed |= line == PASSED;
        println!("{series:>5}: {line}");
    }
    ensure!(qemu.wait()?.success() && passed, "the tests failed on Linux {series}");
    Ok(())
}
