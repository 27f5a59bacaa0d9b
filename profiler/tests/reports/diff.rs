//! `hotwait diff`

use crate::built::{Built, MS, SECOND};
use crate::{Workdir, named};
use hotwait_capture::schema::Wait;

fn workdir() -> Workdir {
    let workdir = Workdir::new();
    workdir.write("before", "main;parse 1000\nmain;steady 1000\nmain;old 200\n");
    workdir.write("after", "main;parse 2000\nmain;steady 1040\nmain;new<T> 100\n");
    workdir.write("doubled", "main;parse 2000\nmain;steady 2000\nmain;old 400\n");
    workdir
}

#[test]
fn every_function_of_either_side_is_there_and_noise_is_marked() {
    let (workdir, mut found) = (workdir(), Vec::new());
    let table = workdir.json("diff before after");
    for name in ["main", "parse", "steady", "old", "new<T>"] {
        let row = named(&table["functions"], name);
        found.push(format!("{} {} {}", row["before"], row["after"], row["is_noise"]));
    }
    let truth =
        ["2200 3140 false", "1000 2000 false", "1000 1040 true", "200 0 false", "0 100 false"];
    assert_eq!(found, truth);
    let text = workdir.text("diff before after");
    let row = |name| text.lines().find(|line| line.ends_with(name)).unwrap();
    assert!(row("steady").contains("~+4.0%") && row("parse").contains(" +100.0%"), "{text}");
    assert!(workdir.text("diff before after --format folded").contains("main;old 200 0\n"));
}

#[test]
fn growth_is_red_and_shrinkage_blue() {
    let svg = workdir().text("diff after before --format svg");
    let colour = |name: &str| {
        let rest = svg.split_once(&format!("<title>{name} (")).unwrap().1;
        let rgb = rest.split_once("rgb(").unwrap().1.split_once(')').unwrap().0;
        let rgb: Vec<u8> = rgb.split(',').map(|it| it.trim().parse().unwrap()).collect();
        rgb[0].cmp(&rgb[2])
    };
    assert!(colour("old").is_gt() && colour("parse").is_lt() && colour("steady").is_eq());
}

#[test]
fn normalizing_compares_shares() {
    let table = workdir().json("diff before doubled --normalize");
    let parse = named(&table["functions"], "parse");
    assert_eq!([&parse["before"], &parse["after"]], [2000, 2000]);
    assert_eq!(table["scale"], 2.0);
}

#[test]
fn the_gate_trips_only_on_growth_beyond_both_its_limit_and_the_noise() {
    let workdir = workdir();
    for (arguments, status, words) in [
        ("before after --fail-above 40%", 3, "the total grew by 42.7%"),
        ("before after --fail-above 45%", 0, ""),
        ("after before --fail-above 1%", 0, ""),
        ("before after --fail-above 1% --focus steady", 0, ""),
        ("before doubled --fail-above 1% --normalize", 0, ""),
        ("before after --fail-above 10% --normalize", 3, "parse grew"),
        ("before after --fail-above 1% --focus renamed", 125, "nothing to judge"),
        ("before after --fail-above much", 2, "--fail-above"),
        ("before after -o change.pb.gz", 2, "text, json, folded, svg or html"),
    ] {
        workdir.assert_says(&format!("diff {arguments}"), status, words);
    }
}

#[test]
fn a_capture_does_not_differ_from_itself() {
    let table =
        workdir().json("diff profile.hotwait profile.hotwait --view off-cpu --fail-above 0%");
    let stock = named(&table["functions"], "fetch_stock");
    assert!(stock["before_us"].as_u64() > Some(900_000) && stock["before_us"] == stock["after_us"]);
    assert_eq!(table["warnings"], serde_json::json!([]));
}

#[test]
fn a_gate_is_fooled_neither_by_a_new_name_nor_by_a_moved_line() {
    let workdir = workdir();
    workdir.assert_says("diff before after --focus ^old$ --fail-above 5%", 125, "nothing to judge");
    workdir.assert_says(
        "diff before after --focus ^parse$ --normalize",
        0,
        "only shares within it",
    );
    workdir.write("first", "main (a.py:9);work (a.py:3) 1000\n");
    workdir.write("moved", "main (a.py:10);work (a.py:4) 1000\n");
    workdir.assert_says("diff first moved --normalize --fail-above 5%", 0, "");
    workdir.text("report --view off-cpu -o own.folded");
    workdir.assert_says(
        "diff profile.hotwait own.folded --view off-cpu --normalize --fail-above 5%",
        0,
        "",
    );
}

/// A client that thinks for 1 ms between requests, beside a thread that is idle once it is done.
fn client(name: &str, request: &str, length_ns: u64, requests: u64) -> Built {
    let mut built = Built::new();
    let (thread, step_ns) = (built.process(name), length_ns + MS);
    let times = 0..(requests * step_ns).min(10 * SECOND - step_ns);
    let (request, think) = (built.stall(thread, request), built.stall(thread, "main;think"));
    built.repeat(Wait { length_ns, ..request }, times.clone(), step_ns);
    built.repeat(Wait { length_ns: MS, ..think }, length_ns..times.end, step_ns);
    let idle = built.idle(thread, "main;rest");
    built.0.waits.push(Wait { start_ns: times.end, length_ns: 10 * SECOND - times.end, ..idle });
    built
}

#[test]
fn a_request_that_became_fast_leads_however_many_there_were() {
    let workdir = Workdir::new();
    for requests in [50, 1_000_000] {
        for (slow, fast, place) in [
            ("main;request", "main;request", "request"),
            ("main;request:20", "main;request:18", "request (shop.py)"),
        ] {
            client("slow", slow, 108 * MS, requests).save(&workdir, "before");
            client("fast", fast, 3_700_000, requests).save(&workdir, "after");
            let text = workdir.text("diff before after --view off-cpu");
            let first = text.lines().skip_while(|line| !line.contains("CHANGE")).nth(1).unwrap();
            assert!(first.ends_with(place) && first.contains(" 108 ms → 3.70 ms"), "{text}");
            let sites = &workdir.json("diff before after --view off-cpu")["call_sites"];
            assert_eq!([&sites[0]["place"], &sites[1]["place"]], [place, "think"]);
            assert_eq!(sites.as_array().unwrap().len(), 2);
        }
    }
}

#[test]
fn a_sleep_that_was_shortened_is_listed_even_if_it_is_taken_for_idle() {
    let workdir = Workdir::new();
    for (name, length_ns) in [("before", 108 * MS), ("after", 3_700_000)] {
        let mut built = Built::new();
        for (frames, length_ns) in [("main;request", length_ns), ("main;doze", 50 * MS)] {
            let (thread, stack) = (built.process("shop"), built.stack(&format!("{frames};usleep")));
            let sleep = Wait { thread, stack, length_ns, syscall: Some(230), ..Wait::default() };
            built.repeat(sleep, 0..9 * SECOND, length_ns + MS);
        }
        built.save(&workdir, name);
    }
    workdir.write("rules", "idle sleep .\n");
    let sites = &workdir.json("diff before after --view off-cpu --idle-rules rules")["call_sites"];
    assert_eq!((&sites[0]["place"], sites.as_array().unwrap().len()), (&"request".into(), 1));
}
