use super::{assert_measured, copy_source};
use hotwait_test_macros::{parallel_test, pinned_test};
use hotwait_tests::{Folded, Go, Lab, Recorded, assert_near, list, number, row};

fn build(lab: &Lab, go: &Go, flags: &str, name: &str) {
    copy_source(lab, name);
    go.build(lab, &format!("-o app {flags} {name}"));
}

#[pinned_test]
fn each_kind_of_wait_has_the_time_that_the_program_and_its_block_profile_measure() {
    let lab = Lab::default();
    let recorded = assert_kinds(&lab, &Go::debians(), "");
    let locks = recorded.json("locks");
    assert_eq!(row(&locks["locks"], "name", "main.ledger")["kind"], "mutex");
    assert_eq!(row(&locks["locks"], "name", "main.catalog")["kind"], "rwlock");
    assert_kinds(&lab, &Go::debians(), "-buildmode=pie -ldflags='-s -w'");
}

fn assert_kinds<'a>(lab: &'a Lab, go: &Go, flags: &str) -> Recorded<'a> {
    build(lab, go, flags, "kinds.go");
    let recorded = lab.record("-- ./app waits");
    assert_eq!(recorded.run.warnings(), 0, "{:#?}", recorded.run);
    let tasks = recorded.folded("tasks");
    for (name, kind, is_profiled) in [
        ("takeLedger", "mutex", true),
        ("readCatalog", "rwlock", true),
        ("writeStock", "rwlock", false),
        ("receive", "channel", true),
        ("send", "channel", true),
        ("choose", "select", true),
        ("joinGroup", "join", true),
        ("awaitSignal", "condvar", false),
        ("nap", "sleep", false),
        ("askPeer", "net", false),
        ("readPipe", "pipe", false),
    ] {
        let path = format!("main.measure* main.measure.func1 .. main.{name} .. [wait:{kind}] $");
        assert_measured(&recorded, &tasks, name, &path);
        if is_profiled {
            assert_measured(&recorded, &tasks, &format!("{name}_profiled"), &path);
        }
    }
    tasks
        .only("main.takeLedger")
        .assert_share(90, "main.takeLedger sync.(*Mutex).Lock* .. [wait:mutex]");
    for path in ["[incomplete:*", "runtime.bgsweep", "runtime.forcegchelper", "runtime.goexit"] {
        tasks.assert_none(path);
    }
    let stalls = recorded.json("stalls");
    let asking = row(&stalls["stalls"], "place", "main.askPeer");
    assert_eq!(asking["peer"], format!("127.0.0.1:{}", recorded.measured("port")));
    recorded
}

#[pinned_test]
fn goroutines_wait_for_a_free_p_and_for_the_collector() {
    assert_scheduler_and_collector(&Lab::default(), &Go::debians());
}

fn assert_scheduler_and_collector(lab: &Lab, go: &Go) {
    build(lab, go, "", "kinds.go");
    let recorded = lab.record("-- ./app crowded");
    let tasks = recorded.folded("tasks");
    assert_measured(
        &recorded,
        &tasks,
        "runnable",
        "^ app main.crowded .. main.crunch .. [runnable]",
    );
    tasks.assert_none("[incomplete:*");
    let recorded = lab.record("-- ./app collect");
    let tasks = recorded.folded("tasks");
    // It does some of the sweeping itself.
    let parked_us = tasks.weight("^ app main.main main.collect runtime.GC .. [wait:gc]");
    assert!(parked_us > recorded.measured("collect_us") / 2, "{tasks}");
    tasks.assert_none("runtime.gcBgMarkWorker");
}

#[test]
fn a_goroutine_that_changes_while_it_is_read_never_has_a_wrong_stack() {
    let lab = Lab::default();
    build(&lab, &Go::debians(), "", "churn.go");
    let tasks = lab.record("-- ./app").folded("tasks");
    for (colour, wait) in [("red", "waitRed"), ("blue", "waitBlue")] {
        let waits = tasks.only(&format!("main.{wait}"));
        waits.assert_share(
            100,
            &format!("^ app main.serve .. main.play .. main.{colour} main.{wait}"),
        );
    }
    for path in ["main.red .. main.blue", "main.blue .. main.red", "[incomplete:*"] {
        tasks.assert_none(path);
    }
}

#[pinned_test]
fn four_at_a_mutex_lead_among_ten_thousand_that_are_idle() {
    let lab = Lab::default();
    build(&lab, &Go::debians(), "", "crowd.go");
    let mut app = lab.start("./app 10000");
    app.await_line("ready");
    let recorded = lab.record(&format!("-p {} -d 6s", app.pid()));
    let stalls = recorded.json("stalls");
    let (first, idle) = (&list(&stalls["stalls"])[0], row(&stalls["idle"], "place", "main.work"));
    assert_eq!(first["place"], "main.takeLedger");
    for (group, tasks) in [(first, 3), (idle, 10_000)] {
        let [found_us, margin_us] = ["wait_us", "margin_us"].map(|it| number(&group[it]));
        // Twice the margin is missed once in ten thousand times.
        assert!(found_us.abs_diff(tasks * 6_000_000) <= 2 * margin_us, "{group:#}");
    }
    assert_near("the idle time", number(&idle["wait_us"]), 10_000 * 6_000_000, 20);
    let later = Folded::parse(&recorded.report("--view tasks --format folded --from 3s").stdout);
    assert_near("its second half", later.weight("main.work"), 10_000 * 3_000_000, 35);
}

#[pinned_test]
fn the_waits_before_an_exec_keep_their_own_programs_names() {
    let lab = Lab::default();
    for name in ["launcher.go", "kinds.go"] {
        copy_source(&lab, name);
        Go::debians().build(&lab, name);
    }
    let tasks = lab.record("-- ./launcher ./kinds crowded").folded("tasks");
    let lingered_us = tasks.weight("^ launcher main.main .. main.linger .. [wait:channel]");
    assert_near(&format!("{tasks}"), lingered_us, 500_000, 30);
    assert!(tasks.weight("^ kinds main.crowded .. main.crunch") > 0, "{tasks}");
}

#[parallel_test]
fn an_unknown_version_has_one_warning_and_its_threads_stacks() {
    let lab = Lab::default();
    build(&lab, &Go::debians(), "", "kinds.go");
    lab.shell(r"perl -0777 -pi -e 's/(Go buildinf:.{19}go1\.)\d\d/${1}99/s' app").ok();
    let recorded = lab.record("-- ./app crowded");
    recorded.run.assert(0, &["the waits of the tasks in app (pid", "it was built with Go 1.99"]);
    assert_eq!(recorded.run.warnings(), 1, "{:#?}", recorded.run);
    assert_eq!(recorded.folded("tasks").total(), 0);
    recorded.folded("cpu").assert_share(50, "runtime.goexit .. main.crunch");
    assert!(recorded.report("").stdout.contains("Go 1.99"));
}

#[parallel_test]
fn none_are_read_on_request() {
    let lab = Lab::default();
    build(&lab, &Go::debians(), "", "kinds.go");
    let recorded = lab.record("--no-tasks -- ./app crowded");
    recorded.report("--view tasks --format folded").assert(0, &["recorded with --no-tasks"]);
}

/// `cargo xtask matrix runtimes` runs these.
mod other_versions {
    use super::*;

    #[pinned_test]
    fn each_version_has_each_kind_of_wait() {
        let lab = Lab::default();
        for minor in 20..=26 {
            assert_kinds(&lab, &Go::version(minor), "-ldflags='-s -w'");
            assert_scheduler_and_collector(&lab, &Go::version(minor));
        }
        assert_kinds(&lab, &Go::version(26), "-gcflags='all=-N -l'");
    }
}
