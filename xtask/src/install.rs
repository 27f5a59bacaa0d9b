//! Checks that hotwait installs, with plain cargo and with dpkg, and runs away from this checkout.

use crate::shell::{
    Need, as_root, cargo, install_packages, output, run, say, target_dir, workspace,
};
use crate::{dist, metadata};
use anyhow::{Context, Result, ensure};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

const PACKAGES: &[Need] =
    &[("setpriv", "util-linux"), ("systemd-analyze", "systemd"), ("/bin/kill", "procps")];

/// It is in no user database, as the id that systemd gives the service is in no file.
const USER: u32 = 61_999;
const STATE: &str = "/var/lib/private/hotwait";
const SYSTEMCTL_LOG: &str = "/run/systemctl.log";

const WORKLOAD: &str = r#"
#include <fcntl.h>
#include <unistd.h>
static char buffer[1 << 20];
void compute(void) { for (volatile int i = 0; i < 5000000; i++); }
void copy_zeros(int zero) { for (int i = 0; i < 200; i++) read(zero, buffer, sizeof buffer); }
void doze(void) { usleep(10000); }
int main(void) { for (int zero = open("/dev/zero", O_RDONLY);; doze()) compute(), copy_zeros(zero); }
"#;

pub fn check(only_deb: bool) -> Result<()> {
    install_packages(PACKAGES)?;
    let deb = dist::build()?.deb;
    run(as_root("unshare")
        .args(["--pid", "--fork", "--kill-child", "--mount-proc", "--propagation=private"])
        .arg(env::current_exe()?)
        .arg("check-deb")
        .arg(deb))?;
    if only_deb { Ok(()) } else { check_cargo() }
}

fn check_cargo() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let folder = folder.path();

    say("installing from `cargo package`'s output");
    let patches = unpack_packages(folder)?;
    let source = ["--path", "hotwait"].into_iter().chain(patches.iter().map(String::as_str));
    install_and_run(folder, "from-package", &Vec::from_iter(source))?;

    say("installing the last commit from its git URL");
    let url = format!("file://{}", workspace().display());
    install_and_run(folder, "from-git", &["--git", &url, "hotwait"])
}

/// Unpacks each crate that would be published into a folder of its name. Returns the flags that have
/// cargo take them from there, in place of a registry.
fn unpack_packages(folder: &Path) -> Result<Vec<String>> {
    run(cargo().args([
        "package",
        "--quiet",
        "--workspace",
        "--locked",
        "--no-verify",
        "--allow-dirty",
    ]))?;
    let mut patches = Vec::new();
    for package in metadata::workspace_members()?.into_iter().filter(|it| it.is_published) {
        let (name, unpacked) = (&package.name, folder.join(&package.name));
        fs::create_dir(&unpacked)?;
        let archive = target_dir().join(format!("package/{name}-{}.crate", package.version));
        run(Command::new("tar")
            .current_dir(&unpacked)
            .args(["--strip-components=1", "-xf"])
            .arg(archive))?;
        for licence in ["LICENSE-APACHE", "LICENSE-MIT"] {
            ensure!(unpacked.join(licence).is_file(), "{name} lacks {licence}: link to the root's");
        }
        if name != "hotwait" {
            patches.push(format!("--config=patch.crates-io.{name}.path={unpacked:?}"));
        }
    }
    // The packaged lock file expects them in the registry. This changes only their entries.
    run(cargo()
        .current_dir(folder.join("hotwait"))
        .args(["update", "--quiet", "--workspace"])
        .args(&patches))?;
    Ok(patches)
}

fn install_and_run(folder: &Path, root: &str, source: &[&str]) -> Result<()> {
    // An unoptimized build shows as much, sooner.
    run(cargo()
        .current_dir(folder)
        .env("CARGO_PROFILE_DEV_DEBUG", "0")
        .args(["install", "--quiet", "--locked", "--debug", "--root", root, "--target-dir"])
        .arg(target_dir().join("install"))
        .args(source))?;
    record_and_report(&folder.join(root).join("bin/hotwait"), folder)
}

fn record_and_report(hotwait: &Path, folder: &Path) -> Result<()> {
    run(as_root(hotwait).current_dir(folder).args(["record", "--", "sleep", "0.1"]))?;
    let report = ["report", "--view", "off-cpu", "--format", "folded"];
    let waits = output(Command::new(hotwait).current_dir(folder).args(report))?;
    ensure!(waits.contains("nanosleep"), "the installed hotwait missed a sleep:\n{waits}");
    Ok(())
}

/// Runs as the first process of new PID and mount namespaces. So the agent sees only what is
/// started here, and neither a process nor a file outlasts the check.
pub fn check_deb(deb: &Path) -> Result<()> {
    ensure!(std::process::id() == 1, "this is a part of `cargo xtask check-install`: run that");
    let (deb, daemonset) = (fs::read(deb)?, fs::read_to_string("deploy/daemonset.yaml")?);
    mount_overlays()?;
    env::set_current_dir("/run")?;
    fs::write("hotwait.deb", deb)?;
    // Container images tell dpkg to leave out manuals.
    let install = ["--path-include=*", "--install", "hotwait.deb"];

    say("installing the Debian package, on an overlay");
    dpkg(&install, &["daemon-reload"])?;
    let unit = Path::new("/").join(dist::UNIT);
    let faults =
        Command::new("systemd-analyze").args(["verify", "--man=no"]).arg(&unit).output()?;
    // It only warns of a setting that it doesn't know.
    let said = String::from_utf8_lossy(&faults.stderr);
    ensure!(faults.status.success() && !said.contains("hotwait"), "the unit has faults:\n{said}");
    ensure!(Path::new("/usr/share/man/man1/hotwait-agent.1.gz").exists(), "there is no manual");
    record_and_report(Path::new("/usr/bin/hotwait"), Path::new("/run"))?;
    // Looking this user up reaches every module in nsswitch.conf, if the static glibc is let to.
    run(Command::new("/usr/bin/hotwait")
        .envs(["SUDO_UID", "SUDO_GID"].map(|name| (name, USER.to_string())))
        .args(["record", "-o", "sudo.hotwait", "--", "test", "!", "-w", "/etc/passwd"]))?;

    let unit = fs::read_to_string(unit)?;
    check_capabilities(&unit, &daemonset)?;
    check_agent(&unit)?;

    say("upgrading, removing and purging the package");
    dpkg(&install, &["daemon-reload", "daemon-reload", "try-restart hotwait.service"])?;
    dpkg(&["--remove", "hotwait"], &["stop hotwait.service", "daemon-reload"])?;
    let kept = ["/etc/default/hotwait", "/var/lib/hotwait", STATE];
    let is_there = |path: &&str| fs::symlink_metadata(path).is_ok();
    ensure!(kept.iter().all(is_there), "removing the package took the flags or the history");
    dpkg(&["--purge", "hotwait"], &["daemon-reload"])?;
    ensure!(!kept.iter().any(is_there), "purging the package left the flags or the history");
    Ok(())
}

/// Sends all that dpkg writes to memory, and stands in for a running systemd.
fn mount_overlays() -> Result<()> {
    let script = format!(
        r#"mount -t tmpfs -o mode=755 tmpfs /run
        for top in etc usr var; do
            layer=/run/layers/$top
            mkdir -p $layer/upper $layer/work
            mount -t overlay -o lowerdir=/$top,upperdir=$layer/upper,workdir=$layer/work overlay /$top
        done
        mkdir -p /run/systemd/system
        rm -f /usr/sbin/policy-rc.d /usr/bin/systemctl
        printf '#!/bin/sh\necho "$@" >>{SYSTEMCTL_LOG}\n' >/usr/bin/systemctl
        chmod 755 /usr/bin/systemctl"#
    );
    run(Command::new("sh").args(["-ec", &script]))?;
    // The machine may have hotwait already. These take it out of the overlay alone.
    run(Command::new("dpkg").args(["--no-triggers", "--purge", "hotwait"]).stderr(Stdio::null()))?;
    run(Command::new("rm").args(["-rf", "/var/lib/hotwait", STATE]))
}

fn dpkg(arguments: &[&str], systemctl_calls: &[&str]) -> Result<()> {
    fs::write(SYSTEMCTL_LOG, "")?;
    output(Command::new("dpkg").arg("--no-triggers").args(arguments))?;
    let log = fs::read_to_string(SYSTEMCTL_LOG)?;
    let calls = log.lines().map(|call| call.trim_start_matches("--system "));
    ensure!(calls.eq(systemctl_calls.iter().copied()), "dpkg {arguments:?} ran systemctl:\n{log}");
    Ok(())
}

fn setting<'a>(file: &'a str, name: &str) -> Result<&'a str> {
    let value = file.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
    value.with_context(|| format!("{name} is not set"))
}

fn check_capabilities(unit: &str, daemonset: &str) -> Result<()> {
    let ambient = setting(unit, "AmbientCapabilities")?;
    let added = daemonset.lines().map(str::trim).skip_while(|line| *line != "add:").skip(1);
    let added = added.map_while(|line| line.strip_prefix("- ")?.split(' ').next());
    ensure!(
        ambient == setting(unit, "CapabilityBoundingSet")?
            && added.eq(ambient.replace("CAP_", "").split(' ')),
        "the unit's two lists of capabilities and the DaemonSet's are not the same"
    );
    Ok(())
}

/// The unit's command, with the user, capabilities and state folder that systemd would give it.
fn service(unit: &str) -> Result<Command> {
    fs::create_dir_all(STATE)?;
    fs::set_permissions("/var/lib/private", PermissionsExt::from_mode(0o755))?;
    chown(STATE, Some(USER), Some(USER))?;
    symlink("private/hotwait", Path::new("/var/lib").join(setting(unit, "StateDirectory")?))?;

    let mut held = setting(unit, "AmbientCapabilities")?.to_owned();
    if fs::read_to_string("/proc/sys/kernel/perf_event_paranoid")?.trim().parse::<i32>()? > 2 {
        let drop_in = fs::read_to_string(Path::new("/").join(dist::DROP_IN))?;
        held = format!("{held} {}", setting(&drop_in, "AmbientCapabilities")?);
    }
    let held = held.replace("CAP_", "+").replace(' ', ",").to_lowercase();
    let flags = setting(unit, "EnvironmentFile")?.trim_start_matches('-');
    let mut command = Command::new("setpriv");
    command
        .args([format!("--reuid={USER}"), format!("--regid={USER}")])
        .args(["--clear-groups", "--no-new-privs"])
        .args(
            ["inh-caps", "ambient-caps", "bounding-set"].map(|set| format!("--{set}=-all,{held}")),
        )
        .args(["env", "-i", "-C", "/", "sh", "-ec"])
        .arg(format!(". {flags}; exec {}", setting(unit, "ExecStart")?));
    Ok(command)
}

fn check_agent(unit: &str) -> Result<()> {
    say("running the unit's command, without root");
    // Only root may read it, and it is deleted as it runs: naming it takes every capability.
    fs::write("busy.c", WORKLOAD)?;
    run(Command::new("gcc").args(["-w", "-o", "busy", "busy.c"]))?;
    fs::set_permissions("busy", PermissionsExt::from_mode(0o700))?;
    let mut busy = Command::new("./busy").spawn()?;
    fs::remove_file("busy")?;

    let mut agent = service(unit)?.stderr(Stdio::piped()).spawn()?;
    let said = BufReader::new(agent.stderr.take().context("the agent has no stderr")?).lines();
    let mut said = said.map_while(Result::ok).inspect(|line| eprintln!("{line}"));
    ensure!(said.any(|line| line.starts_with("Recording")), "the agent did not start");
    thread::sleep(Duration::from_secs(5));
    run(Command::new("kill").arg(agent.id().to_string()))?;
    said.for_each(drop);
    let status = agent.wait()?;
    ensure!(status.success(), "after SIGTERM the agent ended with {status}");
    busy.kill()?;
    busy.wait()?;

    let wanted = [
        ("cpu", ";main;compute", ""),
        ("cpu", ";main;copy_zeros;", "vfs_read_[k]"),
        ("off-cpu", ";main;doze;", "nanosleep_[k]"),
    ];
    for (view, user, kernel) in wanted {
        let stacks = output(
            Command::new("/usr/bin/hotwait")
                .args(["report", "/var/lib/hotwait", "--comm", "busy", "--format", "folded"])
                .args(["--view", view]),
        )?;
        ensure!(
            stacks.lines().any(|stack| stack.contains(user) && stack.contains(kernel)),
            "the agent's {view} view has no stack with `{user}` and `{kernel}`:\n{stacks}"
        );
    }
    Ok(())
}
