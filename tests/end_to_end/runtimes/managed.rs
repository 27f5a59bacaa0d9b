//! What holds for every virtual machine that is read from outside.

use super::{copy_source, lab, leaving_nothing};
use hotwait_test_macros::parallel_test;
use hotwait_tests::{Lab, Recorded, assert_near, list, number};

/// Records a program that runs already, once it says that it is ready.
pub fn attach<'a>(lab: &'a Lab, command: &str, flags: &str) -> Recorded<'a> {
    let mut target = lab.start(command);
    target.await_line("ready");
    let recorded = lab.record(&format!("-p {} {flags}", target.pid()));
    assert_eq!(recorded.run.warnings(), 0, "{:#?}", recorded.run);
    recorded
}

/// At least this much of a function's time is in or under that line.
#[track_caller]
pub fn assert_line(recorded: &Recorded, function: &str, (file, line): (&str, usize), percent: u64) {
    let view = recorded.json("lines");
    let rows = list(&view["lines"]).iter().filter(|it| {
        it["function"].as_str().unwrap().starts_with(function)
            && it["file"].as_str().unwrap().ends_with(file)
            && it["line"] == line
    });
    let under: u64 = rows.map(|it| number(&it["total"])).sum();
    let all = recorded.folded("cpu").weight(&format!("{function}*"));
    assert!(all > 0 && 100 * under >= percent * all, "{under} of {all} in {function}: {view:#}");
}

/// For the churning programs. `left` and `right` are their drivers' frames.
#[track_caller]
pub fn assert_own_names(recorded: &Recorded, left: &str, right: &str) {
    let cpu = recorded.folded("cpu");
    let unnamed = cpu.weight("[unknown~*") + cpu.weight("[anonymous~*");
    assert!(10 * unnamed <= cpu.total(), "{unnamed} of {} lack a name", cpu.total());
    for (driver, own, other) in [(left, "LEFT", "RITE"), (right, "RITE", "LEFT")] {
        let under = cpu.only(driver);
        under.assert_share(80, &format!("*{own}*"));
        under.assert_none(&format!("*{other}*"));
        // Each is called by a function with its own number.
        let mut seen = std::collections::BTreeSet::new();
        for (stack, _) in under.stacks() {
            let numbers = Vec::from_iter(stack.split(own).skip(1).map(|it| &it[..7]));
            assert!(numbers.iter().all(|it| *it == numbers[0]), "{stack}");
            seen.extend(numbers);
        }
        assert!(seen.len() >= 5, "only {seen:?} ran");
    }
}

/// For the programs that time their own collections.
#[track_caller]
pub fn assert_pauses<'a>(lab: &'a Lab, command: &str) -> Recorded<'a> {
    let mut target = lab.start(command);
    target.await_line("ready");
    let recorder = lab.start_recording(&format!("-p {}", target.pid()));
    target.send_line();
    let truth = target.finish().ok();
    let recorded = lab.recorded(recorder.finish().ok());
    println!("{:#?}\n{}", recorded.run, recorded.report("--view stalls").stdout);
    let pauses = &recorded.json("stalls")["gc_pauses"][0];
    for figure in ["total_us", "longest_us"] {
        assert_near(figure, number(&pauses[figure]), truth.measured(figure), 15);
    }
    let overview = recorded.report("").stdout;
    assert!(overview.contains("Garbage collection paused"), "{overview}");
    recorded
}

#[parallel_test]
fn an_unknown_version_has_native_frames_and_one_warning_that_names_it() {
    let lab = lab();
    copy_source(&lab, "future.c");
    for (flag, version) in [
        ("-DNODE", "V8 99.1.2"),
        ("", "HotSpot 99.1.2"),
        ("-DDOTNET", ".NET 99.1.2"),
        ("-DDOTNET -DPATCHED", ".NET 10.1.2"),
    ] {
        lab.run(&format!("gcc -rdynamic {flag} future.c -o future")).ok();
        let recorded = lab.record("-- ./future");
        recorded.run.assert(0, &[version, "only native frames"]);
        assert_eq!(recorded.run.warnings(), 1, "{:#?}", recorded.run);
        recorded.folded("cpu").assert_share(80, "_start .. main interpret");
    }
}

#[parallel_test]
fn a_launched_program_gets_no_options_and_leaves_no_file() {
    let lab = lab();
    let script = "mkdir empty; cd empty; run='java -XX:+Typo -version; node -p 6*7; env | grep -E ^JAVA_TOOL\\|^NODE_OP\\|^DOTNET_Perf'
        sh -c \"$run\" >../alone 2>&1 || true
        hotwait record -o ../capture -- sh -c \"($run) >../recorded 2>&1 || true\"
        cd ..; rmdir empty; grep -q 42 alone; cmp alone recorded";
    leaving_nothing(&lab, script);
}
