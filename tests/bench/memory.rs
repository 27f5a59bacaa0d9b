//! The recorder's memory.

use crate::{judge, show};
use hotwait_tests::{Lab, memory_with_maps};
use std::time::Duration;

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
