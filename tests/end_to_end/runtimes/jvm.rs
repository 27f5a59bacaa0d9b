use super::managed::{assert_line, assert_own_names, assert_pauses, attach};
use super::{copy_source, lab, leaving_nothing, line_of};
use hotwait_test_macros::{parallel_test, pinned_test};
use hotwait_tests::{Lab, list, runtime, source};

/// Debian's.
const USUAL: &str = "";
const OPTIONS: &str = "-XX:-UsePerfData -XX:+DisableAttachMechanism -XX:CompileCommand=quiet \
    -XX:CompileCommand=dontinline,Shop::addUp -XX:CompileCommand=dontinline,Shop::checkOut -cp .";
const CALLS: &str = "Shop.checkOut(int[])_[j] Shop.withTax(int[])_[i] Shop.addUp(int[])_[j]";

/// `bin` is the folder of a JDK's programs, with its slash. Returns the source.
fn compile(lab: &Lab, bin: &str, file: &str) -> String {
    let text = copy_source(lab, file);
    lab.run(&format!("{bin}javac -J-XX:TieredStopAtLevel=1 {file}")).ok();
    text
}

fn assert_tiers(bin: &str) {
    let lab = lab();
    let text = compile(&lab, bin, "Shop.java");
    let interpreted = "Shop.checkOut(int[]) Shop.withTax(int[]) Shop.addUp(int[])";
    for (tier, calls) in [
        ("-Xint", interpreted),
        ("-Xbatch -XX:TieredStopAtLevel=1", CALLS),
        ("-Xbatch -XX:-TieredCompilation -XX:CompileThreshold=500", CALLS),
    ] {
        let recorded = attach(&lab, &format!("{bin}java {tier} {OPTIONS} Shop 60000"), "-d 0.6");
        let main =
            "start_thread .. JavaCalls::call_helper* call_stub_[j] Shop.main(java.lang.String[])*";
        let cpu = recorded.folded("cpu");
        cpu.assert_share(80, "Shop.addUp*");
        cpu.only("Shop.addUp*").assert_share(98, &format!("{main} Shop.serve* {calls}"));
        let line = |comment| ("Shop.java", line_of(&text, comment));
        assert_line(&recorded, "Shop.checkOut", line("// calls withTax"), 90);
        assert_line(&recorded, "Shop.withTax", line("// calls addUp"), 90);
        if tier == "-Xint" {
            assert_line(&recorded, "Shop.addUp", line("// adds"), 90);
        }
        let naps = recorded.folded("off-cpu").only("JVM_Sleep*");
        naps.assert_share(
            95,
            &format!("{main} Shop.serve* Shop.nap()* .. JVM_Sleep* .. schedule_[k]"),
        );
    }
}

fn assert_churn(bin: &str) {
    let lab = lab();
    compile(&lab, bin, "Churn.java");
    let command =
        format!("{bin}java -Xmx16m -Xbatch -XX:ReservedCodeCacheSize=8m -cp . Churn 60000");
    assert_own_names(&attach(&lab, &command, "-d 2"), "Churn.left*", "Churn.right*");
}

fn assert_collections(bin: &str) {
    let lab = lab();
    compile(&lab, bin, "Garbage.java");
    for collector in ["G1", "Serial"] {
        let command = format!("{bin}java -Xms512m -XX:+Use{collector}GC -cp . Garbage");
        let view = assert_pauses(&lab, &command).json("stalls");
        let mut stalls = list(&view["stalls"]).iter();
        let asker =
            stalls.find(|it| it["place"].as_str().unwrap().starts_with("java.lang.Runtime.gc"));
        assert_eq!(asker.unwrap()["caused_by"], "[garbage collection]", "{view:#}");
    }
}

fn assert_compiler(bin: &str) {
    let lab = lab();
    let programs = source("tests/end_to_end");
    let files =
        format!("{0}/runtimes/programs/*.java {0}/servers/programs/Locks.java", programs.display());
    let script =
        format!("hotwait record -- sh -c 'for round in 1 2; do {bin}javac -d . {files}; done'");
    let cpu = lab.recorded(lab.shell(&script).ok()).folded("cpu");
    cpu.assert_share(20, "start_thread .. com.sun.tools.javac.Main.main*");
    let faulty = ["[incomplete:*", "[unknown~*", "[anonymous~*"].map(|it| cpu.weight(it));
    assert!(100 * faulty.iter().sum::<u64>() <= 2 * cpu.total(), "{faulty:?} of {}", cpu.total());
}

#[pinned_test]
fn a_running_program_has_whole_stacks_with_inlined_methods_and_lines_in_each_tier() {
    assert_tiers(USUAL);
}

#[pinned_test]
fn no_method_gets_the_name_of_one_that_had_its_place() {
    assert_churn(USUAL);
}

#[pinned_test]
fn collections_have_their_total_and_longest_and_are_the_cause_of_waits() {
    assert_collections(USUAL);
}

#[pinned_test]
fn the_stacks_of_a_launched_compiler_reach_their_roots() {
    assert_compiler(USUAL);
}

#[parallel_test]
fn waits_that_end_with_the_process_have_their_names() {
    let lab = lab();
    compile(&lab, USUAL, "Quitter.java");
    // A probe can't read those pages of the shared archive that nothing has touched.
    let waits =
        lab.record("-- java -Xshare:off -cp . Quitter").folded("off-cpu").only("JVM_Sleep*");
    let dozed_us =
        waits.weight("start_thread .. Quitter.run() Quitter.doze() java.lang.Thread.sleep*");
    assert!(dozed_us > 150_000, "{dozed_us} of {}", waits.total());
}

#[parallel_test]
fn a_host_has_the_frames_of_a_container_with_its_own_users_and_so_do_stack_copies() {
    let lab = lab();
    compile(&lab, USUAL, "Shop.java");
    for flags in ["", "--unwind user -F 199"] {
        let done = leaving_nothing(
            &lab,
            &format!(
                "unshare -Urpfm --kill-child java -Xbatch {OPTIONS} Shop 60000 >out & await grep -q ready out
                hotwait doctor -p $(cat /proc/$!/task/$!/children); hotwait record -d 0.7 {flags}; kill -9 $!; rm out"
            ),
        );
        assert!(done.stdout.contains("can be read (HotSpot "), "{done:#?}");
        let cpu = lab.recorded(done).folded("cpu").only("Shop.addUp*");
        cpu.assert_share(95, &format!("start_thread .. Shop.main* Shop.serve* {CALLS}"));
    }
}

/// `cargo xtask matrix runtimes` runs these.
mod other_versions {
    use super::*;

    fn each(check: fn(&str)) {
        for version in [8, 11, 21, 25] {
            println!("JDK {version}");
            check(&format!("{}/bin/", runtime(&format!("openjdk-{version}")).display()));
        }
    }

    #[pinned_test]
    fn a_running_program_has_whole_stacks_with_inlined_methods_and_lines_in_each_tier() {
        each(assert_tiers);
    }

    #[pinned_test]
    fn no_method_gets_the_name_of_one_that_had_its_place() {
        each(assert_churn);
    }

    #[pinned_test]
    fn collections_have_their_total_and_longest_and_are_the_cause_of_waits() {
        each(assert_collections);
    }

    #[pinned_test]
    fn the_stacks_of_a_launched_compiler_reach_their_roots() {
        each(assert_compiler);
    }
}
