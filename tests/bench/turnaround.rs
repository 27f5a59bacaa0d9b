//! How long a user waits: for a recording to start, and for its report.

use crate::{judge, median, show};
use hotwait_tests::Lab;
use std::time::Instant;

fn seconds(lab: &Lab, script: &str) -> f64 {
    let started = Instant::now();
    lab.shell(script).ok();
    started.elapsed().as_secs_f64()
}

pub fn time_to_an_answer(lab: &Lab) {
    let scripts = [
        "hotwait record -F 997 -o ours -- busy plain 5000; hotwait report ours --format folded >/dev/null",
        "perf record -N --call-graph dwarf -F 997 -o perfs busy plain 5000; perf script -i perfs >/dev/null",
    ];
    let rounds = [(); 3].map(|()| scripts.map(|script| seconds(lab, script) - 5.0));
    let [ours, perf] = [0, 1].map(|index| median(rounds.map(|round| round[index])));
    show("hotwait, beyond the five seconds", ours, "s");
    show("perf in DWARF mode", perf, "s");
    judge("hotwait to perf", ours / perf, "", 0.5);
    let [ours, perf] =
        ["ours", "perfs"].map(|name| lab.path(name).metadata().unwrap().len() as f64);
    show("hotwait's capture", ours / 1e3, "kB");
    show("perf's", perf / 1e3, "kB");
    judge("hotwait to perf", ours / perf, "", 0.01);
}

pub fn start(lab: &Lab) {
    let mut target = lab.start("loads tick 0");
    target.await_line("ready");
    let round = |_| {
        let started = Instant::now();
        let recorder = lab.start_recording(&format!("-p {}", target.pid()));
        let taken = started.elapsed();
        recorder.interrupt().ok();
        taken.as_secs_f64()
    };
    judge("from start to `Recording`", median((0..9).map(round)), "s", 0.3);
}

pub fn large_report(lab: &Lab) {
    let [tenth, whole] = [2_800, 28_000].map(|ms| {
        lab.shell(&format!(
            "hotwait record -F 20000 --no-waits -- sh -c 'loads maze {ms} & loads maze {ms}; wait'"
        ))
        .ok();
        let figures = ["", "--format svg", "--format folded"].map(|it| time_report(lab, it));
        let stacks = lab.shell("echo stacks=$(wc -l <out)").measured("stacks") as f64;
        show("distinct stacks", stacks, "");
        for (name, [seconds, megabytes]) in ["overview", "svg", "folded"].into_iter().zip(figures) {
            judge(&format!("  {name}"), seconds, "s", 5.0);
            show(&format!("  {name}"), megabytes, "MB");
        }
        [0, 1].map(|index| figures.iter().map(|it| it[index]).sum::<f64>() / stacks)
    });
    show("time for each stack, the whole to the tenth", whole[0] / tenth[0], "");
    show("memory for each stack, the whole to the tenth", whole[1] / tenth[1], "");
}

pub fn causes_of_a_crowd(lab: &Lab) {
    let [tenth, whole] = [500, 5000].map(|threads| {
        let script = format!(
            "handovers relays {threads} >ready & await grep -qs ready ready; hotwait record -d 60s"
        );
        let recorded = lab.recorded(lab.isolated(&script));
        let causes = recorded.folded("causes");
        show("threads", threads.into(), "");
        show(
            "  the capture",
            lab.path("profile.hotwait").metadata().unwrap().len() as f64 / 1e6,
            "MB",
        );
        let unknown = causes.weight("[unknown~cause*") as f64 / causes.total() as f64;
        judge("  unknown causes", 100.0 * unknown, "%", 3.0);
        // In a virtual machine, the first touch of that much memory can double a run's time.
        let runs = [(); 7].map(|()| time_report(lab, "--view causes --format folded"));
        let [seconds, megabytes] = [0, 1].map(|figure| median(runs.map(|it| it[figure])));
        judge("  causes", seconds, "s", 3.0);
        judge("  causes", megabytes, "MB", 500.0);
        show("  overview", time_report(lab, "")[0], "s");
        [seconds, megabytes]
    });
    judge("time, the whole to the tenth", whole[0] / tenth[0], "", 12.0);
    judge("memory, the whole to the tenth", whole[1] / tenth[1], "", 12.0);
}

/// Its seconds and its peak megabytes. It writes to the file `out`.
fn time_report(lab: &Lab, flags: &str) -> [f64; 2] {
    let figures =
        lab.shell(&format!("/usr/bin/time -f '%e %M' hotwait report {flags} >out")).ok().stderr;
    let mut figures =
        figures.lines().last().unwrap().split(' ').map(|it| it.parse::<f64>().unwrap());
    [figures.next().unwrap(), figures.next().unwrap() * 1024.0 / 1e6]
}
