//! The agent over a PID namespace in which processes and files never stop coming and going. It has no CPU
//! budget, so that it records in full to the end.

use crate::{judge, median, show};
use hotwait_tests::{Agent, Lab, memory_with_maps};
use std::time::{Duration, Instant};

const MINUTES: usize = 20;
/// Each round runs a file that is new, so nothing that is kept by file or by process gets a rest.
const SCRIPT: &str = r#"
    for worker in $(seq 100); do loads tick 0 >/dev/null & done
    while :; do
        round=$((round + 1)); cp "$(command -v busy)" job$round; ./job$round many_paths 20; rm job$round
        find /usr/include -name 'std*.h' | sort | xargs cat | gzip | wc -c
        for brief in 1 2 3 4 5 6 7 8 9 10; do /bin/true; done
        perl -e 'my %seen; $seen{$_ * $_} = $_ for 1..20000'; sleep 0.4
    done >/dev/null &
    exec hotwait agent --dir kept --metrics 0 --cpu-budget 100%"#;

pub fn soak(lab: &Lab) {
    std::fs::write(lab.path("script"), SCRIPT).unwrap();
    let agent = Agent::watch(lab.start("unshare -pf --kill-child --mount-proc sh script"));
    let children = format!("/proc/{0}/task/{0}/children", agent.running.pid());
    let pid: u32 = std::fs::read_to_string(children).unwrap().trim().parse().unwrap();
    let started = Instant::now();
    println!("  minute  memory MB  descriptors  captures kB  budget steps");
    let minutes: Vec<[f64; 3]> = (1..=MINUTES)
        .map(|minute| {
            std::thread::sleep(Duration::from_secs(60));
            let (metrics, memory) = (agent.metrics(), memory_with_maps(pid) as f64 / 1e6);
            let descriptors = std::fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count() as f64;
            let (bytes, steps) = (metrics.get("capture_bytes"), metrics.get("budget_steps"));
            println!(
                "  {minute:>6} {memory:>10.1} {descriptors:>12} {:>12.0} {steps:>13}",
                bytes / 1e3
            );
            [memory, descriptors, bytes]
        })
        .collect();
    let (metrics, seconds) = (agent.metrics(), started.elapsed().as_secs_f64());
    for (nth, what) in ["memory with maps", "descriptors"].into_iter().enumerate() {
        let [early, late] =
            [2..7, MINUTES - 5..MINUTES].map(|it| median(minutes[it].iter().map(|it| it[nth])));
        judge(&format!("{what}, minutes 16 to 20 over 3 to 7"), late / early, "", 1.1);
    }
    let cpus = std::thread::available_parallelism().unwrap().get() as f64;
    judge(
        "the agent and its probes, of the machine's CPU",
        100.0 * metrics.get("cpu_seconds_total") / seconds / cpus,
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
    show("recordings", metrics.get("recordings_total"), "");
    let last_pid =
        lab.run(&format!("nsenter -t {pid} -p sh -c echo${{IFS}}pid=$$")).ok().measured("pid");
    show("processes started", last_pid as f64, "");
    let reading = Instant::now();
    lab.run("hotwait report kept").ok();
    show("a report on all of it", reading.elapsed().as_secs_f64(), "s");
}
