//! What is recorded is the target, all of it, and nothing else.

use hotwait_test_macros::{parallel_test, pinned_test};
use hotwait_tests::{Lab, Recorded, list, number};
use nix::sys::signal::Signal;

/// Attaches to a process that has a child already, and then lets it start another and a thread.
fn record_family<'a>(lab: &'a Lab, flags: &str) -> Recorded<'a> {
    let _stranger = lab.start("busy-static plain 60000");
    let mut family = lab.start("busy family 400");
    family.await_line("ready");
    let recorder = lab.start_recording(&format!("-F 299 -p {} {flags}", family.pid()));
    std::thread::sleep(std::time::Duration::from_millis(300));
    family.send_line();
    family.finish().ok();
    // It ends by itself, when the target has.
    lab.recorded(recorder.finish())
}

#[test]
fn a_process_comes_with_its_threads_and_descendants() {
    let lab = Lab::default();
    let recorded = record_family(&lab, "");
    let cpu = recorded.folded("cpu");
    cpu.assert_share(20, "^ busy .. in_thread leaf");
    cpu.assert_share(20, "^ offspring _start .. main family branch_out in_child leaf");
    cpu.assert_none("^ busy-static");
    recorded
        .folded("off-cpu")
        .only("^ elder .. [wait:sleep]")
        .assert_share(100, "_start .. main family");
}

#[test]
fn no_children_keeps_the_threads() {
    let lab = Lab::default();
    let wall = record_family(&lab, "--no-children").folded("wall");
    wall.assert_share(100, "^ busy");
    wall.assert_share(5, "in_thread leaf");
    let wall = lab.record("--no-children -- busy branch_out 200").folded("wall");
    wall.assert_share(100, "^ busy");
}

#[parallel_test]
fn a_command_counts_from_its_exec() {
    let lab = Lab::default();
    let recorded = lab.record("--wait-threshold 0 -- busy branch_out 200");
    recorded.folded("wall").assert_none("^ hotwait");
    let summary = recorded.json("summary");
    let mut names: Vec<_> =
        list(&summary["threads"]).iter().map(|it| it["comm"].as_str().unwrap()).collect();
    names.sort();
    assert_eq!(names, ["busy", "helper", "offspring"]);
}

#[parallel_test]
fn the_whole_of_a_pid_namespace_and_no_more() {
    let lab = Lab::default();
    let _stranger = lab.start("busy-static plain 60000");
    let script =
        "busy plain 60000 & echo early=$!; record -F 299; unshare -pf busy-fp plain 600; stop
        true & echo last=$!";
    let recorded = lab.recorded(lab.isolated(script));
    let cpu = recorded.folded("cpu");
    cpu.assert_none("^ busy-static");
    cpu.assert_none("^ [irq]");
    for name in ["busy", "busy-fp"] {
        cpu.only(&format!("^ {name} .. leaf")).assert_share(100, "_start .. main plain leaf");
    }
    recorded
        .folded(&format!("cpu --pid {}", recorded.measured("early")))
        .assert_share(100, "^ busy");
    let (threads, last) = (&recorded.json("summary")["threads"], recorded.measured("last"));
    assert!(list(threads).iter().all(|it| number(&it["pid"]) < last), "{last}: {threads}");
}

#[parallel_test]
fn a_duration_or_a_signal_ends_it_cleanly() {
    let lab = Lab::default();
    let target = lab.start("busy plain 60000");
    let timed = lab.record(&format!("-p {} -d 700ms", target.pid())).json("summary");
    assert!(number(&timed["recording"]["elapsed_us"]) >= 700_000);
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        let recorder = lab.start_recording(&format!("-p {}", target.pid()));
        std::thread::sleep(std::time::Duration::from_millis(300));
        recorder.signal(signal);
        let recorded = lab.recorded(recorder.finish());
        assert_eq!(recorded.json("summary")["recording"]["is_whole"], true);
        recorded.folded("cpu").assert_share(90, "main plain leaf");
    }
}

#[pinned_test]
fn the_doctor_sees_samples_arrive() {
    let lab = Lab::default();
    let found = lab.run("hotwait doctor").ok().stdout;
    assert!(
        found.contains("CPU samples arrived") && found.lines().all(|line| line.starts_with("ok")),
        "{found}"
    );
}
