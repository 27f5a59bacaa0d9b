//! The HTML report of a busy host: its size, and how soon it opens and answers in Chromium.

use crate::{judge, median, show};
use hotwait_tests::Lab;
use std::time::Instant;

const THREADS: u32 = 2000;
const ROUNDS: usize = 5;
const SLOWEST_SHOWN: usize = 5;

/// Chains of threads wait for each other, while a CPU runs through ever new stacks.
pub fn busy_host(lab: &Lab) {
    lab.isolated(&format!(
        "handovers relays {THREADS} >ready & await grep -qs ready ready
        loads maze 600000 & hotwait record -F 1999 -d 60s"
    ))
    .ok();
    let count = "echo stacks=$(hotwait report --view wall --format folded | wc -l)";
    let megabytes = |file: &str| lab.path(file).metadata().unwrap().len() as f64 / 1e6;
    show("threads", THREADS.into(), "");
    show("distinct stacks", lab.shell(count).measured("stacks") as f64, "");
    show("the capture", megabytes("profile.hotwait"), "MB");
    let started = Instant::now();
    lab.run("hotwait report -o profile.html").ok();
    show("writing the report", started.elapsed().as_secs_f64(), "s");
    judge("the report", megabytes("profile.html"), "MB", 15.0);

    let program = concat!(env!("CARGO_MANIFEST_DIR"), "/bench/programs/html.mjs");
    let rounds =
        [(); ROUNDS].map(|()| lab.run(&format!("node {program} profile.html")).ok().stdout);
    let action = |(nth, line): (usize, &'_ str)| {
        let us = |round: &String| round.lines().nth(nth)?.split(' ').next()?.parse::<f64>().ok();
        let name = line.split_once(' ').unwrap().1.to_owned();
        (name, median(rounds.iter().map(|it| us(it).unwrap())) / 1e6)
    };
    let mut actions = Vec::from_iter(rounds[0].lines().enumerate().map(action));
    judge("opening", actions.remove(0).1, "s", 1.5);
    show(
        &format!("the median of {} actions", actions.len()),
        median(actions.iter().map(|it| it.1)),
        "s",
    );
    actions.sort_by(|a, b| b.1.total_cmp(&a.1));
    for (name, seconds) in &actions[..SLOWEST_SHOWN] {
        judge(&format!("  {name}"), *seconds, "s", 0.2);
    }
}
