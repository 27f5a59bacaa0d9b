//! pprof's format, as pprof itself reads it.

use hotwait_test_macros::pinned_test;
use hotwait_tests::{Lab, assert_near, list};

fn pprof(lab: &Lab, flags: &str) -> String {
    lab.shell(&format!("HOME=$PWD go tool pprof -symbolize=none {flags} out.pb.gz")).ok().stdout
}

fn cumulative_ms(lab: &Lab, function: &str) -> u64 {
    let top = pprof(lab, "-top -cum -unit=ms");
    let row = top.lines().find(|line| line.ends_with(&format!(" {function}"))).expect(&top);
    let ms = row.split_whitespace().nth(3).unwrap().trim_end_matches("ms");
    ms.parse::<f64>().unwrap() as u64
}

#[pinned_test]
fn samples_come_with_their_mappings_lines_inlining_and_labels() {
    let lab = Lab::default();
    let recorded = lab.record("-o out.pb.gz -- busy inlining 500");
    assert_near("the time", cumulative_ms(&lab, "inlining"), 500, 10);
    assert_near("the inlined time", cumulative_ms(&lab, "inner_inline (inline)"), 500, 10);
    let modules = recorded.json("modules out.hotwait");
    let build_id = list(&modules["modules"])[0]["build_id"].as_str().unwrap();
    let raw = pprof(&lab, "-raw");
    let mapping = format!("/busy {build_id}");
    for words in ["samples/count cpu/nanoseconds", &mapping, "busy.c:47", "comm:[busy]"] {
        assert!(raw.contains(words), "no {words} in {raw}");
    }
}

#[pinned_test]
fn waits_come_in_time_and_with_their_kinds() {
    let lab = Lab::default();
    let recorded = lab.record("-- idle rounds 8");
    recorded.report("--view off-cpu -o out.pb.gz");
    let slept_ms = recorded.measured("long_us") / 1000;
    assert_near("the sleep", cumulative_ms(&lab, "long_sleep"), slept_ms, 5);
    assert!(pprof(&lab, "-raw").contains("wait:[sleep]"));
}
