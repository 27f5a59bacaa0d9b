use super::{copy_source, line_of, places};
use hotwait_test_macros::{parallel_test, pinned_test};
use hotwait_tests::{Lab, assert_near, list, number, runtime};

/// It is stripped.
const DEBIANS: &str = "/usr/bin/python3";
const NEWEST: u32 = 15;

fn in_folder(name: &str) -> String {
    runtime(name).join("bin/python").to_str().unwrap().to_owned()
}

fn condas(minor: u32) -> String {
    in_folder(&format!("python-3.{minor}"))
}

fn usual() -> Vec<String> {
    vec![DEBIANS.to_owned(), condas(NEWEST)]
}

fn older() -> Vec<String> {
    (11..NEWEST).map(condas).collect()
}

fn free_threaded(minor: u32) -> String {
    in_folder(&format!("python-freethreading-3.{minor}"))
}

#[parallel_test]
fn frames_are_interleaved_with_the_native_ones() {
    assert_interleaved(&[usual(), vec![free_threaded(14)]].concat(), &["auto", "user"]);
}

#[parallel_test]
fn frames_that_each_have_a_native_one_are_interleaved_too() {
    assert_interleaved_one_by_one(&condas(10), &["auto", "user"]);
}

/// Until 3.10, a function's name lacks its class.
fn assert_interleaved_one_by_one(python: &str, unwinders: &[&str]) {
    let lab = Lab::default();
    let text = copy_source(&lab, "shop.py");
    for unwind in unwinders {
        let recorded = lab.record(&format!("--unwind {unwind} -- {python} -IS shop.py mixed 0.5"));
        let cpu = recorded.folded("cpu").only("mixed~(*");
        cpu.assert_share(99, "^ python* _start .. <module>~(shop.py:*) .. mixed~(shop.py:*)");
        let adds = format!("mixed~(* .. add_up~(shop.py:{})", line_of(&text, "# adds"));
        cpu.only("add_up~(*").assert_share(98, &adds);
        cpu.only("deflate").assert_share(100, "mixed~(* .. pack~(shop.py:*) .. deflate");
        let called_back = "sort~(* .. builtin_sorted .. <lambda>~(* .. __init__~(shop.py:*)";
        cpu.only("__init__~(*").assert_share(98, called_back);
        cpu.assert_none("_PyEval_EvalFrameDefault* .. mixed~(*");
        let naps = format!("mixed~(* .. nap~(shop.py:{})", line_of(&text, "# naps"));
        recorded.folded("off-cpu --wait poll").assert_share(99, &naps);
    }
}

#[parallel_test]
fn a_generator_that_only_delegates_has_no_native_frame() {
    let lab = Lab::default();
    copy_source(&lab, "shop.py");
    let cpu = lab.record(&format!("-- {} -IS shop.py thrown 0.3", condas(10))).folded("cpu");
    let path = "thrown~(* delegates~(* .. _gen_throw* .. catches~(* .. builtin_sorted .. hog~(*";
    cpu.only("hog~(*").assert_share(98, path);
}

#[parallel_test]
fn another_language_in_the_process_hides_nothing_of_python() {
    let lab = Lab::default();
    copy_source(&lab, "shop.py");
    let with_perl = format!("env LD_PRELOAD=libperl.so.5.36 {}", condas(11));
    let mut python = lab.start(&format!("{with_perl} -IS shop.py stuck 0"));
    python.await_line("ready");
    let recorded = lab.record(&format!("-p {} -d 0.3", python.pid()));
    recorded.folded("off-cpu").assert_share(99, "<module>~(* stuck~(shop.py:*)");
    assert_eq!(recorded.run.stderr.matches("also holds Python").count(), 1, "{:#?}", recorded.run);
}

#[parallel_test]
fn threads_without_a_gil_each_have_their_own_lines() {
    assert_own_lines(&free_threaded(14));
}

/// From 3.14 on, each runs its own copy of the instructions.
fn assert_own_lines(python: &str) {
    let lab = Lab::default();
    let text = copy_source(&lab, "shop.py");
    let recorded = lab.record(&format!("-- {python} -IS shop.py gil 0.5"));
    let adds = format!("Thread.run~(* hog~(* add_up~(shop.py:{})", line_of(&text, "# adds"));
    recorded.folded("cpu").only("add_up~(*").assert_share(98, &adds);
    recorded.folded("off-cpu").assert_none("[wait:gil]");
}

fn assert_interleaved(pythons: &[String], unwinders: &[&str]) {
    let lab = Lab::default();
    let text = copy_source(&lab, "shop.py");
    for (python, unwind) in
        pythons.iter().flat_map(|it| unwinders.iter().map(move |unwind| (it, unwind)))
    {
        let recorded = lab.record(&format!("--unwind {unwind} -- {python} -IS shop.py mixed 0.5"));
        let cpu = recorded.folded("cpu").only("mixed~(*");
        cpu.assert_share(99, "^ python* _start .. <module>~(shop.py:*) mixed~(shop.py:*)");
        let adds = format!("mixed~(* add_up~(shop.py:{})", line_of(&text, "# adds"));
        cpu.only("add_up~(*").assert_share(98, &adds);
        cpu.only("deflate").assert_share(100, "mixed~(* pack~(shop.py:*) .. deflate");
        // `sorted` is native, and calls back.
        let called_back = "sort~(* * * .. sort.<locals>.<lambda>~(* .. Größe.__init__~(shop.py:*)";
        cpu.only("Größe*").assert_share(100, called_back);
        cpu.assert_none("*(__init__*");
        let naps = format!(
            "mixed~(* nap~(shop.py:{}) .. *nanosleep .. [wait:sleep]",
            line_of(&text, "# naps")
        );
        recorded.folded("off-cpu --wait sleep").assert_share(99, &naps);
    }
}

#[pinned_test]
fn a_wait_for_the_gil_is_a_lock_with_its_holder() {
    assert_gil_waits(&[usual(), vec![condas(10)]].concat());
}

fn assert_gil_waits(pythons: &[String]) {
    let lab = Lab::default();
    let adds = format!("(shop.py:{})", line_of(&copy_source(&lab, "shop.py"), "# adds"));
    for python in pythons {
        let recorded = lab.record(&format!("-- {python} -IS shop.py gil 0.5"));
        let waits = recorded.folded("off-cpu").only("serve~(*");
        let late = waits.weight("[wait:gil]") + waits.weight("[runnable]");
        assert_near("the time behind the GIL", late, recorded.measured("late"), 15);
        let wakers = recorded.folded("wakers --wait gil").only("serve~(* .. --");
        // The holder's stack has native frames too where its own signal ended the wait, which grows
        // long if another process takes the CPU just then.
        let by_signal =
            wakers.weight("-- .. pthread_cond_signal .. hog~(shop.py:*) * .. *run~(* .. python* $");
        let by_timer = wakers.weight("-- .. hog~(shop.py:*) *run~(threading.py:*) .. python* $");
        assert!(
            by_timer > by_signal && (by_timer + by_signal) * 100 >= wakers.total() * 95,
            "{wakers}"
        );
        let lock = &recorded.json("locks")["locks"][0];
        assert_eq!((&lock["name"], &lock["kind"]), (&"GIL".into(), &"gil".into()));
        assert!(lock["releasers"][0]["place"].as_str().unwrap().ends_with(&adds), "{lock}");
    }
}

#[parallel_test]
fn a_function_is_one_row_and_its_lines_are_quoted() {
    let lab = Lab::default();
    let text = copy_source(&lab, "shop.py");
    let recorded = lab.record(&format!("-- {DEBIANS} -IS shop.py mixed 0.5"));
    let view = recorded.json("functions");
    let is_mixed = |it: &&serde_json::Value| it["name"].as_str().unwrap().starts_with("mixed");
    let rows: Vec<_> = list(&view["functions"]).iter().filter(is_mixed).collect();
    assert_eq!((rows.len(), &rows[0]["name"]), (1, &"mixed (shop.py)".into()));
    assert_eq!(number(&rows[0]["total"]), recorded.folded("cpu").weight("mixed~(*"));
    assert!(recorded.report("--view lines --source").stdout.contains("# adds"));
    assert!(places(&recorded).contains(&format!("nap (shop.py:{})", line_of(&text, "# naps"))));
}

#[test]
fn code_that_is_freed_and_processes_that_are_gone_keep_their_names() {
    let lab = Lab::default();
    copy_source(&lab, "shop.py");
    for python in [DEBIANS.into(), condas(NEWEST)] {
        let cpu = lab.record(&format!("-- {python} -IS shop.py generated 0.5")).folded("cpu");
        cpu.only("add_up~(*").assert_share(100, "via_add_up_* add_up~(*");
        cpu.only("pack~(*").assert_share(100, "via_pack_* pack~(*");
        let cpu = lab.record(&format!("-- {python} -IS shop.py forks 0.5")).folded("cpu");
        cpu.only("add_up~(*").assert_share(99, "_start .. forks~(shop.py:*) add_up~(shop.py:*)");
        cpu.only("PyEval_EvalCode").assert_share(98, "<module>~(*");
        cpu.assert_none("[unknown*");
    }
}

#[parallel_test]
fn deep_recursion_keeps_its_innermost_frames() {
    let lab = Lab::default();
    copy_source(&lab, "shop.py");
    let cpu = lab.record(&format!("-- {DEBIANS} -IS shop.py deep 0.3")).folded("cpu");
    cpu.only("hog~(*")
        .assert_share(100, "^ python* [incomplete:~too~deep] dive~(* .. dive~(* hog~(*");
}

#[parallel_test]
fn a_process_that_waits_already_needs_no_restart() {
    let lab = Lab::default();
    copy_source(&lab, "shop.py");
    let mut python = lab.start(&format!("{DEBIANS} -IS shop.py stuck 0"));
    python.await_line("ready");
    let doctor = lab.run(&format!("hotwait doctor -p {}", python.pid())).ok();
    assert!(doctor.stdout.contains("Python frames"), "{doctor:#?}");
    let waits = lab.record(&format!("-p {} -d 0.3", python.pid())).folded("off-cpu");
    waits.assert_share(99, "_start .. <module>~(* stuck~(shop.py:*) .. *read .. [wait:pipe]");
}

#[parallel_test]
fn an_unknown_version_has_native_stacks_and_one_warning() {
    let lab = Lab::default();
    copy_source(&lab, "shop.py");
    let recorded = lab.record(&format!("-- {} -IS shop.py mixed 0.3", condas(8)));
    assert_eq!(recorded.run.stderr.matches("only native frames").count(), 1, "{:#?}", recorded.run);
    let cpu = recorded.folded("cpu");
    cpu.only("deflate").assert_share(99, "_start .. _PyEval_EvalFrameDefault .. deflate");
    cpu.assert_none("*(shop.py*");
}

#[parallel_test]
fn a_second_copy_of_the_interpreter_hides_nothing() {
    let lab = Lab::default();
    let text = copy_source(&lab, "shop.py");
    let library = runtime("python-3.11").join("lib/libpython3.11.so");
    let loads = format!("import ctypes\nctypes.CDLL('{}')\n", library.display());
    std::fs::write(lab.path("shop.py"), loads + &text).unwrap();
    let cpu = lab.record(&format!("-- {DEBIANS} -IS shop.py mixed 0.3")).folded("cpu");
    cpu.only("deflate").assert_share(100, "mixed~(* pack~(*");
}

#[parallel_test]
fn a_sub_interpreters_frames_stand_under_those_of_the_thread_that_runs_it() {
    assert_sub_interpreters(&usual());
}

fn assert_sub_interpreters(pythons: &[String]) {
    let lab = Lab::default();
    copy_source(&lab, "tenants.py");
    for python in pythons {
        let cpu = lab.record(&format!("-- {python} -IS tenants.py")).folded("cpu");
        cpu.assert_share(50, "*_tenant~(*");
        let own = "_start .. <module>~(tenants.py:*) .. host~(* .. <module>~(<* own_tenant~(*";
        cpu.only("own_tenant~(*").assert_share(98, own);
        let lent = "Thread.run~(* .. host~(tenants.py:*) .. <module>~(<* lent_tenant~(*";
        cpu.only("lent_tenant~(*").assert_share(98, lent);
        cpu.assert_none("_start .. lent_tenant~(*");
    }
}

#[parallel_test]
fn a_greenlet_has_a_root_and_none_of_the_frames_of_another() {
    let lab = Lab::default();
    copy_source(&lab, "greenlets.py");
    let cpu = lab.record(&format!("-- {DEBIANS} -I greenlets.py")).folded("cpu");
    cpu.assert_share(60, "work~(*");
    cpu.only("work~(*").assert_share(99, "^ python* *inner_bootstrap* .. take_turns~(* work~(*");
}

/// `cargo xtask matrix runtimes` runs these.
mod other_versions {
    use super::*;

    #[parallel_test]
    fn frames_are_interleaved_with_the_native_ones() {
        assert_interleaved(&[older(), vec![free_threaded(13)]].concat(), &["auto"]);
        assert_interleaved_one_by_one(&condas(9), &["auto"]);
        assert_own_lines(&free_threaded(13));
    }

    #[pinned_test]
    fn a_wait_for_the_gil_is_a_lock_with_its_holder() {
        let with_gil = [13, 14].map(|it| format!("{} -X gil=1", free_threaded(it)));
        assert_gil_waits(&[older(), vec![condas(9)], with_gil.into()].concat());
    }

    #[parallel_test]
    fn a_sub_interpreters_frames_stand_under_those_of_the_thread_that_runs_it() {
        assert_sub_interpreters(&older());
    }
}
