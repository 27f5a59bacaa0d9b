//! `--time-calls`

use hotwait_test_macros::{parallel_test, pinned_test};
use hotwait_tests::{Lab, assert_near, list, number, row};
use nix::sys::signal::Signal;

#[pinned_test]
fn calls_are_exact_through_recursion_tail_calls_and_longjmp() {
    let lab = Lab::default();
    let recorded = lab.record("--time-calls measured:step* -- measured calls 10");
    let timers = recorded.json("timers");
    assert!(timers["partial"].is_null());
    let function = |name| row(&timers["functions"], "name", name);
    let counts = |name| {
        ["calls", "unfinished_calls", "recursive_calls"].map(|it| number(&function(name)[it]))
    };
    assert_eq!(
        ["step", "step_down", "step_aside", "step_out", "step_or_leap"].map(counts),
        [[40, 0, 0], [20, 0, 40], [10, 0, 0], [10, 0, 0], [10, 5, 0]]
    );
    let step = function("step");
    assert_near("step", number(&step["total_us"]), recorded.measured("step_us"), 3);
    recorded.assert_ran(
        "its CPU time",
        number(&step["cpu_us"]),
        recorded.measured("step_cpu_us"),
        5,
    );
    assert_near(
        "step_down",
        number(&function("step_down")["total_us"]),
        recorded.measured("down_us"),
        15,
    );
    let [sleeper, worker] = ["sleeper", "worker"].map(|name| row(&step["callers"], "name", name));
    assert_eq!([&sleeper["calls"], &worker["calls"]], [30, 10]);
    assert!(
        number(&sleeper["p50_ns"]) >= 5_000_000 && number(&step["p99_ns"]) >= 19_000_000,
        "{step:#}"
    );
    assert!(
        number(&step["p99_ns"]) <= number(&step["max_ns"])
            && number(&function("step_out")["total_us"]) >= 30_000
    );
    let inlined = row(&timers["untimed"], "name", "step_inline");
    assert_eq!([&inlined["reason"], &inlined["inlined_into"][0]], ["inlined", "calls"]);
    recorded.run.assert(0, &["`step_inline` was not timed", "inlined into calls"]);
    recorded
        .folded("off-cpu")
        .only("sleeper")
        .assert_share(100, "^ measured _start .. main calls sleeper");
    assert!(recorded.folded("timers").weight("_start .. calls sleeper step") >= 150_000);
}

#[parallel_test]
fn exceptions_pass_and_what_was_not_timed_says_why() {
    let lab = Lab::default();
    let recorded = lab.record("--time-calls shop::* --time-calls throwing.cpp:main --time-calls libc:strlen --time-calls absent -- throwing");
    assert_eq!(["sold", "refused"].map(|it| recorded.measured(it)), [75, 1]);
    let timers = recorded.json("timers");
    let counts = |name| {
        ["calls", "unfinished_calls"].map(|it| number(&row(&timers["functions"], "name", name)[it]))
    };
    assert_eq!(
        ["shop::check(int)", "shop::sell(int)", "main"].map(counts),
        [[100, 25], [100, 0], [1, 0]]
    );
    let reason = |name| &row(&timers["untimed"], "name", name)["reason"];
    assert_eq!(["strlen", "absent"].map(reason), ["indirect", "not-found"]);
    lab.run("hotwait record --time-calls * -- throwing").assert(2, &["over 256 functions"]);
}

#[test]
fn the_probes_cost_is_taken_off_and_no_call_of_a_crowd_is_lost() {
    let lab = Lab::default();
    let recorded = lab.record("--time-calls tiny --time-calls around_tiny -- measured hurry 10000");
    let timers = recorded.json("timers");
    let [tiny, around] =
        ["tiny", "around_tiny"].map(|name| row(&timers["functions"], "name", name));
    assert_eq!([&tiny["calls"], &tiny["unfinished_calls"], &around["calls"]], [80_000, 0, 8]);
    // Nearly all that it does is to run into probes.
    assert!(number(&around["cpu_us"]) < number(&around["probe_us"]), "{around:#}");
    assert_eq!(list(&timers["trap_ns"]).len(), 2);
    recorded.folded("cpu").only("[uprobe]*").assert_share(99, "start_thread many_tiny");
}

#[pinned_test]
fn only_the_target_has_breakpoints_and_a_killed_recorder_leaves_none() {
    let lab = Lab::default();
    let mut watchers = [(); 2].map(|()| lab.start("measured watch 7"));
    watchers.iter_mut().for_each(|it| _ = it.await_line("ready"));
    let flags = format!("--time-calls tiny -p {}", watchers[0].pid());
    let mut look = |nth: u32| {
        watchers.iter_mut().for_each(|it| it.send_line());
        watchers.iter_mut().for_each(|it| _ = it.await_line(&format!("changed_{nth}")));
    };
    let recorder = lab.start_recording(&flags);
    look(0);
    assert_eq!(lab.recorded(recorder.interrupt()).json("timers")["functions"][0]["calls"], 7);
    let recorder = lab.start_recording(&flags);
    recorder.signal(Signal::SIGKILL);
    recorder.finish();
    look(1);
    let changes = watchers
        .map(|it| it.finish().ok())
        .map(|it| [it.measured("changed_0"), it.measured("changed_1")]);
    assert_eq!(changes, [[1, 0], [0, 0]]);
}

#[pinned_test]
fn a_later_process_gets_its_probes_and_the_gap_is_stated() {
    let lab = Lab::default();
    let recorded = lab.recorded(
        lab.shell("hotwait record --time-calls tiny -- sh -c '(sleep 2; echo) | measured watch 7'"),
    );
    recorded.run.assert(0, &["1 process began", "before the probes were in it"]);
    assert_eq!(recorded.json("timers")["functions"][0]["calls"], 7);
}

#[test]
fn a_forking_server_has_no_invented_call_or_leak_and_is_marked_as_partial() {
    let lab = Lab::default();
    let recorded = lab.record("--alloc=1 --time-calls handle -- measured serve 105");
    let timers = recorded.json("timers");
    assert_eq!(timers["functions"][0]["unfinished_calls"], 0);
    assert_eq!(recorded.folded("unfreed").weight("serve"), 0, "{}", recorded.folded("unfreed"));
    for view in ["timers", "lifetimes", "alloc", "unfreed", "functions --of timers"] {
        let partial = &recorded.json(view)["partial"];
        assert_eq!(partial["processes"], 105, "{view}");
        assert_eq!(partial["causes"], serde_json::json!(["late"]));
        let text = recorded.report(&format!("--view {view}")).stdout;
        assert!(text.contains("Partial figures: 105 processes"), "{text}");
    }
    for view in ["", "--view timers"] {
        assert!(recorded.report(view).stdout.contains('≥'), "{view}");
    }
    for format in ["folded", "pprof -o out"] {
        let report = recorded.report(&format!("--view alloc --format {format}"));
        report.assert(0, &["these weights are partial"]);
    }
    assert!(!recorded.report("--view cpu").stdout.contains("Partial"));
}

#[pinned_test]
fn what_outlasts_the_main_thread_is_neither_unfinished_nor_unfreed() {
    let lab = Lab::default();
    let recorded =
        lab.record("--alloc=1 --time-calls outlasting --time-calls tiny -- measured leaderless 0");
    recorded.run.assert(0, &["once the main thread had ended"]);
    let timers = recorded.json("timers");
    let function = |name| row(&timers["functions"], "name", name);
    assert_eq!([&function("tiny")["calls"], &function("outlasting")["unfinished_calls"]], [1, 0]);
    assert_eq!(timers["partial"]["causes"], serde_json::json!(["main-thread-ended"]));
    let lifetimes = recorded.json("lifetimes");
    let lent = row(&lifetimes["sites"], "place", "lending");
    assert_eq!([&lent["unfreed_bytes"], &lent["unknown_bytes"]], [0, 1 << 20]);
    assert!(lent["max_ns"].is_null());
}

#[test]
fn a_fork_that_execs_at_once_is_a_gap_and_a_brief_command_is_none() {
    let lab = Lab::default();
    let recorded = lab.record("--time-calls tiny -- measured serve_by_exec 50");
    assert_eq!(recorded.json("timers")["partial"]["processes"], 50);
    let recorded = lab.record("--alloc --time-calls tiny -- measured serve 0");
    assert_eq!(recorded.json("timers")["functions"][0]["calls"], 1);
    assert!(["timers", "lifetimes"].iter().all(|view| recorded.json(view)["partial"].is_null()));
}
