use super::{assert_no_advice, copy_source, lab, leaving_nothing};
use hotwait_test_macros::{parallel_test, pinned_test};
use hotwait_tests::{Folded, Lab};

const JAVA: &str = "java -XX:CompileCommand=quiet -XX:CompileCommand=dontinline,Shop::* -cp .";

fn compiled() -> Lab {
    let lab = lab();
    copy_source(&lab, "Shop.java");
    lab.run("javac -J-XX:TieredStopAtLevel=1 Shop.java").ok();
    lab
}

#[track_caller]
fn assert_whole_chains(cpu: &Folded) {
    let chain = "^ java .. start_thread .. [Java~Interpreter] .. Shop.checkOut(int[])_[j] Shop.addUp(int[])_[j]";
    cpu.only("Shop.addUp*").assert_share(90, chain);
    cpu.only("*_[j]").assert_share(80, "Shop.addUp*");
}

#[pinned_test]
fn a_launched_program_has_whole_chains_and_keeps_its_own_options() {
    let lab = compiled();
    let script = format!("JAVA_TOOL_OPTIONS=-Down=kept hotwait record -- {JAVA} Shop 700");
    let recorded = lab.recorded(leaving_nothing(&lab, &script));
    assert_eq!(recorded.run.stdout, "ready kept\n");
    assert_no_advice(&recorded.run);
    assert_whole_chains(&recorded.folded("cpu"));
    let naps = recorded.folded("off-cpu").only("JVM_Sleep*");
    naps.assert_share(95, "start_thread .. [Java~Interpreter] .. JVM_Sleep* .. schedule_[k]");

    // It outlasts the recording, and writes its map only then.
    let script = format!("hotwait record -d 0.8 -- {JAVA} Shop 1500");
    assert_whole_chains(&lab.recorded(leaving_nothing(&lab, &script)).folded("cpu"));
}

#[test]
fn a_running_one_is_asked_only_on_request() {
    let lab = compiled();
    let done = leaving_nothing(
        &lab,
        &format!(
            "{JAVA} -XX:+PreserveFramePointer Shop 60000 >out & java=$!; await grep -q ready out
            hotwait doctor -p $java; hotwait record -p $java -d 0.3; test ! -e /tmp/.java_pid$java
            hotwait record -p $java -d 0.7 --jit-attach; jcmd $java Compiler.perfmap; sleep 0.1
            hotwait record -p $java -d 0.2 -o old 2>&1 | grep -q 'an old perf map'; rm /tmp/perf-$java.map
            kill $java; wait $java || true; cat out"
        ),
    );
    for said in [&done.stdout, &done.stderr] {
        assert_eq!(said.matches("record with --jit-attach").count(), 1, "{done:#?}");
    }
    assert!(!done.stdout.contains("thread dump"), "{done:#?}");
    assert_whole_chains(&lab.recorded(done).folded("cpu"));
}

#[parallel_test]
fn one_that_cannot_be_asked_runs_on_and_the_reason_is_given() {
    let lab = compiled();
    let done = leaving_nothing(
        &lab,
        &format!(
            "{JAVA} -XX:+DisableAttachMechanism Shop 60000 >out & java=$!; await grep -q ready out
            hotwait doctor -p $java; hotwait record -p $java -d 0.3 --jit-attach
            kill $java; wait $java || true; cat out"
        ),
    );
    done.assert(0, &["could not be asked", "-XX:+DisableAttachMechanism"]);
    assert!(
        done.stdout.contains("-XX:+PreserveFramePointer") && !done.stdout.contains("thread dump")
    );
}
