//! Whatever keeps hotwait from recording, it says the cause and the cure.

use crate::commands::AS_NOBODY;
use hotwait_tests::{Finished, Lab};

/// The doctor must find the same as a recording does.
#[track_caller]
fn assert_refused(run: impl Fn(&str) -> Finished, said: &[&str]) {
    let recording = run("record -- true");
    recording.assert(125, said);
    assert!(recording.stderr.lines().count() <= 3, "{recording:#?}");
    let doctor = run("doctor");
    assert!(
        doctor.status == 125 && said.iter().all(|words| doctor.stdout.contains(words)),
        "{doctor:#?}"
    );
}

#[test]
fn too_few_privileges() {
    let lab = Lab::default();
    lab.open_to_all();
    assert_refused(
        |it| lab.run(&format!("{AS_NOBODY} ./hotwait {it}")),
        &["CAP_BPF and CAP_PERFMON", "sudo"],
    );
}

#[test]
fn capabilities_that_are_only_a_user_namespaces() {
    let lab = Lab::default();
    assert_refused(
        |it| lab.run(&format!("unshare -Ur hotwait {it}")),
        &["user namespace", "CAP_BPF", "sudo"],
    );
}

#[test]
fn no_btf() {
    let lab = Lab::default();
    let hidden = |it: &str| {
        lab.shell_with_own_mounts(&format!("mount -t tmpfs none /sys/kernel/btf; hotwait {it}"))
    };
    assert_refused(hidden, &["no BTF", "CONFIG_DEBUG_INFO_BTF"]);
}

#[test]
fn an_old_kernel() {
    let lab = Lab::default();
    assert_refused(
        |it| lab.run(&format!("setarch x86_64 --uname-2.6 hotwait {it}")),
        &["too old", "6.1", "Upgrade"],
    );
}

#[test]
fn another_namespaces_proc() {
    let lab = Lab::default();
    assert_refused(
        |it| lab.run(&format!("unshare -pf hotwait {it}")),
        &["another PID namespace", "--mount-proc"],
    );
}

#[test]
fn a_pid_that_is_no_process() {
    let lab = Lab::default();
    lab.run("hotwait record -p 4999999").assert(125, &["no process 4999999", "pgrep"]);
    assert!(
        lab.run("hotwait doctor -p 4999999").stdout.contains("FAIL  there is no process 4999999")
    );
    let mut stuck = lab.start("idle deadlock 0");
    stuck.await_line("ready");
    let threads = std::fs::read_dir(format!("/proc/{}/task", stuck.pid())).unwrap();
    let thread =
        threads.map(|entry| entry.unwrap().file_name().into_string().unwrap()).nth(1).unwrap();
    lab.run(&format!("hotwait record -p {thread}"))
        .assert(125, &[&format!("Record -p {}", stuck.pid())]);
    let doctor = lab.run(&format!("hotwait doctor -p {}", stuck.pid())).ok().stdout;
    assert!(doctor.contains("all readable") && doctor.contains("never ran"), "{doctor}");
    assert!(!lab.path("profile.hotwait").exists());
}

#[test]
fn a_target_that_exits_at_once() {
    let lab = Lab::default();
    let recorded = lab.record("-F low -- true");
    recorded.run.assert(0, &["clock samples: the target ran for only", "raise -F"]);
    assert!(recorded.report("").stdout.contains("true on"));
}

#[test]
fn wrong_calls() {
    let lab = Lab::default();
    let calls = [
        "-F 0",
        "-F 1000000",
        "-d soon",
        "--no-waits --no-clock",
        "-p 1",
        "--wait-threshold 5",
        "-o -",
    ];
    for flags in calls {
        lab.run(&format!("hotwait record {flags} -- true")).assert(2, &["error"]);
    }
}

#[test]
fn a_place_that_cannot_be_written() {
    let lab = Lab::default();
    std::os::unix::fs::symlink("precious", lab.path("link")).unwrap();
    lab.shell("mkfifo theirs; chown 65534 theirs").ok();
    for (output, cause) in [
        ("link", "symbolic link"),
        ("theirs", "another user's"),
        ("no/such", "No such file"),
        (".", "not a file"),
    ] {
        lab.run(&format!("hotwait record -o {output} -- touch ran")).assert(125, &[cause, "-o"]);
    }
    assert!(!lab.path("precious").exists() && !lab.path("ran").exists());
}

#[test]
fn diagnostics_show_only_on_request() {
    let lab = Lab::default();
    let from_the_probes = "is followed from its exec";
    lab.run("hotwait record -v -- true").assert(0, &[from_the_probes]);
    assert!(!lab.run("hotwait record -- true").stderr.contains(from_the_probes));
}
