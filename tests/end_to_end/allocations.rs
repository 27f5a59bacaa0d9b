//! `--alloc`

use hotwait_test_macros::{parallel_test, pinned_test};
use hotwait_tests::{Lab, assert_near, number, row};
use nix::sys::signal::Signal;

const SMALL_SITES: [&str; 5] = ["by_malloc", "by_calloc", "by_realloc", "by_memalign", "leaking"];

#[parallel_test]
fn every_block_of_each_allocator_counts_once() {
    let lab = Lab::default();
    for program in ["measured", "measured-static", "measured-musl", "measured-jemalloc"] {
        let recorded = lab.record(&format!("--alloc=1 -- {program} heap 500"));
        let (allocated, unfreed) = (recorded.folded("alloc"), recorded.folded("unfreed"));
        let both = |site| {
            [&allocated, &unfreed].map(|it| it.weight(&format!("^ * _start .. main heap {site}")))
        };
        for site in SMALL_SITES {
            assert_eq!(
                both(site),
                [500_000, if site == "leaking" { 500_000 } else { 0 }],
                "{program} {site}: {allocated}"
            );
        }
        assert_eq!(
            ["large", "mapping", "lending"].map(both),
            [[40 << 20, 40 << 20], [8 << 20, 2 << 20], [1 << 20, 0]],
            "{program}"
        );
        let sites = &recorded.json("lifetimes")["sites"];
        let lived_us = number(&row(sites, "place", "lending")["max_ns"]) / 1000;
        assert!(
            (50_000..=recorded.measured("lent_us")).contains(&lived_us),
            "{program}: {lived_us}"
        );
        assert_eq!(row(sites, "place", "by_realloc")["blocks"], 1000);
    }
}

#[pinned_test]
fn sampling_favours_no_site_and_stacks_stay_whole_under_the_probes() {
    let lab = Lab::default();
    let recorded = lab.record("--alloc=16KiB -- measured heap 20000");
    let allocated = recorded.folded("alloc");
    for site in SMALL_SITES {
        assert_near(site, allocated.weight(site), 20_000_000, 15);
    }
    assert_eq!(allocated.weight("large"), 40 << 20);
    assert!(number(&recorded.json("summary")["samples"]["total"]) > 100);
    recorded.folded("cpu").only("[uprobe]*").assert_share(99, "^ measured _start .. main heap");
}

#[parallel_test]
fn two_recordings_are_compared_by_their_bytes() {
    let lab = Lab::default();
    lab.record("--alloc=1 -o before -- measured heap 200");
    lab.record("--alloc=1 -o after -- measured heap 500");
    let diff =
        lab.run("hotwait diff before after --view unfreed --focus leaking --format json").ok();
    let changes: serde_json::Value = serde_json::from_str(&diff.stdout).unwrap();
    let leaking = row(&changes["functions"], "name", "leaking");
    assert_eq!(changes["unit"], "bytes");
    assert_eq!(["before", "after"].map(|side| number(&leaking[side])), [200_000, 500_000]);
}

#[parallel_test]
fn operator_new_counts_once_and_may_throw() {
    let lab = Lab::default();
    for program in ["throwing", "throwing-jemalloc"] {
        let recorded = lab.record(&format!("--alloc -- {program}"));
        assert_eq!(["sold", "refused"].map(|it| recorded.measured(it)), [75, 1]);
        let weights = ["alloc", "unfreed"]
            .map(|view| recorded.folded(view).weight("main shop::stock* operator~new*"));
        assert_eq!(weights, [4 << 20, 1 << 20], "{program}: {}", recorded.folded("alloc"));
        row(&recorded.json("lifetimes")["sites"], "place", "shop::stock(unsigned long)");
    }
}

#[parallel_test]
fn a_heap_that_is_not_seen_is_named_and_a_host_is_refused() {
    let lab = Lab::default();
    lab.run("hotwait record --alloc 4096 -- true").assert(2, &["Write --alloc=4096"]);
    lab.run("hotwait record --alloc -- /usr/bin/python3 -c pass").assert(0, &["Python's own heap"]);
    for flag in ["--alloc", "--time-calls malloc"] {
        lab.isolated(&format!("hotwait record -d 1 {flag}")).assert(2, &["need a target"]);
    }
}

#[parallel_test]
fn a_free_that_finds_the_ring_full_is_no_leak() {
    let lab = Lab::default();
    let mut target = lab.start("measured flood 330000");
    target.await_line("ready");
    let recorder = lab.start_recording(&format!("--alloc=1 -p {}", target.pid()));
    recorder.signal(Signal::SIGSTOP);
    target.send_line();
    target.await_line("done");
    recorder.signal(Signal::SIGCONT);
    let lifetimes = lab.recorded(recorder.interrupt()).json("lifetimes");
    assert!(number(&lifetimes["partial"]["lost_events"]) > 0);
    let lent = row(&lifetimes["sites"], "place", "lending");
    assert_eq!([&lent["unfreed_bytes"], &lent["unknown_bytes"]], [0, 1 << 20]);
}
