//! The agent over a PID namespace in which processes and files never stop coming and going.

use crate::{judge, median, show};
use hotwait_tests::{Agent, Lab, memory_with_maps};
use std::time::{Duration, Instant};

/// An hour after the first ten.
const MINUTES: usize = 70;
const READINGS_IN_MINUTE: u64 = 12;
const SECONDS_BESIDE_LOAD: usize = 300;
/// Each round runs a file that is new, so nothing that is kept by file or by process gets a rest.
const SCRIPT: &str = r#"
    for worker in $(seq 100); do loads tick 0 >/dev/null & done
    while :; do
        round=$((round + 1)); cp "$(command -v busy)" job$round; ./job$round many_paths 20; rm job$round
        find /usr/include -name 'std*.h' | sort | xargs cat | gzip | wc -c
        for brief in 1 2 3 4 5 6 7 8 9 10; do /bin/true; done
        perl -e 'my %seen; $seen{$_ * $_} = $_ for 1..20000'; sleep 0.4
    done >/dev/null &
    "#;

fn start(lab: &Lab, more_load: &str, flags: &str) -> Agent {
    let script = format!("{SCRIPT}{more_load}\nexec hotwait agent --dir kept --metrics 0 {flags}");
    std::fs::write(lab.path("script"), script).unwrap();
    Agent::watch(lab.start("unshare -pf --kill-child --mount-proc sh script"))
}

/// In percent of all CPUs.
fn share_of_minute(cpu_seconds: f64) -> f64 {
    100.0 * cpu_seconds / 60.0 / std::thread::available_parallelism().unwrap().get() as f64
}

/// Every CPU is busy, and from the second minute to the third two threads also wake each other without pause.
pub fn budget(lab: &Lab) {
    let load = "for cpu in $(seq $(nproc)); do busy many_paths 1000000 & done
        (sleep 60; timeout 60 loads switches 1000000000) >/dev/null &";
    let agent = start(lab, load, "");
    let started = Instant::now();
    let readings = Vec::from_iter((0..=SECONDS_BESIDE_LOAD as u64).map(|second| {
        std::thread::sleep(Duration::from_secs(second).saturating_sub(started.elapsed()));
        let metrics = agent.metrics();
        [metrics.get("cpu_seconds_total"), metrics.get("budget_steps")]
    }));
    let share = |minute: &[[f64; 2]]| share_of_minute(minute[60][0] - minute[0][0]);
    for (nth, minute) in readings.windows(61).step_by(60).enumerate() {
        let steps = minute.iter().map(|it| it[1]).fold(0.0, f64::max);
        show(&format!("minute {}, at up to step {steps}", nth + 1), share(minute), "%");
    }
    let highest = readings.windows(61).map(share).fold(0.0, f64::max);
    judge("the worst of all minutes, of the machine's CPU", highest, "%", 1.0);
}

/// It has no CPU budget, so that it records in full to the end.
pub fn soak(lab: &Lab) {
    let agent = start(lab, "", "--cpu-budget 100%");
    let children = format!("/proc/{0}/task/{0}/children", agent.running.pid());
    let pid: u32 = std::fs::read_to_string(children).unwrap().trim().parse().unwrap();
    let (started, mut spent) = (Instant::now(), 0.0);
    println!("  minute  memory MB  descriptors  captures kB  CPU %");
    let minutes: Vec<[f64; 3]> = (1..=MINUTES)
        .map(|minute| {
            let memory = median((0..READINGS_IN_MINUTE).map(|_| {
                std::thread::sleep(Duration::from_secs(60 / READINGS_IN_MINUTE));
                memory_with_maps(pid) as f64 / 1e6
            }));
            let metrics = agent.metrics();
            let descriptors = std::fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count() as f64;
            let (bytes, all) = (metrics.get("capture_bytes"), metrics.get("cpu_seconds_total"));
            let cpu = share_of_minute(all - std::mem::replace(&mut spent, all));
            println!(
                "  {minute:>6} {memory:>10.1} {descriptors:>12} {:>12.0} {cpu:>6.2}",
                bytes / 1e3
            );
            [memory, descriptors, cpu]
        })
        .collect();
    let (metrics, seconds) = (agent.metrics(), started.elapsed().as_secs_f64());
    for (nth, what, most) in [(0, "memory with maps", 1.02), (1, "descriptors", 1.1)] {
        let [early, late] =
            [7..10, MINUTES - 3..MINUTES].map(|it| median(minutes[it].iter().map(|it| it[nth])));
        judge(&format!("{what}, minutes 68 to 70 over 8 to 10"), late / early, "", most);
    }
    judge(
        "the median minute, of the machine's CPU",
        median(minutes.iter().map(|it| it[2])),
        "%",
        1.0,
    );
    judge(
        "a day's captures, at this rate",
        metrics.get("capture_bytes") / seconds * 86_400.0 / 1e6,
        "MB",
        200.0,
    );
    show("samples lost", metrics.get("lost_samples_total"), "");
    show("files", metrics.get("recordings_total"), "");
    let last_pid =
        lab.run(&format!("nsenter -t {pid} -p sh -c echo${{IFS}}pid=$$")).ok().measured("pid");
    show("processes started", last_pid as f64, "");
    let reading = Instant::now();
    lab.run("hotwait report kept").ok();
    show("a report on all of it", reading.elapsed().as_secs_f64(), "s");
}
