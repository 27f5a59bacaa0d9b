//! A launched command behaves as it would without hotwait.

use hotwait_test_macros::{parallel_test, pinned_test};
use hotwait_tests::{Lab, Running, hotwait, workload};
use nix::sys::signal::Signal;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;

pub const AS_NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups";

#[parallel_test]
fn its_streams_and_status_pass_through() {
    let lab = Lab::default();
    let done = lab.shell("echo in | hotwait record -- sh -c 'cat; echo err >&2; exit 42'");
    done.assert(42, &["err\n", "Recording", "Next: hotwait report"]);
    assert_eq!(done.stdout, "in\n");
    lab.shell("hotwait record -- sh -c 'kill -9 $$'").assert(137, &[]);
    lab.shell("hotwait record -- sh -c 'kill -40 $$'").assert(168, &[]);
}

#[parallel_test]
fn it_inherits_nothing_of_the_recorders() {
    let lab = Lab::default();
    let look =
        "sh -c 'ls /proc/$$/fd; ulimit -n; exec grep -E \"^Sig(Blk|Ign)\" /proc/self/status'";
    let [alone, recorded] = ["", "hotwait record --"]
        .map(|it| lab.shell(&format!("ulimit -Sn 256; {it} {look}")).ok().stdout);
    assert_eq!(alone, recorded);
}

#[parallel_test]
fn one_that_cannot_run_leaves_the_older_capture() {
    let lab = Lab::default();
    fs::write(lab.path("profile.hotwait"), "older").unwrap();
    lab.run("hotwait record -- no-such-program")
        .assert(127, &["can't run no-such-program", "PATH"]);
    lab.run("hotwait record -- ./profile.hotwait").assert(126, &["Permission denied"]);
    assert_eq!(fs::read(lab.path("profile.hotwait")).unwrap(), b"older");
    assert_eq!(fs::read_dir(lab.path("")).unwrap().count(), 1);
}

#[pinned_test]
fn a_signal_reaches_it_and_a_duration_spares_it() {
    let lab = Lab::default();
    let line = ["record", "--", "sh", "-c", "echo running; exec sleep 60"];
    let mut recorder = Running::start(lab.command(hotwait()).args(line));
    recorder.await_line("running");
    recorder.signal(Signal::SIGTERM);
    recorder.finish().assert(143, &["Recorded"]);
    let done = lab.shell("hotwait record -d 100ms -- sh -c 'sleep 1; echo finished; exit 3'");
    done.assert(3, &["Recorded 1", "still running"]);
    assert_eq!(done.stdout, "finished\n");
}

pub fn with_sudo(lab: &Lab, rule: &str, line: &str) -> hotwait_tests::Finished {
    lab.shell_with_own_mounts(&sudo_script(lab, rule, line))
}

/// Lets `nobody` use sudo. It must run in a mount namespace of its own.
pub fn sudo_script(lab: &Lab, rule: &str, line: &str) -> String {
    lab.open_to_all();
    fs::write(
        lab.path("sudoers"),
        format!("Defaults env_reset, use_pty, !fqdn, !syslog, secure_path=/usr/bin:/bin\n{rule}\n"),
    )
    .unwrap();
    format!("chmod 440 sudoers; mount --bind sudoers /etc/sudoers; exec {AS_NOBODY} {line}")
}

pub const MAY_SUDO: &str = "nobody ALL=(ALL) NOPASSWD: ALL";
const WHO: &str = "sh -c 'echo $(id -u) $(id -G) $(grep CapEff /proc/self/status) $KEPT'";

#[parallel_test]
fn under_sudo_it_runs_as_the_user_who_also_gets_the_capture() {
    let lab = Lab::default();
    let done = with_sudo(&lab, MAY_SUDO, &format!("sudo ./hotwait record -- {WHO}")).ok();
    assert_eq!(done.stdout, "65534 65534 CapEff: 0000000000000000\n");
    let capture = fs::metadata(lab.path("profile.hotwait")).unwrap();
    assert_eq!((capture.uid(), capture.mode() & 0o777), (65534, 0o600));
    lab.run(&format!("{AS_NOBODY} ./hotwait report")).ok();
    for raised in ["sudo ./hotwait record", "./hotwait record --sudo"] {
        assert_eq!(
            with_sudo(&lab, MAY_SUDO, &format!("{raised} --as-root -- id -u")).ok().stdout,
            "0\n"
        );
    }
}

#[parallel_test]
fn with_the_sudo_flag_it_keeps_the_users_environment() {
    let lab = Lab::default();
    fs::create_dir(lab.path("own")).unwrap();
    lab.copy_program(&workload("busy"), "own/mine");
    let raised = "env KEPT=kept PATH=$PWD/own:/usr/bin:/bin ./hotwait record --sudo";
    let done = with_sudo(&lab, MAY_SUDO, &format!("{raised} -- {WHO}")).ok();
    assert_eq!(done.stdout, "65534 65534 CapEff: 0000000000000000 kept\n");
    let recorded = lab.recorded(with_sudo(&lab, MAY_SUDO, &format!("{raised} -- mine plain 300")));
    recorded.folded("cpu").assert_share(90, "^ mine _start .. main plain leaf");
    with_sudo(&lab, MAY_SUDO, &format!("{raised} -- sh -c 'exit 9'")).assert(9, &[]);
    with_sudo(&lab, MAY_SUDO, &format!("{raised} -- no-such-program")).assert(127, &["can't run"]);
    let only_true = "nobody ALL=(ALL) NOPASSWD: /bin/true\nDefaults !authenticate";
    with_sudo(&lab, only_true, &format!("{raised} -- touch ran"))
        .assert(125, &["sudo did not start"]);
    assert!(!lab.path("ran").exists());
}

#[parallel_test]
fn capabilities_suffice_and_are_not_handed_on() {
    let lab = Lab::default();
    lab.open_to_all();
    let held = "+bpf,+perfmon,+sys_ptrace,+syslog";
    let done = lab.shell(&format!(
        "{AS_NOBODY} --inh-caps {held} --ambient-caps {held} ./hotwait record -- {WHO}"
    ));
    let paranoia: i32 =
        fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap().trim().parse().unwrap();
    if paranoia > 2 && done.status != 0 {
        return done.assert(125, &["perf_event_paranoid", "CAP_SYS_ADMIN"]);
    }
    assert_eq!(done.ok().stdout, "65534 65534 CapEff: 0000000000000000\n");
}

#[parallel_test]
fn any_folder_name_will_do() {
    let lab = Lab::default();
    for name in [&b"d\xe9j\xe0 vu"[..], "空 $(x) 'y'\n".as_bytes()] {
        let folder = lab.path(OsStr::from_bytes(name));
        fs::create_dir(&folder).unwrap();
        lab.copy_program(&workload("busy"), folder.join("busy"));
        let run = |arguments: &[&OsStr]| {
            Running::start(lab.command(hotwait()).env("TMPDIR", &folder).args(arguments))
                .finish()
                .ok()
        };
        let (program, flames) = (folder.join("busy"), folder.join("flames.folded"));
        let running = Running::start(lab.command(&program).args(["plain", "60000"]));
        let pid = running.pid().to_string();
        let launched = ["--".as_ref(), program.as_os_str(), "plain".as_ref(), "300".as_ref()];
        let attached = ["-d", "300ms", "-p", &pid].map(OsStr::new);
        for target in [launched, attached] {
            let done =
                run(&[&["record".as_ref(), "-o".as_ref(), flames.as_os_str()], &target[..]]
                    .concat());
            let written = fs::read_to_string(&flames).unwrap();
            hotwait_tests::Folded::parse(&written).assert_share(90, "main plain leaf");
            // The command that it suggests can be pasted.
            let next = done.stderr.lines().find_map(|line| line.strip_prefix("Next: ")).unwrap();
            let pasted = Running::start(
                lab.command("bash").args(["-c", &format!("{next} --format folded")]),
            );
            assert_eq!(pasted.finish().ok().stdout, written);
        }
    }
}
