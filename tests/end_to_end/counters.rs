//! Counters and page faults. A real PMU is tested in the arm64 guest.

use hotwait_test_macros::{parallel_test, pinned_test};
use hotwait_tests::{Lab, assert_near, list, number, row};

#[pinned_test]
fn several_counters_sample_beside_the_clock() {
    let lab = Lab::default();
    let flags = "--counter minor-faults/10 --counter cs/high --counter task-clock/high";
    let recorded = lab.recorded(lab.shell(&format!(
        "hotwait record {flags} -- sh -c 'measured faults 20000; measured calls 10'"
    )));
    assert_near(
        "the faults",
        recorded.folded("minor-faults").weight("_start .. main faults in_anonymous"),
        20_000,
        2,
    );
    assert_near(
        "the switches",
        recorded.folded("cs").weight("_start .. main calls sleeper step"),
        30,
        20,
    );
    assert_near(
        "the clock",
        recorded.folded("task-clock").weight("worker step") / 1000,
        recorded.measured("step_cpu_us"),
        25,
    );
    assert!(recorded.folded("cpu").weight("worker step") > 100);
    assert_eq!(recorded.json("functions --of minor-faults")["unit"], "events");
    lab.run("hotwait report --view cycles")
        .assert(2, &["no counter of that name", "minor-faults, cs, task-clock, cpu"]);
}

#[parallel_test]
fn what_is_listed_can_be_sampled_and_what_is_not_is_refused() {
    let lab = Lab::default();
    let listing = lab.run("hotwait counters").ok().stdout;
    assert!(listing.contains("software  context-switches"), "{listing}");
    let cycles = lab.run("hotwait record --counter cycles -- true");
    if listing.contains("hardware  cycles") {
        cycles.ok();
    } else {
        cycles.assert(125, &["PMU", "hotwait counters"]);
    }
    for (flags, said) in [
        ("--counter cycle", "no counter is named cycle"),
        ("--counter cs/0", "low, normal, high"),
        ("--counter cs --counter cs/5", "twice"),
        ("--alloc=0", "give a size"),
    ] {
        lab.run(&format!("hotwait record {flags} -- true")).assert(2, &[said]);
    }
}

#[pinned_test]
fn faults_have_their_stacks_segments_and_pages() {
    let lab = Lab::inside("/var/tmp".as_ref());
    let recorded = lab.record("--faults -- measured faults 20000");
    let faults = recorded.folded("faults");
    for (function, pages) in
        [("in_anonymous", 20_000), ("in_heap", 2000), ("in_stack", 1000), ("in_file", 200)]
    {
        assert_near(
            function,
            faults.weight(&format!("^ measured _start .. main faults {function}")),
            pages,
            2,
        );
    }
    let segments = &recorded.json("address-space")["segments"];
    assert_eq!(list(segments).iter().map(|it| number(&it["faults"])).sum::<u64>(), faults.total());
    let first: Vec<_> =
        list(segments).iter().take(4).map(|it| [&it["kind"], &it["name"]]).collect();
    assert_eq!(
        first,
        [
            ["anonymous", "[anonymous]"],
            ["heap", "[heap]"],
            ["stack", "[stack]"],
            ["file", "pages.bin"]
        ]
    );
    let file = row(segments, "name", "pages.bin");
    assert_eq!(file["pages"], serde_json::json!([{"first": 0, "count": 200, "faults": 1}]));
    assert_near("the major ones", number(&file["major_faults"]), 200, 2);
    let focused = &recorded.json("address-space --focus in_heap")["segments"][0];
    assert_eq!([&focused["kind"], &focused["place"]], ["heap", "write_pages"]);
}
