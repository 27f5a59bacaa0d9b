//! All of a thread's time is accounted for, and each wait has its cause.

use hotwait_test_macros::{parallel_test, pinned_test};
use hotwait_tests::{Lab, Recorded, assert_near, list, number};

/// Asserts that each thread's times add up, and returns them: observed, running, runnable, blocked.
pub fn thread_times(recorded: &Recorded) -> Vec<[u64; 4]> {
    let summary = recorded.json("summary");
    let times = |thread: &serde_json::Value| {
        let times = ["observed_us", "cpu_us", "runnable_us", "blocked_us"]
            .map(|field| number(&thread[field]));
        assert_eq!(times[0], times[1] + times[2] + times[3], "{thread}");
        assert!(times[0] <= number(&summary["recording"]["elapsed_us"]), "{thread}");
        times
    };
    list(&summary["threads"]).iter().map(times).collect()
}

#[test]
fn a_sleeper_that_changes_cpu_has_the_times_that_it_measured() {
    let lab = Lab::default();
    let recorded = lab.record("-F 499 -- idle rounds 20");
    let off = recorded.folded("off-cpu");
    let [long, short] = ["long_us", "short_us"].map(|name| recorded.measured(name));
    assert_near("long sleeps", off.weight("main rounds long_sleep"), long, 5);
    assert_near("short sleeps", off.weight("main rounds short_sleep"), short, 8);
    off.only("long_sleep").assert_share(90, "nanosleep .. schedule_[k] .. [wait:sleep] $");
    for tracing in ["bpf_*", "__bpf_*", "*kprobe*", "__traceiter*"] {
        off.assert_none(tracing);
    }
    assert_near(
        "the wall time",
        recorded.folded("wall").weight("main rounds"),
        recorded.measured("rounds_us"),
        5,
    );
    let [[_, _, _, blocked]] = thread_times(&recorded)[..] else { panic!("not one thread") };
    assert_near("the blocked time", blocked, long + short, 8);
}

#[pinned_test]
fn two_spinners_on_one_cpu_are_runnable_and_never_blocked() {
    let lab = Lab::default();
    let recorded = lab.record("-F 99 -- idle compete 700");
    let off = recorded.folded("off-cpu").only("competitor work");
    assert_near(
        "the runnable time",
        off.weight("[runnable] $"),
        recorded.measured("queued_us"),
        10,
    );
    off.assert_share(99, "[runnable] $");
    for [observed, running, runnable, _] in &thread_times(&recorded)[..2] {
        assert!(
            running * 100 < observed * 60 && runnable * 100 > observed * 40,
            "{running} {runnable} of {observed}"
        );
    }
}

#[parallel_test]
fn a_deadlock_shows_where_each_thread_is_stuck() {
    let lab = Lab::default();
    let mut stuck = lab.start("idle deadlock 0");
    stuck.await_line("ready");
    for unwind in ["auto", "user"] {
        let recorded = lab.record(&format!("-p {} -d 2500ms --unwind {unwind}", stuck.pid()));
        recorded.run.assert(0, &["never ran", "--view off-cpu"]);
        let elapsed = number(&recorded.json("summary")["recording"]["elapsed_us"]);
        let off = recorded.folded("off-cpu");
        for place in ["_start .. main deadlock", "knife_first"] {
            assert_eq!(
                off.weight(&format!("{place} pthread_mutex_lock .. [wait:mutex] $")),
                elapsed,
                "{off}"
            );
        }
        off.assert_none("[incomplete:*");
        assert_eq!(thread_times(&recorded), [[elapsed, 0, 0, elapsed]; 2]);
        assert_eq!(recorded.folded("off-cpu --from 1s --to 1.5s").weight("knife_first"), 500_000);
        recorded.folded("wakers").assert_share(100, "-- [still~waiting] $");
        let locks = recorded.json("locks");
        let names: Vec<_> =
            list(&locks["locks"]).iter().map(|lock| lock["name"].as_str().unwrap()).collect();
        assert_eq!(names, ["fork_lock", "knife_lock"]);
    }
}

#[test]
fn a_lock_is_blamed_on_its_holder_and_the_holder_on_another_process() {
    let lab = Lab::default();
    let recorded = lab.record("-F 99 -- idle shop 3");
    let wakers = recorded.folded("wakers");
    let waited = recorded.measured("till_us") + recorded.measured("heap_us");
    assert_near(
        "the lock waits",
        recorded.folded("off-cpu").weight("pay pthread_mutex_lock"),
        waited,
        8,
    );
    wakers
        .only("pay .. [wait:mutex]")
        .assert_share(100, "-- .. futex_wake_[k] .. serve shop main .. idle $");
    wakers
        .only("fetch_stock .. [wait:pipe]")
        .assert_share(99, "-- .. deliver supply shop main .. supplier $");

    let locks = recorded.json("locks");
    let [till, on_heap, ..] = list(&locks["locks"]) else { panic!("{locks}") };
    assert_eq!([&till["name"], &till["kind"], &on_heap["name"]], ["till_lock", "mutex", "pay"]);
    assert_eq!([&till["waiters"][0]["place"], &till["releasers"][0]["place"]], ["pay", "serve"]);
    assert_eq!(till["count"], 10);
    assert_near("the till's waits", number(&till["wait_us"]), recorded.measured("till_us"), 8);
    assert!(number(&till["max_us"]) > 100_000 && till["p99_us"] == till["max_us"], "{till}");

    let stalls = recorded.json("stalls --wait mutex");
    let longest = &stalls["longest"][0];
    assert_eq!([&longest["place"], &longest["woken_by"]], ["pay", "serve"]);
    let [holder, supplier] = list(&longest["chain"]) else { panic!("{longest}") };
    assert_eq!(
        [&holder["kind"], &holder["place"], &holder["woken_by"]],
        ["pipe", "fetch_stock", "deliver (supplier)"]
    );
    assert_eq!(
        [&supplier["comm"], &supplier["kind"], &supplier["woken_by"]],
        ["supplier", "sleep", "[irq]"]
    );
    thread_times(&recorded);
}

#[test]
fn a_timer_is_not_blamed_on_the_thread_that_it_interrupts() {
    let lab = Lab::default();
    std::fs::write(lab.path("script"), "busy plain 1500 & busy plain 1500 & idle rounds 15; wait")
        .unwrap();
    let recorded = lab.record("-F 99 -- sh script");
    let sleeps = recorded.folded("wakers").only("long_sleep");
    let by_timer = "-- .. hrtimer_wakeup_[k] .. asm_sysvec_* [irq] $";
    sleeps.assert_share(70, by_timer);
    // Some kernels run no probe while certain tasks have the CPU, and a timer may interrupt those too.
    let unseen = sleeps.weight("-- [unknown~waker] $");
    assert_eq!(sleeps.weight(by_timer) + unseen, sleeps.total(), "a thread is blamed");
}

#[pinned_test]
fn a_waker_outside_the_target_gives_its_name_and_no_user_frames() {
    let lab = Lab::default();
    let mut reader = lab.start("busy family 1");
    reader.await_line("ready");
    let recorder = lab.start_recording(&format!("-p {} --no-children", reader.pid()));
    std::thread::sleep(std::time::Duration::from_millis(200));
    reader.send_line();
    let wakers = lab.recorded(recorder.finish()).folded("wakers").only("family .. [wait:pipe]");
    let own_name = std::fs::read_to_string("/proc/self/comm").unwrap();
    wakers.assert_share(
        100,
        &format!("-- .. *pipe_write_[k] .. entry_SYSCALL* {} $", own_name.trim()),
    );
}

#[pinned_test]
fn a_thread_that_execs_is_not_counted_twice() {
    let lab = Lab::default();
    let recorded = lab.record("-F 99 -- idle exec_in_thread 0");
    let times = thread_times(&recorded);
    assert_eq!(times.len(), 3, "the old leader, the thread, and the new program");
    let running: u64 = times.iter().map(|[_, running, ..]| running).sum();
    assert_near("the running time", running, recorded.measured("cpu_us"), 35);
    recorded
        .folded("off-cpu")
        .only("long_sleep")
        .assert_share(100, "^ * _start .. main rounds long_sleep");
}
