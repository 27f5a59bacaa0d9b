//! A history of many files is one recording, however long it goes on.

use super::{AGENT, NO_CPU_BUDGET, assert_no_gap, captures, start};
use hotwait_test_macros::{parallel_test, pinned_test};
use hotwait_tests::{Lab, assert_near, list, number, row};
use serde_json::Value;

/// Files are an eighth of `--retain` long, so the lock is held across at least one file's end.
#[pinned_test]
fn a_history_answers_as_a_recording_beside_it() {
    let lab = Lab::default();
    let recorded = lab.recorded(lab.isolated(&format!(
        "{AGENT} {NO_CPU_BUDGET} -F 99 --retain 16s --comm holders 2>said & agent=$!
        record -F 99 --comm holders; await grep -qs ^Recording said
        holders outage 4000; kill $agent; wait $agent; stop"
    )));
    assert!(captures(&lab).len() >= 3);
    assert_no_gap(&lab);
    let both = |view: &str| [format!("{view} kept"), view.to_owned()].map(|it| recorded.json(&it));
    let summaries = both("summary");
    let starts = summaries.each_ref().map(|it| number(&it["recording"]["start_unix_us"]));

    let [kept, beside] = both("processes");
    assert_eq!(list(&kept["processes"]).len(), 1, "{kept}");
    for field in ["pid", "wall_us", "cpu_us"] {
        let [found, truth] = [&kept, &beside].map(|it| number(&it["processes"][0][field]));
        assert_near(field, found, truth, u64::from(field != "pid"));
    }
    assert_eq!(list(&summaries[0]["threads"]).len(), 3);
    for truth in list(&summaries[1]["threads"]) {
        let found =
            list(&summaries[0]["threads"]).iter().find(|it| it["tid"] == truth["tid"]).unwrap();
        for field in ["observed_us", "blocked_us"] {
            assert_near(field, number(&found[field]), number(&truth[field]), 1);
        }
    }

    let stalls = both("stalls");
    let long = |nth: usize| {
        let mut long = Vec::from_iter(
            list(&stalls[nth]["longest"]).iter().filter(|it| number(&it["wait_us"]) > 2_000_000),
        );
        long.sort_by_key(|it| number(&it["tid"]));
        long
    };
    assert_eq!([long(0).len(), long(1).len()], [3, 3], "{}", stalls[0]["longest"]);
    for (found, truth) in long(0).into_iter().zip(long(1)) {
        let words = |it: &Value| {
            let link = &it["chain"][0];
            [&it["tid"], &it["kind"], &it["place"], &it["woken_by"], &link["tid"], &link["place"]]
                .map(Value::to_string)
        };
        assert_eq!(words(found), words(truth));
        assert_near("a stall", number(&found["wait_us"]), number(&truth["wait_us"]), 1);
        let began_us =
            [starts[0] + number(&found["start_us"]), starts[1] + number(&truth["start_us"])];
        assert!(began_us[0].abs_diff(began_us[1]) < 100_000, "{found} {truth}");
    }
    for wait in list(&stalls[0]["longest"]) {
        let is_inside = |link: &Value| number(&link["overlap_us"]) <= number(&wait["wait_us"]);
        assert!(list(&wait["chain"]).iter().all(is_inside), "{wait}");
    }
    let [kept, beside] = stalls.each_ref().map(|it| row(&it["stalls"], "place", "peek"));
    assert_eq!([&kept["caused_by"], &beside["caused_by"]], ["outage"; 2]);

    let in_files = captures(&lab)
        .into_iter()
        .map(|(name, _)| recorded.folded(&format!("off-cpu kept/{name}")).weight("peek"));
    assert_near("the files' parts", in_files.sum(), number(&beside["wait_us"]), 2);
}

#[parallel_test]
fn a_historys_times_are_those_of_the_day_and_from_takes_them() {
    let lab = Lab::default();
    let recorded =
        lab.recorded(lab.run(&format!("{AGENT} {NO_CPU_BUDGET} -- holders outage 1500")));
    let is_time_of_day = |word: &&str| word.matches(':').count() == 2;
    for view in ["stalls", "processes", "summary", "timeline"] {
        let text = recorded.report(&format!("kept --view {view}")).stdout;
        let words = || text.lines().skip(1).flat_map(str::split_whitespace);
        let is_since_start =
            |word: &str| word.strip_suffix('s').is_some_and(|it| it.parse::<f64>().is_ok());
        assert!(words().any(|it| is_time_of_day(&it)) && !words().any(is_since_start), "{text}");
    }
    let text = recorded.report("kept --view stalls").stdout;
    let line = text
        .lines()
        .find(|it| it.contains(" from ") && it.contains("sleep in hold_for_long"))
        .unwrap();
    let began = line.split_whitespace().find(is_time_of_day).unwrap();
    let later = recorded.folded(&format!("off-cpu kept --from {began}"));
    assert_near("the sleep", later.weight("hold_for_long"), recorded.measured("held_us"), 5);
    later.assert_none("lead_in .. [wait:sleep]");
}

#[parallel_test]
fn lines_and_inlined_functions_are_found_where_the_program_is_at_hand() {
    let lab = Lab::default();
    lab.shell("mkdir debug; cp $(command -v busy) job").ok();
    let recorded =
        lab.recorded(lab.run(&format!("{AGENT} {NO_CPU_BUDGET} -F 199 -- ./job inlining 1500")));
    let has_lines = |flags: &str| {
        recorded.report(&format!("kept --view lines {flags}")).stdout.contains("common.h:")
    };
    let frames = |flags: &str| {
        let cpu = recorded.folded(&format!("cpu kept {flags}"));
        cpu.assert_share(90, "main inlining");
        cpu.weight("main inlining inner_inline_[i]") * 100 / cpu.total()
    };
    assert!(has_lines("") && frames("") > 80);
    lab.shell("mv job debug/").ok();
    assert!(!has_lines("") && frames("") == 0);
    assert!(has_lines("--symbol-dir debug") && frames("--symbol-dir debug") > 80);
}

/// A generation is ten intervals, and a program's number goes to another after two of them.
#[parallel_test]
fn what_is_forgotten_lends_its_names_to_nothing_else() {
    let lab = Lab::default();
    let script = "holders outage 34000 & lock=$!
        for round in $(seq 36); do
            cp $(command -v busy) plain$round; cp $(command -v loads) maze$round
            ./plain$round plain 40; ./maze$round maze 40; sleep 1; rm plain$round maze$round
        done; wait $lock";
    std::fs::write(lab.path("script"), script).unwrap();
    let mut agent = start(&lab, &format!("{NO_CPU_BUDGET} -F 199 --retain 100s -- sh script"));
    let first = agent.probes();
    agent.until(|it| it.get("recordings_total") >= 3.0);
    assert_eq!(agent.probes(), first);
    let recorded = lab.recorded(agent.running.finish());
    assert_no_gap(&lab);
    let said = recorded.report("kept").stderr;
    assert!(!said.contains("forgotten"), "{said}");
    let late = recorded.folded("cpu kept --from -8s");
    for (program, other) in [("plain", "maze"), ("maze", "plain")] {
        assert!(late.weight(&format!("^ {program}* _start .. main {program}")) >= 10, "{late}");
        recorded.folded("cpu kept").assert_none(&format!("^ {program}* .. main {other}"));
    }
    let stalls = recorded.json("stalls kept --comm holders");
    let longest = row(&stalls["longest"], "place", "peek");
    assert_eq!(longest["chain"][0]["place"], "hold_for_long");
    assert_near("the stall", number(&longest["wait_us"]), recorded.measured("held_us"), 5);
}

#[parallel_test]
fn a_full_disk_leaves_a_gap_that_is_reported_and_no_more() {
    let lab = Lab::default();
    let run = lab.isolated(&format!(
        "mkdir kept; mount -t tmpfs -o size=1m,mode=700 none kept; busy plain 100000 &
        {AGENT} {NO_CPU_BUDGET} -F 997 --comm busy 2>log & recorder=$!; await grep -qs ^Recording log
        sleep 2; cat /dev/zero >kept/filler || true; await grep -q 'tries again' log; sleep 2
        ls kept >before; rm kept/filler
        goes_on() {{ find kept -name '*Z.hotwait' -size +1 | grep -qvFf before; }}
        await goes_on; sleep 1; stop; hotwait report kept --view processes --format json"
    ));
    run.assert(0, &["No space left", "nothing was recorded for"]);
    let tree: Value = serde_json::from_str(&run.stdout).unwrap();
    assert_eq!(list(&tree["processes"]).len(), 1, "{tree}");
}
