//! What a recorder leaves when it doesn't get to finish.

use hotwait_tests::{Folded, Lab, assert_near};
use nix::sys::signal::Signal;
use std::time::Duration;

#[test]
fn a_killed_recorders_capture_opens_with_names_and_open_waits() {
    let lab = Lab::default();
    let (busy, mut stuck) = (lab.start("busy plain 60000"), lab.start("idle deadlock 0"));
    stuck.await_line("ready");
    let recorder = lab.start_recording(&format!("-p {},{}", busy.pid(), stuck.pid()));
    std::thread::sleep(Duration::from_millis(2700));
    recorder.signal(Signal::SIGKILL);
    recorder.finish();
    let report = lab.run("hotwait report --view wall --format folded");
    report.assert(0, &["warning", "cut short"]);
    let wall = Folded::parse(&report.stdout);
    assert!(
        wall.weight("main plain leaf") > 1_000_000 && wall.weight("knife_first") >= 2_000_000,
        "{wall}"
    );
}

#[test]
fn few_descriptors_cost_nothing() {
    let lab = Lab::default();
    let limit = 100 + 4 * std::thread::available_parallelism().unwrap().get();
    let recorded = lab.recorded(lab.shell(&format!(
        "for i in $(seq {limit}); do cp $(command -v brief) copy$i; done; ulimit -n {limit}
  hotwait record -- sh -c 'for copy in copy*; do ./$copy 3; done'"
    )));
    assert!(!recorded.run.stderr.contains("names"), "{:#?}", recorded.run);
    let cpu = recorded.folded("cpu").only("^ copy*");
    cpu.only("brief_work").assert_share(100, "_start .. main brief_work");
    cpu.assert_none("copy*+0x*");
    // How long a process takes to start depends on the machine, but its own work does not.
    assert_near("brief_work", cpu.weight("brief_work"), 3 * limit as u64, 25);
}

#[test]
fn a_full_disk_ends_the_recording_and_spares_the_command() {
    let lab = Lab::default();
    let done = lab.shell_with_own_mounts(
        "mkdir small; mount -t tmpfs -o size=8k none small
         hotwait record -o small/capture -- sh -c 'busy many_paths 2500; echo finished' || echo status=$?
         hotwait report small/capture >/dev/null",
    );
    done.assert(0, &["No space left", "still opens", "cut short"]);
    assert_eq!(done.stdout, "finished\nstatus=125\n");
}
