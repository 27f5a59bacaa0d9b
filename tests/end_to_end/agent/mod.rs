//! `hotwait agent`, with intervals of a second.

mod budgets;
mod continuity;
mod history;
mod sending;

use hotwait_tests::{Agent, Lab, number};

const AGENT: &str = "hotwait agent --dir kept --interval 1s";
/// Two CPUs have little to spare at that interval.
const NO_CPU_BUDGET: &str = "--cpu-budget 100%";

fn start(lab: &Lab, flags: &str) -> Agent {
    Agent::watch(lab.start(&format!("{AGENT} --metrics 0 {flags}")))
}

/// The names and sizes of the captures, oldest first.
fn captures(lab: &Lab) -> Vec<(String, u64)> {
    let entries = std::fs::read_dir(lab.path("kept")).unwrap().flatten();
    let mut all: Vec<_> = entries
        .filter_map(|it| Some((it.file_name().into_string().ok()?, it.metadata().ok()?.len())))
        .filter(|(name, _)| name.ends_with("Z.hotwait"))
        .collect();
    all.sort();
    all
}

/// Each file opens alone, and begins where the one before it ends.
#[track_caller]
fn assert_no_gap(lab: &Lab) {
    let times = Vec::from_iter(captures(lab).into_iter().map(|(name, _)| {
        let run = lab.run(&format!("hotwait report kept/{name} --view summary --format json")).ok();
        let summary: serde_json::Value = serde_json::from_str(&run.stdout).unwrap();
        assert_eq!(summary["recording"]["is_whole"], true, "{name}");
        ["start_unix_us", "elapsed_us"].map(|field| number(&summary["recording"][field]))
    }));
    // Each figure is rounded.
    assert!(times.windows(2).all(|it| (it[0][0] + it[0][1]).abs_diff(it[1][0]) <= 2), "{times:?}");
    let said = lab.run("hotwait report kept").ok().stderr;
    assert!(!said.contains("nothing was recorded"), "{said}");
}
