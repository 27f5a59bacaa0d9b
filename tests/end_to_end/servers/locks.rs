//! Pools, and the locks that runtimes build from condition variables and semaphores.

use super::{OF_NOTE_US, copy_source, stalls, text};
use hotwait_test_macros::parallel_test;
use hotwait_tests::{Lab, Recorded, list, number, runtime};

/// Asserts that a mutex of note has a name that starts so.
#[track_caller]
fn assert_lock(recorded: &Recorded, name: &str) {
    let view = recorded.json("locks --wait mutex");
    let mut locks = list(&view["locks"]).iter().filter(|it| text(it, "name").starts_with(name));
    let is_listed = locks.any(|it| number(&it["wait_us"]) >= OF_NOTE_US);
    assert!(is_listed, "no {name} in {}", recorded.report("--view stalls").stdout);
}

#[parallel_test]
fn pythons_locks_and_an_exhausted_pool_stall_beside_idle_workers() {
    let lab = Lab::default();
    copy_source(&lab, "threads.py");
    for python in ["/usr/bin/python3".into(), runtime("python-3.15").join("bin/python3")] {
        let jobs = "place_order post_entry append_line";
        let recorded = lab.record(&format!("--no-clock -- {} threads.py {jobs}", python.display()));
        assert_lock(&recorded, "post_entry (threads.py");
        assert_lock(&recorded, "append_line (threads.py");
        let (stalls, report) = (stalls(&recorded), recorded.report("--view stalls").stdout);
        let at = |place: &'static str| {
            stalls.iter().find(|it| it["kind"] != "gil" && text(it, "place").starts_with(place))
        };
        let pool = at("borrow_connection").unwrap_or_else(|| panic!("{report}"));
        assert!(pool["kind"] == "semaphore" && text(pool, "reason").contains("pool"), "{report}");
        for place in ["await_job", "flush_metrics", "_worker"] {
            assert!(at(place).is_none_or(|it| number(&it["wait_us"]) < OF_NOTE_US), "{report}");
        }
    }
}

#[parallel_test]
fn javas_monitors_and_locks_are_mutexes_interpreted_or_compiled() {
    let lab = Lab::default();
    copy_source(&lab, "Locks.java");
    lab.run("javac -J-XX:TieredStopAtLevel=1 Locks.java").ok();
    let record = |flags| lab.record(&format!("--no-clock -- java {flags} -cp . Locks"));
    let compiled = "-Xcomp -XX:TieredStopAtLevel=1 -XX:CompileCommand=compileonly,Locks::* \
        -XX:CompileCommand=compileonly,*.ReentrantLock::*";
    for flags in ["-Xint", compiled] {
        let recorded = record(flags);
        assert_lock(&recorded, "Locks.postEntry");
        assert_lock(&recorded, "Locks.appendLine");
    }
}

#[parallel_test]
fn a_monitor_of_dotnets_is_a_mutex() {
    let lab = Lab::default();
    copy_source(&lab, "Locks.cs");
    let script = format!(
        r#"export DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1; root={}/lib/dotnet
        echo '{{"runtimeOptions": {{"framework": {{"name": "Microsoft.NETCore.App", "version": "10.0.0"}}}}}}' >Locks.runtimeconfig.json
        used=$(ls $root/packs/Microsoft.NETCore.App.Ref/*/ref/*/System.*.dll | grep -E 'm.(Runtime|Threading|Threading.Thread).dll')
        $root/dotnet $root/sdk/*/Roslyn/bincore/csc.dll $(printf -- '-r:%s ' $used) Locks.cs -out:Locks.dll
        hotwait record --no-clock -- $root/dotnet Locks.dll"#,
        runtime("dotnet-sdk-10").display()
    );
    assert_lock(&lab.recorded(lab.shell(&script)), "Locks.PostEntries");
}

#[parallel_test]
fn a_command_that_retries_until_it_is_done_is_shown_and_one_that_ticks_for_ever_is_idle() {
    let lab = Lab::default();
    let script = "perl -e 'sleep 1 while 1' & /usr/bin/python3 retry.py";
    std::fs::write(lab.path("script"), script).unwrap();
    std::fs::write(lab.path("retry.py"), "import time\nfor _ in range(50): time.sleep(0.05)")
        .unwrap();
    // The ticker outlives the recording, and ends with the namespace.
    let recorded = lab.recorded(lab.isolated("hotwait record --no-clock -- sh script"));
    let view = recorded.json("stalls --wait sleep");
    let sleepers =
        |list_name| Vec::from_iter(list(&view[list_name]).iter().map(|it| text(it, "comm")));
    assert_eq!([sleepers("stalls"), sleepers("idle")], [["python3"], ["perl"]], "{view:#}");
    assert!(text(&view["stalls"][0], "reason").contains("retries"), "{view:#}");
}
