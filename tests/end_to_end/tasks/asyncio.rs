use super::{assert_measured, copy_source};
use hotwait_test_macros::pinned_test;
use hotwait_tests::{Lab, list, row, runtime};

const DEBIANS: &str = "/usr/bin/python3";

fn version(minor: u32) -> String {
    program_in(&format!("python-3.{minor}"))
}

fn free_threaded(minor: u32) -> String {
    program_in(&format!("python-freethreading-3.{minor}"))
}

fn program_in(folder: &str) -> String {
    runtime(folder).join("bin/python").to_str().unwrap().to_owned()
}

#[pinned_test]
fn each_chain_has_its_lines_and_the_time_that_it_measures() {
    assert_kinds(&[DEBIANS.into(), version(15)]);
}

fn assert_kinds(pythons: &[String]) {
    let lab = Lab::default();
    let text = copy_source(&lab, "kinds.py");
    let line_of = |comment| text.lines().position(|it| it.ends_with(comment)).unwrap() + 1;
    let measure = format!("^ python* measure~(kinds.py:{})", line_of("# measures"));
    for python in pythons {
        let recorded = lab.record(&format!("-- {python} -I kinds.py waits"));
        assert_eq!(recorded.run.warnings(), 0, "{:#?}", recorded.run);
        let tasks = recorded.folded("tasks");
        for (name, rest) in [
            ("nap", "sleep~(tasks.py:* [wait:sleep]"),
            ("nap_in_thread", "sleep~(* [wait:sleep]"),
            ("take_ledger", ".. Lock.acquire~(* [wait:mutex]"),
            ("take_permit", "Semaphore.acquire~(* [wait:semaphore]"),
            ("take_job", "Queue.get~(* [wait:channel]"),
            ("await_future", "[wait:await]"),
            ("join_task", "[wait:join]"),
            ("iterate", "rows~(* sleep~(* [wait:sleep]"),
            ("ask_peer", "wait_for~(* StreamReader.readexactly~(* .. [wait:net]"),
        ] {
            assert_measured(&recorded, &tasks, name, &format!("{measure} {name}~(* {rest} $"));
        }
        tasks.only("nap~(*").assert_share(90, &format!("nap~(kinds.py:{})", line_of("# naps")));
        // Without a GIL, a second thread runs a copy of the instructions.
        let in_thread = format!("nap_in_thread~(kinds.py:{})", line_of("# naps in a thread"));
        tasks.only("nap_in_thread~(*").assert_share(90, &in_thread);
        tasks.assert_none("^ python* StreamReader.readexactly~(* .. [wait:net]");
        let causes = recorded.folded("causes");
        assert_measured(
            &recorded,
            &causes,
            "ask_peer",
            "ask_peer~(* .. -- python* answer~(* sleep~(* [wait:sleep] $",
        );
        let stalls = recorded.json("stalls");
        let asking = list(&stalls["stalls"]).iter().find(|it| it["kind"] == "net").unwrap();
        assert_eq!(asking["peer"], format!("127.0.0.1:{}", recorded.measured("port")));
        let waiting = row(&stalls["stalls"], "kind", "mutex");
        assert!(waiting["caused_by"].as_str().unwrap().starts_with("hold_ledger ("), "{waiting:#}");
    }
}

#[pinned_test]
fn a_task_is_runnable_while_another_blocks_its_loop() {
    assert_crowded(&[DEBIANS.into()]);
}

fn assert_crowded(pythons: &[String]) {
    let lab = Lab::default();
    copy_source(&lab, "kinds.py");
    for python in pythons {
        let recorded = lab.record(&format!("-- {python} -I kinds.py crowded"));
        let tasks = recorded.folded("tasks");
        assert_measured(&recorded, &tasks, "take_turn", "take_turn~(* .. [runnable] $");
        assert!(tasks.weight("hog~(*") < recorded.measured("hog_us") / 10, "{tasks}");
    }
}

#[pinned_test]
fn a_wrapper_keeps_its_name_and_a_closure_hides_no_socket() {
    assert_wrapped(&[DEBIANS.into(), version(10)]);
}

fn assert_wrapped(pythons: &[String]) {
    let lab = Lab::default();
    copy_source(&lab, "kinds.py");
    for python in pythons {
        let recorded = lab.record(&format!("-- {python} -I kinds.py wrapped"));
        let path = "measure~(* *wrapper~(* Connection.receive~(* [wait:net] $";
        assert_measured(&recorded, &recorded.folded("tasks"), "receive", path);
    }
}

#[pinned_test]
fn a_forked_child_has_none_of_its_parents_tasks() {
    assert_forks(&[DEBIANS.into(), version(15)]);
}

fn assert_forks(pythons: &[String]) {
    let lab = Lab::default();
    copy_source(&lab, "kinds.py");
    for python in pythons {
        let recorded = lab.record(&format!("-- {python} -I kinds.py forks"));
        assert_measured(&recorded, &recorded.folded("tasks"), "nap", "nap~(*");
    }
}

/// `cargo xtask matrix runtimes` runs these.
mod other_versions {
    use super::*;

    #[pinned_test]
    fn each_chain_has_its_lines_and_the_time_that_it_measures() {
        assert_kinds(&[9, 10, 11, 12, 13, 14].map(version));
        assert_kinds(&[13, 14].map(free_threaded));
    }

    #[pinned_test]
    fn a_forked_child_has_none_of_its_parents_tasks() {
        assert_forks(&[9, 10, 12, 13, 14].map(version));
        assert_forks(&[13, 14].map(free_threaded));
    }

    #[pinned_test]
    fn a_task_is_runnable_while_another_blocks_its_loop() {
        assert_crowded(&[version(9), version(10), free_threaded(13), free_threaded(14)]);
    }

    #[pinned_test]
    fn no_task_is_missed_wherever_it_lies_in_a_page() {
        let lab = Lab::default();
        copy_source(&lab, "kinds.py");
        for python in [version(9), version(10), free_threaded(13), free_threaded(14)] {
            let tasks = lab.record(&format!("-- {python} -I kinds.py many")).folded("tasks");
            let missed = (0..300).filter(|nth| tasks.weight(&format!("one_{nth}~(*")) == 0);
            assert_eq!(Vec::from_iter(missed), [0; 0], "{python}");
        }
    }

    #[pinned_test]
    fn a_wrapper_keeps_its_name_and_a_closure_hides_no_socket() {
        assert_wrapped(&[version(9), version(10), free_threaded(13), free_threaded(14)]);
    }
}
