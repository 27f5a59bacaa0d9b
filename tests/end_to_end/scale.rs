//! Much of everything: nothing goes uncounted, and memory levels off.

use hotwait_test_macros::{parallel_test, pinned_test};
use hotwait_tests::{Lab, Recorded, assert_near, list, memory_with_maps, number, workload};
use std::time::Duration;

#[track_caller]
fn assert_all_counted(recorded: &Recorded) {
    let samples = &recorded.json("summary")["samples"];
    assert_eq!(
        recorded.folded("cpu").total() + number(&samples["lost"]),
        number(&samples["sampled"])
    );
}

#[test]
fn ten_thousand_threads() {
    let lab = Lab::default();
    let mut throng = lab.start("loads throng 10000");
    throng.await_line("ready");
    let recorder = lab.start_recording(&format!("-p {}", throng.pid()));
    throng.send_line();
    throng.finish().ok();
    let recorded = lab.recorded(recorder.finish());
    assert_all_counted(&recorded);

    let summary = recorded.json("summary");
    assert_eq!(list(&summary["threads"]).len(), 10_001);
    let waited = list(&summary["threads"])
        .iter()
        .map(|it| number(&it["blocked_us"]) + number(&it["runnable_us"]))
        .sum();
    let off = recorded.folded("off-cpu");
    assert_near(
        "recorded and lost waits",
        off.total() + number(&summary["waits"]["lost_us"]),
        waited,
        3,
    );
    assert_near("the sleeps", off.weight("member .. [wait:sleep]"), 10_000 * 1_500_000, 10);
}

#[test]
fn fifty_thousand_distinct_stacks_and_then_memory_levels_off() {
    let lab = Lab::default();
    let target = lab.start("loads maze 60000");
    let recorder = lab.start_recording(&format!("-F 20000 --no-waits -p {}", target.pid()));
    // The most in each half, as it falls whenever stacks are forgotten.
    let [earlier, later] = [(); 2].map(|()| {
        let look = |_| {
            std::thread::sleep(Duration::from_millis(250));
            memory_with_maps(recorder.pid())
        };
        (0..22).map(look).max().unwrap()
    });
    let recorded = lab.recorded(recorder.interrupt());
    assert!(later < earlier + (12 << 20), "from {earlier} to {later} bytes");
    assert_all_counted(&recorded);
    let whole = recorded
        .folded("cpu")
        .only(&format!("^ loads _start .. main maze even {}$", "* ".repeat(24)));
    assert!(whole.stacks().count() > 50_000 && whole.stacks().all(|(_, weight)| weight < 10));
}

#[test]
fn a_storm_of_short_processes() {
    let lab = Lab::default();
    let recorded = lab.record("-- loads-static churn 8000");
    assert_all_counted(&recorded);
    assert_eq!(list(&recorded.json("processes")["processes"]).len(), 8001);
    let cpu = recorded.folded("cpu");
    assert!(cpu.weight("[incomplete:*") * 50 < cpu.total(), "{}", cpu.only("[incomplete:*"));
}

#[pinned_test]
fn unwind_tables_that_no_process_needs_are_evicted_and_built_again() {
    let lab = Lab::default();
    for number in 0..240 {
        std::fs::copy(workload("busy-static"), lab.path(format!("app{number}"))).unwrap();
    }
    let script = "for i in $(seq 0 239); do ./app$i plain 4; done; sleep 4; ./app0 callback 300";
    let recorded = lab.recorded(lab.shell(&format!("hotwait -v record -- sh -c '{script}'")));
    recorded.run.assert(0, &["evicted "]);
    let cpu = recorded.folded("cpu");
    cpu.only("leaf").assert_share(100, "^ app* _start .. main plain leaf");
    cpu.only("order").assert_share(100, "^ app0 _start .. main callback .. order");
    assert!(number(&recorded.json("summary")["samples"]["unwound_in_kernel"]) > 250);
}

#[parallel_test]
fn a_deleted_file_loses_its_table_and_keeps_its_names() {
    let lab = Lab::default();
    let run = |scenario| {
        format!("cp -p {} app; ./app {scenario} 200; rm app", workload("busy").display())
    };
    let script = format!("{}; sleep 16; {}", run("plain"), run("callback"));
    let recorded = lab.recorded(lab.shell(&format!("hotwait -v record -- sh -c '{script}'")));
    recorded.run.assert(0, &["evicted 1 unwind tables"]);
    let cpu = recorded.folded("cpu");
    cpu.only("leaf").assert_share(100, "^ app _start .. main plain leaf");
    cpu.only("order").assert_share(100, "^ app _start .. main callback .. order");
}

#[pinned_test]
fn more_libraries_than_can_be_held_open_cost_no_names() {
    let lab = Lab::default();
    for number in 0..500 {
        std::fs::copy(workload("first.so"), lab.path(format!("{number}.so"))).unwrap();
    }
    let recorded = lab.recorded(lab.shell(
        "cp $(command -v plugins) app; ulimit -n 1024
         hotwait record -- sh -c 'exec 3<app; rm app; exec /proc/self/fd/3 load 500'",
    ));
    assert_eq!(recorded.run.warnings(), 0, "{:#?}", recorded.run);
    let cpu = recorded.folded("cpu");
    cpu.only("ask_time").assert_share(50, "main load ask_time .. *clock_gettime*");
    cpu.only("first_plugin").assert_share(90, "main load first_plugin");
    cpu.assert_none("*.so+0x*");
    let modules = recorded.json("modules");
    let vdso = hotwait_tests::row(&modules["modules"], "path", "[vdso]");
    assert!(list(&vdso["candidates"]).iter().any(|it| it["verdict"] == "used"), "{vdso:#}");
}
