//! Sampled waits, usage, and what happens when there is more than can be kept.

use crate::waits::thread_times;
use hotwait_test_macros::{parallel_test, pinned_test};
use hotwait_tests::{Lab, assert_near, list, number};
use nix::sys::signal::Signal;
use std::time::Duration;

#[pinned_test]
fn short_waits_are_sampled_without_bias() {
    let lab = Lab::default();
    let recorded = lab.record("--wait-threshold 1ms -- idle fidget 4000");
    let off = recorded.folded("off-cpu");
    for (function, percent) in [("blink", 15), ("nod", 8)] {
        assert_near(
            function,
            off.weight(function),
            recorded.measured(&format!("{function}_us")),
            percent,
        );
    }
    assert_near("the one long wait", off.weight("long_sleep"), recorded.measured("long_us"), 5);
    let stalls = recorded.json("stalls --wait sleep");
    assert_eq!(stalls["stalls"][0]["is_estimate"], true);
    assert_near("the nods' count", number(&stalls["stalls"][0]["count"]), 4000, 8);
    let [[.., blocked]] = thread_times(&recorded)[..] else { panic!("not one thread") };
    assert!(off.weight("[wait:*").abs_diff(blocked) <= 1100, "{blocked}\n{off}");
    recorded.folded("off-cpu --min-wait 40ms").assert_share(100, "long_sleep");
}

#[pinned_test]
fn a_threshold_of_zero_takes_every_wait() {
    let lab = Lab::default();
    let stalls = lab.record("--wait-threshold 0 -- idle fidget 300").json("stalls --wait sleep");
    let nods = &stalls["stalls"][0];
    assert_eq!((&nods["place"], &nods["is_estimate"]), (&"nod".into(), &false.into()));
    assert_near("the sleeps' count", number(&nods["count"]), 300, 1);
}

#[pinned_test]
fn discarded_waits_keep_their_time() {
    let lab = Lab::default();
    let recorded = lab.record("--wait-threshold 40ms --discard-short-waits -- idle fidget 500");
    let off = recorded.folded("off-cpu");
    off.assert_none("nod");
    assert_near(
        "their sum",
        off.weight("^ idle [short~waits] $"),
        recorded.measured("blink_us") + recorded.measured("nod_us"),
        8,
    );
    assert_near("the long wait", off.weight("long_sleep"), recorded.measured("long_us"), 5);
}

#[parallel_test]
fn a_discarded_wait_that_is_open_at_the_end_keeps_its_time() {
    let lab = Lab::default();
    let mut stuck = lab.start("idle deadlock 0");
    stuck.await_line("ready");
    let recorded = lab
        .record(&format!("-p {} -d 1500ms --wait-threshold 1m --discard-short-waits", stuck.pid()));
    let blocked = thread_times(&recorded).iter().map(|[.., blocked]| blocked).sum();
    assert_near("the short waits", recorded.folded("off-cpu").weight("[short~waits]"), blocked, 1);
}

#[pinned_test]
fn a_child_has_its_own_peak_and_the_time_of_its_exit() {
    let lab = Lab::default();
    let recorded = lab.record("--no-waits -- idle hoard 400");
    let summary = recorded.json("summary");
    let process = |name| list(&summary["processes"]).iter().find(|it| it["comm"] == name).unwrap();
    assert!(process("true")["peak_rss_bytes"].as_u64().unwrap_or(0) < 50 << 20, "{summary}");
    let hoarder = process("hoarder");
    let cpu_us = number(&hoarder["user_us"]) + number(&hoarder["system_us"]);
    recorded.assert_ran("the CPU time", cpu_us, recorded.measured("hoarder_us"), 5);
    recorded.folded("cpu --comm hoarder").assert_share(1, "exit_mmap_[k]");
}

#[parallel_test]
fn a_crowd_is_thinned_and_the_sums_hold() {
    let lab = Lab::default();
    let recorded = lab.record("-- idle crowd 800");
    assert_eq!(recorded.json("stalls --wait sleep")["idle"][0]["is_estimate"], true);
    let blocked = thread_times(&recorded).iter().map(|[.., blocked]| blocked).sum();
    assert_near("the stacks' sum", recorded.folded("off-cpu").weight("[wait:*"), blocked, 2);
}

#[test]
fn in_a_storm_of_switches_the_stacks_add_up_to_the_totals() {
    let lab = Lab::default();
    let recorded = lab.record("-- idle storm 1500");
    let waited: u64 =
        thread_times(&recorded).iter().map(|[.., runnable, blocked]| runnable + blocked).sum();
    let probed: u64 =
        list(&recorded.json("summary")["threads"]).iter().map(|it| number(&it["probe_us"])).sum();
    assert_near("the stacks' sum", recorded.folded("off-cpu").total(), waited - probed, 1);
}

#[pinned_test]
fn usage_is_collected_with_and_without_waits() {
    let lab = Lab::default();
    for flags in ["", "--no-waits", "--no-clock"] {
        let recorded = lab.record(&format!("{flags} -- idle consume 40"));
        let summary = recorded.json("summary");
        let (thread, process) = (&summary["threads"][0], &summary["processes"][0]);
        recorded.assert_ran(
            "the CPU time",
            number(&thread["cpu_us"]),
            recorded.measured("cpu_us"),
            8,
        );
        assert_eq!(thread["blocked_us"].is_null(), flags == "--no-waits");
        recorded.assert_ran(
            "the user time",
            number(&process["user_us"]),
            recorded.measured("user_us"),
            8,
        );
        assert_near("the faults", number(&process["minor_faults"]), recorded.measured("faults"), 5);
        assert_near(
            "the switches",
            number(&process["voluntary_switches"]),
            recorded.measured("switches"),
            25,
        );
        assert_near("the bytes written", number(&process["written_bytes"]), 40 << 20, 1);
        assert_near("the peak", number(&process["peak_rss_bytes"]), 41 << 20, 8);
        let intervals = list(&summary["intervals"]);
        let written = intervals.iter().map(|it| number(&it["processes"][0]["written_bytes"])).sum();
        assert!(intervals.len() >= 2 && summary["host"]["steal_us"].is_u64(), "{summary}");
        assert_near("the intervals' sum", written, number(&process["written_bytes"]), 1);
        assert!(
            number(&summary["cost"]["bpf_us"]) > 0 && number(&summary["cost"]["user_space_us"]) > 0
        );
    }
}

#[pinned_test]
fn a_long_run_on_a_cpu_is_listed() {
    let lab = Lab::default();
    let stalls = lab.record("-- busy plain 600").json("stalls");
    let run = &stalls["runs"][0];
    assert!(
        number(&run["run_us"]) >= 20_000 && run["comm"] == "busy" && run["place"].is_string(),
        "{stalls}"
    );
}

#[pinned_test]
fn what_a_paused_recorder_loses_is_counted() {
    let lab = Lab::default();
    let target = lab.start("busy many_paths 60000");
    let recorder = lab.start_recording(&format!("-F 5000 --unwind user -p {}", target.pid()));
    recorder.signal(Signal::SIGSTOP);
    std::thread::sleep(Duration::from_secs(2));
    recorder.signal(Signal::SIGCONT);
    let recorded = lab.recorded(recorder.interrupt());
    recorded.run.assert(0, &["warning: lost", "ring full"]);
    recorded.report("").assert(0, &["warning: lost"]);
    let samples = &recorded.json("summary")["samples"];
    assert!(number(&samples["lost_by_cause"]["ring full"]) > 0);
    assert_eq!(
        recorded.folded("cpu").total() + number(&samples["lost"]),
        number(&samples["sampled"])
    );
}

#[pinned_test]
fn thousands_of_distinct_stacks_stay_apart() {
    let lab = Lab::default();
    let cpu = lab.record("-F 4000 -- busy many_paths 2000").folded("cpu");
    let at_leaf = cpu.only(&format!("main many_paths left {}$", "*t ".repeat(14)));
    assert!(at_leaf.stacks().count() > 4000 && at_leaf.total() * 100 > cpu.total() * 95, "{cpu}");
    assert!(at_leaf.stacks().all(|(_, weight)| weight < 20), "{at_leaf}");
}
