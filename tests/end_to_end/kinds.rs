//! Every wait has its kind, and idle waits are told from stalls.

use hotwait_test_macros::{parallel_test, pinned_test};
use hotwait_tests::{Folded, Lab, list, workload};

const IN_BOTH: [&str; 7] = [
    "mutex_plain",
    "rwlock_read",
    "rwlock_write",
    "condvar_plain",
    "condvar_timed",
    "barrier_plain",
    "join_plain",
];
const IN_C: [&str; 12] = [
    "mutex_timed",
    "semaphore_plain",
    "semaphore_timed",
    "join_timed",
    "futex_bitset",
    "sleep_plain",
    "poll_plain",
    "poll_epoll",
    "pipe_read",
    "net_read",
    "kernel_lock_flock",
    "child_plain",
];

fn assert_kinds(off: &Folded, waiters: &[&str]) {
    for waiter in waiters {
        let kind = waiter.rsplit_once('_').unwrap().0.replace('_', "-");
        let blocked = off.only(&format!("*on_{waiter} .. [wait:*"));
        blocked.assert_share(95, &format!("[wait:{kind}] $"));
        blocked.assert_none("[incomplete:*");
    }
}

#[pinned_test]
fn in_glibc_with_and_without_its_debug_symbols() {
    let lab = Lab::default();
    let recorded = lab.record("-- kinds every_kind 400");
    let locks = recorded.json("locks");
    let is_named = list(&locks["locks"]).iter().any(|it| it["name"] == "on_kernel_lock_flock");
    assert!(is_named, "a file lock is not named after the code that takes it: {locks}");
    let with = recorded.folded("off-cpu");
    with.assert_share(50, "start_thread");
    with.only("on_pipe_read .. [wait:pipe]").assert_share(100, "on_pipe_read read entry_SYSCALL*");
    let hidden = "mount -t tmpfs none /usr/lib/debug; hotwait record -- kinds every_kind 400";
    let without = lab.recorded(lab.shell_with_own_mounts(hidden)).folded("off-cpu");
    without.assert_none("start_thread");
    for off in [with, without] {
        assert_kinds(&off, &[&IN_BOTH[..], &IN_C].concat());
    }
}

#[pinned_test]
fn in_musl() {
    let lab = Lab::default();
    for program in ["kinds-musl", "kinds-musl-static"] {
        let off = lab
            .record(&format!("--wait-threshold 0 -- {program} every_kind 400"))
            .folded("off-cpu");
        off.only("ret_from_fork*").assert_none("[incomplete:*");
        assert_kinds(&off, &[&IN_BOTH[..], &IN_C].concat());
    }
}

#[pinned_test]
fn in_rust_with_and_without_debug_information() {
    let lab = Lab::default();
    lab.run(&format!("strip -g -o lean {}", workload("sync").display())).ok();
    for program in ["sync", "./lean"] {
        let recorded = lab.record(&format!("-- {program}"));
        assert_kinds(&recorded.folded("off-cpu"), &IN_BOTH);
        let locks = recorded.json("locks --wait mutex,rwlock");
        let names: Vec<_> =
            list(&locks["locks"]).iter().take(2).map(|lock| &lock["name"]).collect();
        assert_eq!(names, ["sync::SETTINGS", "sync::ACCOUNTS"]);
    }
}

#[pinned_test]
fn for_the_disk_and_for_page_faults() {
    // The temporary folder may be in memory.
    let lab = Lab::inside(env!("CARGO_TARGET_TMPDIR").as_ref());
    let off = lab.record("--wait-threshold 0 -- kinds storage 40").folded("off-cpu");
    assert_kinds(&off, &["disk_sync", "page_fault_read"]);
}

#[pinned_test]
fn for_a_kernel_lock_that_is_never_released() {
    let lab = Lab::default();
    let mut stuck = lab.start("kinds stuck_in_kernel 100");
    stuck.await_line("ready");
    let recorded = lab.record(&format!("-p {} -d 200ms", stuck.pid()));
    assert_kinds(&recorded.folded("off-cpu"), &["kernel_lock_stuck"]);
    assert_eq!(recorded.json("locks")["locks"][0]["name"], "n_tty_read_[k]");
}

#[pinned_test]
fn a_mutex_stands_out_from_two_hundred_idle_workers() {
    let lab = Lab::default();
    let recorded = lab.record("-- idle shop 200");
    let overview = recorded.report("").stdout;
    let ranks_workers = |overview: &str| {
        // A CPU sample may fall in that function too.
        let mut of_waits = overview.lines().take_while(|it| !it.contains("CPU SELF"));
        of_waits.any(|it| it.contains("await_job") && !it.starts_with("Taken for idle"))
    };
    assert!(overview.contains("lock till_lock") && !ranks_workers(&overview), "{overview}");
    assert!(ranks_workers(&recorded.report("--idle show").stdout));
    let stalls = recorded.json("stalls");
    assert_eq!([&stalls["idle"][0]["place"], &stalls["idle"][0]["kind"]], ["await_job", "condvar"]);
    recorded.folded("off-cpu").assert_share(90, "await_job");
    recorded.folded("off-cpu --idle hide").assert_none("await_job .. [wait:condvar]");

    std::fs::write(lab.path("rules"), "stall condvar ;await_job;\nidle * ;supply;\nskip * ^pay$\n")
        .unwrap();
    let shown = recorded.folded("off-cpu --idle hide --idle-rules rules");
    shown.assert_share(90, "await_job");
    shown.assert_none("supply .. [wait:*");
    let stalls = recorded.json("stalls --idle-rules rules");
    assert!(list(&stalls["stalls"]).iter().all(|group| group["place"] != "pay"), "{stalls}");
}

#[parallel_test]
fn an_empty_table_of_locks_says_what_it_cannot_see() {
    let lab = Lab::default();
    let recorded = lab.record("-- idle rounds 1");
    assert!(recorded.report("--view locks").stdout.contains("such as tokio's"));
    assert!(recorded.json("locks")["notes"].to_string().contains("tokio"));
}
