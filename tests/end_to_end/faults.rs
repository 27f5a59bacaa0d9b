//! Whatever becomes of the recorder, its capture opens and the host and the target are unharmed.

use hotwait_test_macros::{parallel_test, pinned_test};
use hotwait_tests::{Lab, assert_near, bpf_objects, number};
use nix::sys::signal::Signal;
use std::time::Duration;

#[pinned_test]
fn a_killed_recorder_leaves_no_probe_or_map_behind() {
    let lab = Lab::default();
    let mut target = lab.start("lives stages 300");
    target.await_line("ready0");
    let recorder = lab.start_recording(&format!("-p {}", target.pid()));
    target.send_line();
    std::thread::sleep(Duration::from_millis(1400));
    let objects = bpf_objects(recorder.pid());
    assert!(objects.keys().filter(|it| it.starts_with("prog")).count() > 5, "{objects:?}");
    recorder.signal(Signal::SIGKILL);
    let killed = recorder.finish();

    let is_there = |object: &String| {
        lab.run(&format!("/usr/sbin/bpftool {}", object.replace(' ', " show id "))).status == 0
    };
    let are_gone = (0..100).any(|_| {
        std::thread::sleep(Duration::from_millis(50));
        !objects.keys().any(is_there)
    });
    assert!(are_gone && killed.status == -9);
    assert_eq!(target.finish().status, 0);
    let report = lab.run("hotwait report --format folded");
    report.assert(0, &["cut short"]);
    hotwait_tests::Folded::parse(&report.stdout).assert_share(90, "main stages before leaf");
}

#[pinned_test]
fn a_closed_pipe_ends_the_recording_and_spares_the_command() {
    let lab = Lab::default();
    let done = lab.shell(
        "mkfifo pipe; timeout 2.2 cat pipe >kept &
        hotwait record -o pipe -- sh -c 'busy plain 3300; echo finished' || echo status=$?
        hotwait report kept --format folded | grep -q 'main;plain;leaf'",
    );
    done.assert(0, &["Broken pipe", "cut short"]);
    assert_eq!(done.stdout, "finished\nstatus=125\n");
}

#[parallel_test]
fn a_closed_stderr_costs_nothing() {
    let lab = Lab::default();
    lab.recorded(lab.shell("hotwait record -- busy plain 300 2>&1 | true"))
        .folded("cpu")
        .assert_share(90, "main plain leaf");
}

#[pinned_test]
fn two_recorders_at_once() {
    let lab = Lab::default();
    let mut target = lab.start("lives stages 300");
    target.await_line("ready0");
    let recorders = ["first", "second"]
        .map(|name| (name, lab.start_recording(&format!("-p {} -o {name}", target.pid()))));
    std::thread::sleep(Duration::from_millis(200));
    target.finish().ok();
    for (name, recorder) in recorders {
        let recorded = lab.recorded(recorder.finish());
        assert_near(
            "the samples",
            recorded.folded(&format!("cpu {name}")).weight("_start .. main stages * leaf"),
            900,
            12,
        );
        assert!(
            recorded.folded(&format!("off-cpu {name}")).weight("main stages .. [wait:pipe]")
                >= 200_000
        );
        assert_eq!(number(&recorded.json(&format!("summary {name}"))["samples"]["lost"]), 0);
    }
}

#[pinned_test]
fn a_file_system_that_hangs_costs_only_its_own_files_names() {
    let lab = Lab::default();
    let recorded = lab.recorded(lab.isolated(
        "mkdir real mounted; cp $(command -v brief) real/app
        bindfs -f -o attr_timeout=0,entry_timeout=0 real mounted & server=$!; await test -x mounted/app
        mounted/app 60000 & target=$!; sleep 0.3
        kill -STOP $server
        record -F 299; busy plain 500; kill $recorder; await grep -q Next: log; cat log >&2
        kill -CONT $server; wait $recorder; kill $target",
    ));
    recorded.run.assert(0, &["mounted/app could not be read", "no answer"]);
    recorded.folded("cpu --comm busy").assert_share(90, "_start .. main plain leaf");
}
