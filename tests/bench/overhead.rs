//! The time that a profiler adds to fixed work.

use crate::{judge, median, show};
use hotwait_tests::Lab;
use std::time::Duration;

const ROUNDS: usize = 9;
/// For a peer that doesn't say when it is ready.
const ATTACH_TIME: Duration = Duration::from_millis(1500);

/// A figure that the work measures while a profiler, if there is one, is attached to it from the other CPU.
fn run(lab: &Lab, work: &str, figure: &str, profiler: &str) -> f64 {
    let mut workload = lab.start(work);
    workload.await_line("ready");
    let attached = (!profiler.is_empty()).then(|| {
        let attached = lab.start(&format!(
            "taskset -c 0 {}",
            profiler.replace("PID", &workload.pid().to_string())
        ));
        std::thread::sleep(ATTACH_TIME);
        attached
    });
    workload.send_line();
    let measured = workload.finish().ok().measured(figure);
    if let Some(ended) = attached.map(hotwait_tests::Running::interrupt) {
        assert!(ended.status <= 0, "`{profiler}` failed: {ended:#?}");
    }
    measured as f64
}

/// The median time of the work alone, and of what each profiler adds to it in the same round.
fn added_us<const N: usize>(lab: &Lab, work: &str, profilers: [&str; N]) -> (f64, [f64; N]) {
    let wall_us = |profiler| run(lab, work, "wall_us", profiler);
    let round = |_| (wall_us(""), profilers.map(wall_us));
    let rounds: Vec<_> = (0..ROUNDS).map(round).collect();
    let added =
        |index| median(rounds.iter().map(|(alone, with): &(f64, [f64; N])| with[index] - alone));
    (median(rounds.iter().map(|(alone, _)| *alone)), std::array::from_fn(added))
}

pub fn per_switch(lab: &Lab) {
    const SWITCHES: f64 = 300_000.0;
    let (alone, [ours, perf, offcputime]) = added_us(
        lab,
        &format!("loads-fp switches {SWITCHES}"),
        [
            "hotwait record -F 99 -p PID",
            "perf record -N -g -e context-switches -c 1 --switch-events -p PID",
            "/usr/sbin/offcputime -p PID",
        ],
    );
    show("a switch alone", alone / SWITCHES, "µs");
    for (name, added) in [("hotwait", ours), ("perf record -g", perf), ("offcputime", offcputime)] {
        show(&format!("added by {name}"), added / SWITCHES, "µs");
    }
    judge("hotwait to perf", ours / perf, "", 0.06);
}

pub fn per_sample(lab: &Lab) {
    const HZ: f64 = 9973.0;
    let profilers = [
        format!("hotwait record -F {HZ} --no-waits -p PID"),
        format!("perf record -N -F {HZ} -p PID"),
    ];
    let (alone, added) = added_us(lab, "loads arithmetic 2000", [&profilers[0], &profilers[1]]);
    let [ours, timer] = added.map(|added| added / ((alone + added) * HZ / 1e6));
    show("added by hotwait", ours, "µs");
    show("added by the same timer with no stack", timer, "µs");
    judge("hotwait to the timer", ours / timer, "", 1.4);

    // A busy hypervisor hardly moves the median of these.
    let interruption_us =
        |it: &String| run(lab, "loads interruptions 10000", "interruption_ns", it) / 1e3;
    let rounds = Vec::from_iter((0..ROUNDS).map(|_| profilers.each_ref().map(interruption_us)));
    let [ours, timer] = [0, 1].map(|index| median(rounds.iter().map(|round| round[index])));
    show("one interruption by hotwait", ours, "µs");
    show("one interruption by that timer", timer, "µs");
    judge("hotwait's interruption to the timer's", ours / timer, "", 1.4);
}
