//! `hotwait agent`, with intervals of a second.

mod budgets;
mod history;
mod sending;

use hotwait_tests::{Agent, Lab};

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
