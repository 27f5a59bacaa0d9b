//! The tables agree with the stacks, under every filter.

use crate::{Workdir, named, sum};

#[track_caller]
fn assert_same_but_for_rounding(found: u64, truth: u64) {
    assert!(truth > 0 && found.abs_diff(truth) <= 100, "{found} is not {truth}");
}

#[test]
fn focus_and_exclude_part_every_view_between_them() {
    let workdir = Workdir::new();
    let fields = [
        ("off-cpu", "stacks", "weight"),
        ("wall", "stacks", "weight"),
        ("wakers", "stacks", "weight"),
        ("functions --of off-cpu", "functions", "self"),
        ("stalls --idle hide", "stalls", "wait_us"),
        ("timeline", "timeline", "stalled_us"),
        ("summary", "threads", "blocked_us"),
    ];
    for (view, rows, field) in fields {
        let [whole, within, without] = ["", "--focus '^fetch_stock$'", "--exclude '^fetch_stock$'"]
            .map(|filter| {
                sum(&workdir.json(&format!("report --view {view} {filter}"))[rows], field)
            });
        assert!(within > 900_000 && without > 900_000, "{view}: {within} and {without}");
        assert_same_but_for_rounding(within + without, whole);
    }
    assert_eq!(workdir.json("report --view locks --focus '^pay$'")["locks"][0]["wait_us"], 664_142);
    assert_eq!(sum(&workdir.json("report --view locks --exclude '^pay$'")["locks"], "wait_us"), 0);
    workdir.assert_says("report --focus '('", 2, "--focus");
}

#[test]
fn a_function_has_its_callers_and_callees() {
    let workdir = Workdir::new();
    let table = workdir.json("report --view functions --of off-cpu --focus '^serve$'");
    let serve = named(&table["functions"], "serve");
    let [in_serve, in_stock] =
        ["serve", "fetch_stock"].map(|name| workdir.total(&format!("off-cpu --focus '^{name}$'")));
    assert_same_but_for_rounding(serve["total_us"].as_u64().unwrap(), in_serve);
    assert_eq!(named(&serve["callers"], "shop")["weight"], serve["total"]);
    let called = named(&serve["callees"], "fetch_stock")["weight"].as_u64().unwrap();
    assert_same_but_for_rounding(called, in_stock);
}

#[test]
fn the_timeline_holds_all_the_time_at_any_step() {
    let workdir = Workdir::new();
    for step in ["", "--step 7ms", "--step 1h"] {
        let slices = &workdir.json(&format!("report --view timeline {step}"))["timeline"];
        let waited = sum(slices, "stalled_us") + sum(slices, "idle_us");
        assert!(waited.abs_diff(4_885_003) < 200, "{step}: {waited}");
    }
    workdir.assert_says("report --view timeline --step 1us", 2, "100,000 slices");
    workdir.assert_says("report --view locks --step 1s", 2, "--view timeline");
}

#[test]
fn merged_captures_add_up() {
    let workdir = Workdir::new();
    let twice = "profile.hotwait profile.hotwait";
    assert_eq!(workdir.total(&format!("cpu {twice}")), 20);
    assert_same_but_for_rounding(workdir.total(&format!("wakers {twice}")), 2 * 4_872_484);
    let lock = &workdir.json(&format!("report --view locks {twice}"))["locks"][0];
    assert_eq!((&lock["name"], &lock["count"]), (&"till_lock".into(), &20.into()));
    assert_eq!(workdir.json(&format!("report --view summary {twice}"))["samples"]["total"], 20);
}

#[test]
fn the_firefox_profile_has_a_track_for_each_thread_and_all_the_time() {
    let workdir = Workdir::new();
    let text = workdir.text("report --view off-cpu --format firefox");
    let profile: serde_json::Value = serde_json::from_str(&text).unwrap();
    let threads = profile["threads"].as_array().unwrap();
    let weights = threads.iter().flat_map(|it| it["samples"]["weight"].as_array().unwrap());
    let intervals: f64 = weights.map(|weight| weight.as_f64().unwrap()).sum();
    let ms = intervals * profile["meta"]["interval"].as_f64().unwrap();
    assert!(threads.len() == 24 && (ms - 4885.0).abs() < 25.0, "{} and {ms}", threads.len());
    assert!(text.contains("\"fetch_stock\"") && text.contains("\"[wait:mutex]\""));
}

#[test]
fn the_firefox_profile_has_each_wait_as_a_marker_at_its_time() {
    let workdir = Workdir::new();
    let longest = &workdir.json("report --view stalls --wait mutex")["longest"][0];
    let text = workdir.text("report --format firefox --wait mutex");
    let profile: serde_json::Value = serde_json::from_str(&text).unwrap();
    let mut threads = profile["threads"].as_array().unwrap().iter();
    let tid = longest["tid"].to_string();
    let thread = threads.find(|it| it["tid"] == *tid).unwrap();
    let (markers, strings) = (&thread["markers"], &thread["stringArray"]);
    let string = |index: &serde_json::Value| &strings[index.as_u64().unwrap() as usize];
    let us = |column: &str| (markers[column][0].as_f64().unwrap() * 1e3).round() as u64;
    assert_eq!(longest["start_us"], us("startTime"));
    assert!(longest["wait_us"].as_u64().unwrap().abs_diff(us("endTime") - us("startTime")) <= 1);
    let data = &markers["data"][0];
    let texts = [&markers["name"][0], &data["place"], &data["endedBy"]].map(string);
    assert_eq!(texts, ["mutex", "pay", "serve"]);
    assert!(data["cause"]["stack"].is_u64(), "{data}");
}

#[test]
fn a_function_is_one_row_in_every_tier_and_line() {
    let workdir = Workdir::new();
    workdir.write("tiers", "a;f_[j] 1\na;f_[i] 2\na;f_[0] 4\na;g (x.py:1) 8\na;g (x.py:2) 16\n");
    let view = workdir.json("report tiers --view functions --focus '^[fg]$'");
    assert_eq!(["f", "g (x.py)"].map(|name| &named(&view["functions"], name)["self"]), [7, 24]);
}

#[test]
fn a_time_range_that_cuts_samples_keeps_their_sum() {
    let workdir = Workdir::new();
    for time_range in ["--to 0.03s", "--to 0.17s", "--from 0.3s --to 1.4s"] {
        let exact = &workdir.json(&format!("report --view functions {time_range}"))["total"];
        assert_eq!(exact, workdir.total(&format!("cpu {time_range}")), "{time_range}");
    }
}

#[test]
fn the_overviews_stalled_time_follows_the_filters() {
    let overview = Workdir::new().text("report --wait mutex --focus '^pay$' --min-wait 1us");
    assert!(overview.contains("stalled 968 ms"), "{overview}");
    assert!(Workdir::new().text("report --wait rwlock").contains("stalled 0"));
}
