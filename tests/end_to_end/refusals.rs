//! Whatever keeps hotwait from recording, it says the cause and the cure.

use crate::commands::AS_NOBODY;
use crate::symbols::{IN_FULL, RECORD, SPLIT, UNNAMED};
use hotwait_test_macros::parallel_test;
use hotwait_tests::{Finished, Folded, Lab};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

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

#[parallel_test]
fn too_few_privileges() {
    let lab = Lab::default();
    lab.open_to_all();
    assert_refused(
        |it| lab.run(&format!("{AS_NOBODY} ./hotwait {it}")),
        &["CAP_BPF and CAP_PERFMON", "sudo"],
    );
}

#[parallel_test]
fn capabilities_that_are_only_a_user_namespaces() {
    let lab = Lab::default();
    assert_refused(
        |it| lab.run(&format!("unshare -Ur hotwait {it}")),
        &["user namespace", "CAP_BPF", "sudo"],
    );
}

#[parallel_test]
fn no_btf() {
    let lab = Lab::default();
    let hidden = |it: &str| {
        lab.shell_with_own_mounts(&format!("mount -t tmpfs none /sys/kernel/btf; hotwait {it}"))
    };
    assert_refused(hidden, &["no BTF", "CONFIG_DEBUG_INFO_BTF"]);
}

#[parallel_test]
fn a_kernel_is_judged_by_its_features_and_not_its_number() {
    let lab = Lab::default();
    lab.run("setarch --uname-2.6 hotwait record --no-waits -- true").ok();
    lab.shell(
        "LC_ALL=C sed s/BPF_FUNC_find_vma/BPF_FUNC_some_new/ /sys/kernel/btf/vmlinux >lacking",
    )
    .ok();
    let lacking = |it: &str| {
        lab.shell_with_own_mounts(&format!(
            "mount --bind lacking /sys/kernel/btf/vmlinux; hotwait {it}"
        ))
    };
    assert_refused(lacking, &["lacks what the probes need: bpf_find_vma\n", "Upgrade"]);
}

#[parallel_test]
fn every_low_limit_on_open_files_is_named_until_one_is_enough() {
    let lab = Lab::default();
    let limited = |limit: u32, it: &str| lab.run(&format!("prlimit --nofile={limit} hotwait {it}"));
    assert_refused(
        |it| limited(30, it),
        &["`ulimit -n` allows 30 open files", "Raise the hard limit"],
    );
    // With fewer than four, the dynamic linker can't start any program.
    let enough = (4..).find_map(|limit| {
        let done = limited(limit, "record -- busy plain 200");
        if done.status != 0 {
            done.assert(
                125,
                &["`ulimit -n` allows", &format!(" {limit} open"), "Raise the hard limit"],
            );
        }
        (done.status == 0).then_some(done)
    });
    let recorded = lab.recorded(enough.unwrap());
    assert_eq!(recorded.run.warnings(), 0, "{:#?}", recorded.run);
    recorded.folded("cpu").assert_share(90, "^ busy _start .. main plain leaf");
    let soft =
        lab.shell("prlimit --nofile=5: hotwait record -- prlimit --nofile --noheadings -o soft");
    assert_eq!(soft.ok().stdout.trim(), "5");
}

#[parallel_test]
fn another_namespaces_proc() {
    let lab = Lab::default();
    assert_refused(
        |it| lab.run(&format!("unshare -pf hotwait {it}")),
        &["another PID namespace", "--mount-proc"],
    );
}

#[parallel_test]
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

#[parallel_test]
fn a_target_that_exits_at_once() {
    let lab = Lab::default();
    let recorded = lab.record("-F low -- true");
    recorded.run.assert(0, &["CPU samples: the target ran for only", "raise -F"]);
    assert!(recorded.report("").stdout.contains("true on"));
}

#[parallel_test]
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

#[parallel_test]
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

#[parallel_test]
fn diagnostics_show_only_on_request() {
    let lab = Lab::default();
    let from_the_probes = "is followed from its exec";
    lab.run("hotwait record -v -- true").assert(0, &[from_the_probes]);
    assert!(!lab.run("hotwait record -- true").stderr.contains(from_the_probes));
}

/// Answers each request on loopback with the file `app.debug`, and the header that `signature` holds.
fn serve_debug_file(lab: &Lab) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (url, folder) = (format!("http://{}", listener.local_addr().unwrap()), lab.path(""));
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let read = |name| std::fs::read(folder.join(name)).unwrap();
            let is_for_app = request[0].contains(String::from_utf8(read("id")).unwrap().trim());
            let (status, body) =
                if is_for_app { (200, read("app.debug")) } else { (404, Vec::new()) };
            let head = format!(
                "HTTP/1.1 {status} \r\nConnection: close\r\nContent-Length: {}\r\n",
                body.len()
            );
            let _ =
                stream.write_all(&[head.as_bytes(), &read("signature"), b"\r\n", &body].concat());
        }
    });
    url
}

#[parallel_test]
fn under_ima_enforcing_only_a_signed_debug_file_is_used() {
    let lab = Lab::default();
    lab.shell(&format!(
        "{SPLIT}; echo $id >id; {RECORD}; mkdir keys
        key() {{ name=$1; shift; openssl req -x509 -nodes -subj /CN=$name -keyout $name.key -newkey \"$@\"; }}
        key ec ec -pkeyopt ec_paramgen_curve:P-256 -outform der -out keys/ec.der
        key rsa rsa:2048 -out keys/rsa.pem
        key stranger ec -pkeyopt ec_paramgen_curve:P-256 -out stranger.pem"
    ))
    .ok();
    let url = serve_debug_file(&lab);
    let (enforced, waived) =
        (format!("ima:enforcing {url} ima:ignore"), format!("ima:enforcing ima:ignore {url}"));
    for (urls, keys, signed, refusal) in [
        (&enforced, "none:keys:", "ec.key app.debug", None),
        (&enforced, "keys", "rsa.key app.debug", None),
        (&waived, "none", "", None),
        (&enforced, "keys", "", Some("came without a signature")),
        (&enforced, "keys", "ec.key app", Some("has signed it")),
        (&enforced, "keys", "stranger.key app.debug", Some("has signed it")),
        (&enforced, "none", "ec.key app.debug", Some("DEBUGINFOD_IMA_CERT_PATH names no")),
    ] {
        let done = lab.shell(&format!(
            r"rm -rf cache; : >signature
            if test -n '{signed}'; then
                hex=$(openssl dgst -sha256 -sign {signed} | od -An -vtx1 | tr -d ' \n')
                printf 'X-DEBUGINFOD-IMASIGNATURE: 03020400000000%04x%s\r\n' $((${{#hex}} / 2)) $hex >signature
            fi
            env -u http_proxy -u HTTP_PROXY -u all_proxy -u ALL_PROXY -u https_proxy -u HTTPS_PROXY XDG_CACHE_HOME=$PWD/cache \
                DEBUGINFOD_URLS='{urls}' DEBUGINFOD_IMA_CERT_PATH={keys} hotwait report --format folded"
        ));
        done.assert(0, refusal.as_slice());
        assert_eq!(done.warnings(), refusal.iter().len(), "{done:#?}");
        Folded::parse(&done.stdout)
            .assert_share(90, if refusal.is_some() { UNNAMED } else { IN_FULL });
    }
}
