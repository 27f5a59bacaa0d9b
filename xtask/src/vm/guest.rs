//! Making an initramfs, and booting it.

use crate::shell::run;
use anyhow::{Context, Result, ensure};
use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

pub const PASSED: &str = "every guest test passed";
const DEADLINE_SECONDS: &str = "1800";

/// What becomes a guest's files.
pub struct Root(tempfile::TempDir);

impl Root {
    pub fn new(busybox: &Path, hotwait: &Path, workloads: &Path) -> Result<Self> {
        let root = Self(tempfile::tempdir()?);
        root.add(busybox, "bin/busybox")?;
        root.add(hotwait, "bin/hotwait")?;
        for workload in fs::read_dir(workloads)? {
            let workload = workload?;
            root.add(&workload.path(), Path::new("workloads").join(workload.file_name()))?;
        }
        Ok(root)
    }

    pub fn path(&self, place: impl AsRef<Path>) -> PathBuf {
        self.0.path().join("root").join(place)
    }

    pub fn add(&self, from: &Path, place: impl AsRef<Path>) -> Result<()> {
        let to = self.path(place);
        fs::create_dir_all(to.parent().context("no folder")?)?;
        fs::copy(from, to).with_context(|| format!("can't copy {}", from.display()))?;
        Ok(())
    }

    /// Those of the host that its programs need.
    pub fn add_libraries(&self) -> Result<()> {
        for program in fs::read_dir(self.path("bin"))?.chain(fs::read_dir(self.path("workloads"))?)
        {
            // ldd fails on a static program, which needs nothing.
            let needed = Command::new("ldd").arg(program?.path()).output()?.stdout;
            for library in String::from_utf8_lossy(&needed).split_whitespace() {
                if let Some(place) =
                    library.strip_prefix('/').filter(|_| Path::new(library).is_file())
                {
                    self.add(Path::new(library), place)?;
                }
            }
        }
        Ok(())
    }

    /// `tests` is a line of shell that fails if any of them does.
    pub fn pack(&self, tests: &str) -> Result<PathBuf> {
        let init = format!(
            "#!/bin/busybox sh
/bin/busybox --install -s /bin
export PATH=/bin HOTWAIT=/bin/hotwait HOTWAIT_WORKLOADS=/workloads HOTWAIT_GUEST=1
mkdir -p /proc /sys /dev /tmp; chmod 1777 /tmp; chmod 755 /
mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t devtmpfs dev /dev
mount -t cgroup2 none /sys/fs/cgroup; ip link set lo up; uname -rm
{tests} && echo {PASSED}
poweroff -f
"
        );
        fs::write(self.path("init"), init)?;
        fs::set_permissions(self.path("init"), fs::Permissions::from_mode(0o755))?;
        let script = "find . | cpio --quiet -o -H newc -R 0:0 > ../initramfs";
        run(Command::new("sh").current_dir(self.path("")).args(["-ec", script]))?;
        Ok(self.0.path().join("initramfs"))
    }
}

pub fn boot(
    label: &str,
    machine: &str,
    parameters: &str,
    kernel: &Path,
    initramfs: &Path,
) -> Result<()> {
    run_to_end(label, &mut emulator(machine, parameters, kernel, initramfs))
}

/// `machine` is QEMU and its own flags. The guest's clock counts its instructions, so that a busy host
/// can't disturb the tests.
pub fn emulator(machine: &str, parameters: &str, kernel: &Path, initramfs: &Path) -> Command {
    let mut qemu = Command::new("timeout");
    qemu.arg(DEADLINE_SECONDS)
        .args(machine.split(' '))
        .args(["-m", "2048", "-accel", "tcg,thread=single", "-icount", "shift=1,sleep=off"])
        .args(["-nic", "none", "-display", "none", "-no-reboot", "-serial", "stdio"])
        .args(["-append", &format!("quiet panic=-1 {parameters}"), "-kernel"])
        .arg(kernel)
        .arg("-initrd")
        .arg(initramfs);
    qemu
}

/// Fails unless the guest prints [`PASSED`].
pub fn run_to_end(label: &str, emulator: &mut Command) -> Result<()> {
    let mut qemu = emulator.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
    let mut passed = false;
    for line in BufReader::new(qemu.stdout.take().context("no output")?).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).trim_end().to_owned();
        passed |= line == PASSED;
        println!("{label:>6}: {line}");
    }
    ensure!(qemu.wait()?.success() && passed, "the tests failed in the guest {label}");
    Ok(())
}
