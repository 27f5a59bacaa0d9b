//! Whole-host recordings, each of a PID namespace of its own.

use crate::{judge, median, show};
use hotwait_tests::{Lab, memory_with_maps, number};
use std::time::Duration;

pub fn postgres(lab: &Lab) {
    lab.open_to_all();
    let recorded = lab.isolated(
        r#"export PATH=$PATH:$(echo /usr/lib/postgresql/*/bin | tr ' ' :) PGHOST=$PWD PGUSER=nobody PGDATABASE=postgres
        server() { setpriv --reuid nobody --regid nogroup --clear-groups "$@" >/dev/null; }
        server initdb -D data; server pg_ctl -D data -l server.log -o "-h '' -k $PWD" start
        pgbench -i -q -s 16; pgbench -c 16 -T 5 >/dev/null
        load() { echo $1=$(pgbench -c 16 -T 12 | sed -n 's/^tps = \([0-9]*\).*/\1/p'); }
        for round in 0 1 2; do load alone$round; load recorded$round & sleep 1; hotwait record -d 10s -o $round.hotwait; wait; done
        server pg_ctl -D data stop"#,
    );
    let recorded = lab.recorded(recorded);
    let rounds = [0, 1, 2].map(|round| recorded.json(&format!("summary {round}.hotwait")));
    let share = |time: &dyn Fn(&serde_json::Value) -> u64| {
        let machine_us = |it: &serde_json::Value| {
            number(&it["recording"]["elapsed_us"]) * number(&it["host"]["cpus"])
        };
        median(rounds.iter().map(|it| 100.0 * time(it) as f64 / machine_us(it) as f64))
    };
    for name in ["alone", "recorded"] {
        show(
            &format!("transactions a second, {name}"),
            median([0, 1, 2].map(|round| recorded.measured(&format!("{name}{round}")) as f64)),
            "",
        );
    }
    let switches = |it: &serde_json::Value| {
        let of_process = |it: &serde_json::Value| {
            number(&it["voluntary_switches"]) + number(&it["involuntary_switches"])
        };
        hotwait_tests::list(&it["processes"]).iter().map(of_process).sum::<u64>() as f64 * 1e6
            / number(&it["recording"]["elapsed_us"]) as f64
    };
    show("context switches a second", median(rounds.iter().map(switches)), "");
    show("the probes, of the machine's CPU", share(&|it| number(&it["cost"]["bpf_us"])), "%");
    show("the recorder", share(&|it| number(&it["cost"]["user_space_us"])), "%");
    judge(
        "both",
        share(&|it| number(&it["cost"]["bpf_us"]) + number(&it["cost"]["user_space_us"])),
        "%",
        1.0,
    );
}

pub fn memory(lab: &Lab) {
    let target = lab.start("busy plain 60000");
    let (timed, peak) = lab.run_with_peak(&format!("hotwait record -p {} -d 3s", target.pid()));
    timed.ok();
    let recorder = lab.start_recording(&format!("-p {}", target.pid()));
    std::thread::sleep(Duration::from_secs(5));
    judge("one process, maps included", memory_with_maps(recorder.pid()) as f64 / 1e6, "MB", 50.0);
    show("its peak of resident pages, symbolizing included", peak as f64 / 1e6, "MB");
    recorder.interrupt().ok();
    drop(target);

    // Each copy is a file of its own, with a C library inside.
    let script = "for file in $(seq 200); do cp $(command -v loads-static) app$file; for copy in 1 2 3 4 5; do ./app$file tick 0 >/dev/null & done; done
        exec hotwait record";
    std::fs::write(lab.path("script"), script).unwrap();
    let mut namespace = lab.start("unshare -pf --kill-child --mount-proc sh -e script");
    namespace.await_line("Recording");
    std::thread::sleep(Duration::from_secs(10));
    let recorder =
        std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", namespace.pid())).unwrap();
    judge(
        "1,000 processes of 200 binaries, maps included",
        memory_with_maps(recorder.trim().parse().unwrap()) as f64 / 1e6,
        "MB",
        150.0,
    );
}
