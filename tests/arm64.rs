//! The tests of an arm64 guest, whose PMU counts exactly and whose CPU signs return addresses.
//! `cargo xtask arm64` runs them. Each recording takes seconds to start there, so it holds several cases.

use hotwait_tests::{Folded, Lab, Recorded, assert_near, number, row};

const ROOT: &str = "^ * _start __libc_start_main .. main";

fn record_all<'a>(lab: &'a Lab, flags: &str, commands: &str) -> Recorded<'a> {
    lab.recorded(lab.shell(&format!("hotwait record {flags} -- sh -c '{commands}'")))
}

#[test]
fn stacks_are_complete_in_the_kernel_and_from_copies() {
    assert!(
        std::fs::read_to_string("/proc/cpuinfo").unwrap().contains(" paca"),
        "the CPU signs no addresses"
    );
    let lab = Lab::default();
    let cases = [
        ("plain", "plain leaf", "plain leaf"),
        ("callback", "order", "callback tsearch .. order"),
        ("signalled", "on_signal", "signalled raise .. on_signal leaf"),
        ("realigned", "realigned leaf", "realigned leaf"),
        ("in_kernel", "*getrandom_[k]", "in_kernel getrandom .. el0_svc_[k] .. *getrandom_[k]"),
        ("in_vdso", "*clock_gettime *clock_gettime*", ".. clock_gettime"),
        ("in_stubs", "toascii@plt", "in_stubs toascii@plt"),
    ];
    let commands = cases.map(|(scenario, ..)| format!("busy {scenario} 200")).join("; ");
    for unwind in ["auto", "user"] {
        let recorded = record_all(
            &lab,
            &format!("-F 499 --unwind {unwind}"),
            &format!("{commands}; busy-bare callback 200; busy spawning 50"),
        );
        let cpu = recorded.folded("cpu --comm busy");
        for (_, leaf, path) in cases {
            cpu.only(leaf).assert_share(100, &format!("{ROOT} {path}"));
        }
        recorded
            .folded("cpu --comm busy-bare")
            .only("order")
            .assert_share(100, &format!("{ROOT} callback tsearch .. order"));
        let wall = recorded.folded("wall --comm busy");
        assert!(
            wall.weight("[incomplete:*") * 100 < wall.total(),
            "{}",
            wall.only("[incomplete:*")
        );
        wall.only("ret_from_fork*").assert_none("pthread_create");
        let samples = &recorded.json("summary")["samples"];
        assert_eq!(
            number(&samples["unwound_in_kernel"]) > number(&samples["unwound_from_copies"]),
            unwind == "auto"
        );
    }
}

#[test]
fn frame_pointers_alone_lead_through_signed_addresses() {
    let lab = Lab::default();
    let cpu = lab.record("-F 499 --unwind fp -- busy-fp plain 200").folded("cpu");
    cpu.only("leaf compute_[i] $").assert_share(100, "main plain leaf");
}

#[test]
fn waits_have_their_kinds_times_and_wakers() {
    let lab = Lab::default();
    let recorded = record_all(&lab, "-F 49", "kinds every_kind 300; idle shop 2");
    let off = recorded.folded("off-cpu");
    for waiter in [
        "mutex_plain",
        "rwlock_write",
        "condvar_timed",
        "barrier_plain",
        "join_plain",
        "semaphore_plain",
        "sleep_plain",
        "poll_epoll",
        "pipe_read",
        "net_read",
        "child_plain",
    ] {
        let blocked = off.only(&format!("on_{waiter} .. [wait:*"));
        blocked.assert_share(95, &format!("[wait:{}] $", waiter.split('_').next().unwrap()));
        blocked.assert_none("[incomplete:*");
    }
    let lock = &recorded.json("locks --comm idle")["locks"][0];
    assert_eq!([&lock["name"], &lock["releasers"][0]["place"]], ["till_lock", "serve"]);
    let wakers = recorded.folded("wakers");
    wakers.only("on_sleep_plain").assert_share(95, "[irq] $");
    wakers.only("fetch_stock .. [wait:pipe]").assert_share(95, "-- .. deliver supply .. main");
    for thread in hotwait_tests::list(&recorded.json("summary")["threads"]) {
        let parts: u64 =
            ["cpu_us", "runnable_us", "blocked_us"].iter().map(|it| number(&thread[it])).sum();
        assert!(parts.abs_diff(number(&thread["observed_us"])) <= 1, "{thread}");
    }
}

#[test]
fn cycles_and_instructions_overflow_for_real() {
    let lab = Lab::default();
    let listing = lab.run("hotwait counters").ok().stdout;
    assert!(
        ["hardware       cycles", "own  inst_retired"].iter().all(|it| listing.contains(it)),
        "{listing}"
    );
    let recorded =
        lab.record("-F 49 --counter cycles --counter instructions -- measured instructions 400");
    assert_eq!(recorded.run.warnings(), 0, "{:#?}", recorded.run);
    // The guest's clock gives each instruction two cycles.
    for (view, each) in [("instructions", 1), ("cycles", 2)] {
        for (function, millions) in [("longer", 300), ("shorter", 100)] {
            assert_near(
                view,
                recorded.folded(view).weight(&format!("{ROOT} instructions {function}")),
                each * millions * 1_000_000,
                5,
            );
        }
    }
    let ratio = row(&recorded.json("functions")["functions"], "name", "longer")["total_ipc"]
        .as_f64()
        .unwrap();
    assert!((0.47..=0.53).contains(&ratio), "{ratio}");
    lab.run("hotwait record --counter LLC-prefetches -- true").assert(125, &["PMU can't sample"]);
}

#[test]
fn counters_that_take_turns_are_scaled() {
    let lab = Lab::default();
    // Ten names for the instructions.
    let names: Vec<String> = (1..10)
        .map(|digits| format!("r{:0digits$x}", 8))
        .chain(["inst_retired".to_owned()])
        .collect();
    let flags: String = names.iter().map(|name| format!("--counter {name}/2000003 ")).collect();
    let recorded =
        lab.record(&format!("--no-clock --no-waits {flags} -- measured instructions 800"));
    recorded.run.assert(0, &["can't count all of these at once", "`inst_retired` took turns"]);
    for name in ["r8", "inst_retired"] {
        assert_near(name, recorded.folded(name).weight("main instructions"), 800_000_000, 12);
    }
}

#[test]
fn faults_allocations_and_calls_are_counted() {
    let lab = Lab::default();
    let recorded = lab.record("-F 49 --faults --alloc=1 --time-calls by_* -- measured heap 50");
    let allocated = recorded.folded("alloc");
    for site in ["by_malloc", "by_calloc", "by_realloc", "by_memalign", "leaking"] {
        assert_eq!(allocated.weight(&format!("{ROOT} heap {site}")), 50_000, "{allocated}");
    }
    assert_eq!(recorded.folded("unfreed").weight("by_*"), 0);
    let timers = recorded.json("timers");
    let timed = row(&timers["functions"], "name", "by_realloc");
    assert_eq!([&timed["calls"], &timed["unfinished_calls"]], [50, 0]);
    recorded.folded("faults").only("large").assert_share(100, &format!("{ROOT} heap large malloc"));
    assert!(
        number(&row(&recorded.json("address-space")["segments"], "kind", "heap")["faults"]) >= 12
    );
}

#[test]
fn a_capture_from_x86_64_reads_the_same() {
    let lab = Lab::default();
    std::fs::write(
        lab.path("profile.hotwait"),
        include_bytes!("../profiler/tests/captures/v1.hotwait"),
    )
    .unwrap();
    let off = Folded::parse(&lab.run("hotwait report --view off-cpu --format folded").ok().stdout);
    assert_eq!([off.total(), off.weight("[wait:mutex]")], [4_885_003, 967_733]);
}
