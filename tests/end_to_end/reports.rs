//! Filters, grouping and formats, on fresh recordings.

use hotwait_test_macros::{parallel_test, pinned_test};
use hotwait_tests::{Lab, assert_near, list, number, row, source};

fn texts_in(svg: &str) -> Vec<String> {
    let options = roxmltree::ParsingOptions { allow_dtd: true, ..Default::default() };
    let document = roxmltree::Document::parse_with_options(svg, options).expect("well-formed XML");
    let titles = document.descendants().filter(|node| node.has_tag_name("title"));
    titles.filter_map(|node| Some(node.text()?.replace('\u{a0}', " "))).collect()
}

#[pinned_test]
fn filters_and_grouping_pick_the_right_threads() {
    let lab = Lab::default();
    let recorded = lab.record("-- busy branch_out 500");
    let (all, child) = (recorded.folded("cpu"), recorded.measured("child"));
    let summary = recorded.json("summary");
    let helper =
        list(&summary["threads"]).iter().find(|thread| thread["comm"] == "helper").unwrap();
    let (tid, in_child) = (number(&helper["tid"]), all.weight("in_child"));
    for filter in [format!("--pid {child}"), "--comm offspring".to_owned()] {
        let found = recorded.folded(&format!("cpu {filter}"));
        assert_eq!((found.weight("in_child"), found.weight("in_thread")), (in_child, 0));
    }
    let found = recorded.folded(&format!("cpu --tid {tid}"));
    assert_eq!((found.weight("in_child"), found.weight("in_thread")), (0, all.weight("in_thread")));
    assert_eq!(
        recorded.folded("cpu --by pid").weight(&format!("^ pid~{child} offspring .. in_child")),
        in_child
    );
    recorded
        .folded("cpu --by thread")
        .only("in_thread")
        .assert_share(98, &format!("^ tid~{tid}~(helper) busy"));
    recorded.folded("cpu --by thread-name").only("in_thread").assert_share(98, "^ helper busy");
    recorded.report("--format folded --comm nobody").assert(0, &["no thread passes", "offspring"]);
}

#[parallel_test]
fn time_ranges_add_up_to_the_whole() {
    let lab = Lab::default();
    let recorded = lab.record("-- idle rounds 25");
    let parts = ["--to 333ms", "--from 333ms --to 1.2s", "--from 1.2s"];
    let sum = |of: &dyn Fn(&str) -> u64| (parts.map(of).iter().sum(), of(""));
    let (in_parts, whole) = sum(&|part| recorded.folded(&format!("wall {part}")).total());
    assert_near("the wall time", in_parts, whole, 1);
    let (in_parts, whole) =
        sum(&|part| number(&recorded.json(&format!("summary {part}"))["threads"][0]["blocked_us"]));
    assert!(in_parts.abs_diff(whole) <= 3, "{in_parts} {whole}");
    lab.run("hotwait report --from 1h").assert(2, &["lasted"]);
}

#[pinned_test]
fn a_view_of_what_was_not_recorded_says_so() {
    let lab = Lab::default();
    let recorded = lab.record("--no-clock -- idle rounds 3");
    recorded.report("--view cpu").assert(0, &["--no-clock"]);
    assert_near(
        "the running time",
        recorded.folded("wall").weight("[running] $"),
        recorded.measured("cpu_us"),
        25,
    );
    let drawn = texts_in(&recorded.report("--format svg").stdout);
    assert!(drawn.iter().any(|text| text.contains("--no-clock")), "{drawn:?}");
    lab.record("--no-waits -- idle rounds 3").report("--view off-cpu").assert(0, &["--no-waits"]);
}

#[parallel_test]
fn a_recording_can_end_in_a_flame_graph() {
    let lab = Lab::default();
    lab.run("hotwait record -o flame.svg -- busy plain 300")
        .assert(0, &["flame.svg", "hotwait report flame.hotwait"]);
    let drawn = texts_in(&std::fs::read_to_string(lab.path("flame.svg")).unwrap());
    assert!(drawn.iter().any(|text| text.starts_with("leaf (")), "{drawn:?}");
    let table = lab.run("hotwait report flame.hotwait --view cpu").ok().stdout;
    assert!(
        table
            .lines()
            .skip_while(|line| !line.contains("FUNCTION"))
            .nth(1)
            .unwrap()
            .ends_with("compute_[i]"),
        "{table}"
    );
}

#[parallel_test]
fn odd_names_stay_text_in_every_format() {
    let lab = Lab::default();
    let recorded = lab.record("-- busy odd_names 400");
    let cpu = recorded.folded("cpu");
    let names = [r"äääääää\xc3", "a,b  [1m<&\"", "# worker 7", "[unnamed]"];
    let drawn = texts_in(&recorded.report("--format svg").stdout);
    for name in names {
        cpu.assert_share(15, &format!("^ {} _start", name.replace(' ', "~")));
        assert!(drawn.iter().any(|text| text.starts_with(name)), "{name} is not in {drawn:?}");
    }
    for view in ["summary", "stalls", "cpu --by thread"] {
        assert!(!recorded.report(&format!("--view {view}")).stdout.contains('\x1b'));
    }
    assert!(
        list(&recorded.json("cpu")["stacks"])
            .iter()
            .any(|it| it["frames"][0] == "a;b\n\x1b[1m<&\"")
    );
}

#[pinned_test]
fn recordings_at_two_rates_are_compared_and_merged_by_time() {
    let lab = Lab::default();
    lab.record("-F 499 -o before -- busy plain 400");
    lab.record("-o after -- busy plain 800");
    let diff = lab.run("hotwait diff before after --format json --fail-above 50%");
    diff.assert(3, &["499 Hz, then 997 Hz", "the total grew"]);
    let changes: serde_json::Value = serde_json::from_str(&diff.stdout).unwrap();
    let plain = list(&changes["functions"]).iter().find(|it| it["name"] == "plain").unwrap();
    assert_near("the time before", number(&plain["before_us"]), 400_000, 10);
    assert_near("the time after", number(&plain["after_us"]), 800_000, 10);
    let both = lab.run("hotwait report before after --view functions --format json").ok().stdout;
    let both: serde_json::Value = serde_json::from_str(&both).unwrap();
    assert_near("the time of both", number(&both["total_us"]), 1_200_000, 10);
}

#[parallel_test]
fn a_range_inside_a_sleep_holds_no_samples_from_around_it() {
    let lab = Lab::default();
    let script = "busy plain 130; sleep 0.5; busy plain 130";
    let recorded = lab.recorded(lab.shell(&format!("hotwait record -- sh -c '{script}'")));
    let processes = recorded.json("processes");
    let start_us = number(&row(&processes["processes"], "comm", "sleep")["start_us"]);
    let inside = format!("--from {}us --to {}us", start_us + 1000, start_us + 499_000);
    assert!(recorded.folded("cpu").weight("plain") > 0);
    recorded.folded(&format!("cpu {inside}")).assert_none("plain");
}

#[parallel_test]
fn a_slow_backend_leads_the_overview_and_its_fix_leads_the_diff() {
    let lab = Lab::default();
    std::fs::copy(source("tests/end_to_end/runtimes/programs/prices.py"), lab.path("prices.py"))
        .unwrap();
    let mut backend = lab.start("/usr/bin/python3 -IS prices.py");
    let line = backend.await_line("port");
    let port = line.split_whitespace().last().unwrap();
    let record = |file: &str, ms: u64, requests: u64| {
        lab.record(&format!("-o {file} -- /usr/bin/python3 -IS prices.py {port} {ms} {requests}"))
    };
    let first_row = |command: &str, heading: &str| {
        let text = lab.run(command).ok().stdout;
        text.lines().skip_while(|line| !line.contains(heading)).nth(1).unwrap().to_owned()
    };
    let overview = record("slow", 108, 12).report("slow").stdout;
    let names_both =
        |line: &str| line.contains("fetch_price") && line.contains(&format!(":{port}"));
    assert!(overview.lines().any(names_both), "{overview}");
    // As many requests, and as many as fit in the same time.
    for requests in [12, 300] {
        record("fast", 4, requests);
        let row = first_row("hotwait diff slow fast --view off-cpu", "CHANGE");
        assert!(row.ends_with("fetch_price (prices.py)"), "{row}");
    }
}

#[parallel_test]
fn the_recorder_is_in_no_ranking_of_a_whole_host() {
    let lab = Lab::default();
    let recorded = lab.recorded(lab.isolated("record; busy plain 300; stop"));
    recorded.folded("wall").assert_none("^ hotwait");
    assert!(list(&recorded.json("summary")["threads"]).iter().all(|it| it["comm"] != "hotwait"));
    assert!(recorded.report("").stdout.contains("hotwait used"));
}
