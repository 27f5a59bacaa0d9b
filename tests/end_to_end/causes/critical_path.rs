use hotwait_test_macros::pinned_test;
use hotwait_tests::{Lab, assert_near, list, number, row};

/// `docs` is the longest step, and ends while `link` runs.
const MAKEFILE: &str = "all: link docs\n\t./pack 0.2\nlink: compile\n\t./ld 0.5\ncompile:\n\t./cc 0.4\ndocs:\n\t./tex 0.7\n";

#[pinned_test]
fn of_a_parallel_build_passes_over_its_longest_step() {
    let lab = Lab::default();
    std::fs::write(lab.path("Makefile"), MAKEFILE).unwrap();
    lab.shell("for tool in cc ld tex pack; do cp /bin/sleep $tool; done").ok();
    let recorded = lab.record("-- make -sj2");
    let view = recorded.json("processes");
    let critical_us = |name| number(&row(&view["processes"], "comm", name)["critical_us"]);
    for (name, us) in [("cc", 400_000), ("ld", 500_000), ("pack", 200_000)] {
        assert_near(name, critical_us(name), us, 15);
    }
    assert_eq!(critical_us("tex"), 0);
    let all = list(&view["processes"]);
    assert_near(
        "the sum",
        all.iter().map(|it| number(&it["critical_us"])).sum(),
        number(&all[0]["wall_us"]),
        1,
    );
    let overview = recorded.report("").stdout;
    assert!(
        overview.contains("Critical path through 5 processes: ld ")
            && overview.contains("--view processes"),
        "{overview}"
    );
    assert!(recorded.report("--view processes").stdout.contains("Critical path, of "));
}

#[pinned_test]
fn of_a_pipeline_is_its_slowest_stage() {
    let lab = Lab::default();
    std::fs::write(lab.path("script"), "head -c 3000000 /dev/urandom | cat | xz -T1 | wc -c")
        .unwrap();
    let view = lab.record("-- sh script").json("processes");
    assert!(
        row(&view["processes"], "comm", "xz")["critical_share"].as_f64() > Some(0.8),
        "{view:#}"
    );
}
