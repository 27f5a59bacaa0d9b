//! What a recorder leaves when it doesn't get to finish.

use crate::commands::AS_NOBODY;
use hotwait_test_macros::{parallel_test, pinned_test};
use hotwait_tests::{Folded, Lab, assert_near};
use nix::sys::signal::Signal;
use std::time::Duration;

#[pinned_test]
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

#[parallel_test]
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

#[parallel_test]
fn a_disk_that_is_full_from_the_start_is_refused_before_the_command_runs() {
    let lab = Lab::default();
    let done = lab.shell_with_own_mounts(
        "mkdir small; mount -t tmpfs -o size=4k none small; echo older >small/capture
         hotwait record -o small/capture -- echo ran || echo status=$?
         ls -A small; cat small/capture",
    );
    done.assert(0, &["No space left", "Nothing was saved"]);
    assert!(!done.stderr.contains("still opens"));
    assert_eq!(done.stdout, "status=125\ncapture\nolder\n");
}

#[parallel_test]
fn nothing_of_hotwaits_writes_over_a_recording_in_progress() {
    let lab = Lab::default();
    lab.open_to_all();
    lab.shell("hotwait record -o old -- true; chmod a+r old").ok();
    let target = lab.start("sleep 600");
    let mut first = lab.start_recording(&format!("-o x.html -p {}", target.pid()));
    first.poll(|_| lab.path("x.hotwait").exists().then_some(()));
    for second in [
        "hotwait record -o x.html -- touch ran",
        "hotwait record -o x.svg -- touch ran",
        "hotwait record -o ./x.hotwait -- touch ran",
        "hotwait report old -o x.hotwait",
        "hotwait report old -o x.html",
        "hotwait diff old old -o x.hotwait",
        &format!("{AS_NOBODY} ./hotwait report old -o x.hotwait"),
        &format!("{AS_NOBODY} ./hotwait report old -o x.html"),
    ] {
        lab.run(second).assert(125, &["another hotwait is writing", "-o"]);
    }
    assert!(!lab.path("ran").exists());
    first.interrupt().assert(0, &["Wrote x.html"]);
    assert!(lab.run("hotwait report x.hotwait").ok().stdout.starts_with("pid "));
    lab.run("hotwait record -o x.html -- true").ok();
}

#[parallel_test]
fn of_recorders_that_start_together_just_one_runs() {
    let lab = Lab::default();
    let mut killed = lab.start("hotwait record -o x.html -- signals listen_for 1");
    killed.await_line("ready");
    drop(killed);
    let mut all: Vec<_> = (0..6).map(|_| lab.start("hotwait record -o x.html -- cat")).collect();
    let outcomes: Vec<bool> =
        all.iter_mut().map(|it| it.await_either("Recording", "error")).collect();
    assert_eq!(outcomes.iter().filter(|records| **records).count(), 1);
    for (recorder, records) in all.into_iter().zip(outcomes) {
        let (status, said) =
            if records { (0, "Wrote x.html") } else { (125, "another hotwait is writing") };
        recorder.finish().assert(status, &[said]);
    }
    assert_eq!(lab.shell("ls -A").stdout, "x.hotwait\nx.html\n");
}

#[parallel_test]
fn a_capture_that_another_program_moves_or_replaces_is_not_passed_off_as_there() {
    let lab = Lab::default();
    let record = |then: &str| {
        lab.shell(&format!(
            "hotwait record -o x -- sh -c 'until test -e x; do sleep 0.01; done; {then}'"
        ))
    };
    record("mv x moved").assert(0, &["/moved ("]);
    record("touch other; mv other x").assert(125, &["x was removed or replaced"]);
}

#[parallel_test]
fn a_damaged_capture_shows_what_precedes_the_damage_with_its_names() {
    let lab = Lab::default();
    lab.shell("cp $(command -v busy) app; hotwait record -- sh -c './app plain 200; sleep 2.5; ./app callback 200'; rm app").ok();
    let mut bytes = std::fs::read(lab.path("profile.hotwait")).unwrap();
    let next = |at: &usize| {
        let length = bytes.get(*at..at + 4)?.try_into().unwrap();
        Some(at + 12 + u32::from_le_bytes(length) as usize)
    };
    // The last but one, as the file's end is among these.
    let starts: Vec<usize> = std::iter::successors(Some(12), next).collect();
    let lost = starts[starts.len() - 3];
    bytes[lost..lost + 40].fill(0xff);
    std::fs::create_dir(lab.path("folder")).unwrap();
    std::fs::write(lab.path("folder/a.hotwait"), bytes).unwrap();
    for input in ["folder/a.hotwait", "folder"] {
        let done = lab.run(&format!("hotwait report {input} --format folded"));
        done.assert(0, &["the capture is damaged after byte"]);
        assert!(
            Folded::parse(&done.stdout).weight("main plain leaf") > 0
                && !done.stderr.contains("cut short")
        );
        assert!(lab.run(&format!("hotwait report {input}")).stdout.contains("damaged"));
    }
}
