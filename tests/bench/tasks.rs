//! What it costs to read a crowd of goroutines.

use crate::{judge, show};
use hotwait_tests::{Go, Lab, list, memory_with_maps, number, source};
use std::time::Duration;

const PERIOD: Duration = Duration::from_secs(20);

fn cpu_seconds(pid: u32) -> f64 {
    let of_thread = |it: std::fs::DirEntry| {
        let text = std::fs::read_to_string(it.path().join("schedstat")).ok()?;
        text.split(' ').next()?.parse::<f64>().ok()
    };
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap();
    threads.flatten().filter_map(of_thread).sum::<f64>() / 1e9
}

pub fn crowds(lab: &Lab) {
    let program = source("tests/end_to_end/tasks/programs/crowd.go");
    Go::debians().build(lab, &format!("-o crowd {}", program.display()));
    for count in [10_000, 100_000] {
        let mut crowd = lab.start(&format!("./crowd {count}"));
        crowd.await_line("ready");
        let recorder = lab.start_recording(&format!("-p {}", crowd.pid()));
        let (mut spent, mut worst) = (cpu_seconds(recorder.pid()), 0f64);
        for period in 1..=3 {
            std::thread::sleep(PERIOD);
            let all = cpu_seconds(recorder.pid());
            worst = worst.max(all - std::mem::replace(&mut spent, all));
            let what = format!("{count} goroutines: memory after {:?}", period * PERIOD);
            show(&what, memory_with_maps(recorder.pid()) as f64 / 1e6, "MB");
        }
        let share = 100.0 * worst / PERIOD.as_secs_f64();
        judge("the recorder's share of a CPU, at its highest", share, "%", 1.0);
        let recorded = lab.recorded(recorder.interrupt());
        let elapsed_us = number(&recorded.json("summary")["recording"]["elapsed_us"]);
        let stalls = recorded.json("stalls");
        for (side, place, tasks) in [("stalls", "main.takeLedger", 3), ("idle", "main.work", count)]
        {
            let group = list(&stalls[side]).iter().find(|it| it["place"] == place).unwrap();
            let percent =
                |field| 100.0 * number(&group[field]) as f64 / (tasks * elapsed_us) as f64;
            show(&format!("{place}, of its true time"), percent("wait_us"), "%");
            show("  its margin", percent("margin_us"), "%");
        }
    }
}
