//! Clock samples have complete, named stacks.

use hotwait_test_macros::{parallel_test, pinned_test};
use hotwait_tests::{Lab, assert_near, number};

const ROOT: &str = "^ * _start __libc_start_main .. main";

#[pinned_test]
fn samples_are_shared_out_as_the_time_was() {
    let lab = Lab::default();
    let recorded = lab.record("-F 499 -- busy split 2000");
    let cpu = recorded.folded("cpu");
    assert_near(
        "the samples",
        cpu.weight("main split"),
        recorded.measured("cpu_us") * 499 / 1_000_000,
        10,
    );
    let share = cpu.weight("split major") * recorded.measured("cpu_us") / cpu.weight("main split");
    assert_near("major's share", share, recorded.measured("major_us"), 5);
    let samples = &recorded.json("summary")["samples"];
    assert_eq!(number(&samples["total"]), cpu.total());
    assert_eq!(number(&samples["sampled"]), cpu.total() + number(&samples["lost"]));
}

/// What a process does before `main` takes long on an emulated CPU, and is left aside.
fn assert_complete(arguments: &str, leaf: &str, path: &str) {
    let lab = Lab::default();
    for unwind in ["auto", "user"] {
        let cpu = lab.record(&format!("-F 299 --unwind {unwind} -- {arguments}")).folded("cpu");
        cpu.assert_share(70, leaf);
        cpu.only(leaf).assert_share(100, &format!("{ROOT} {path}"));
    }
}

#[parallel_test]
fn through_the_c_library() {
    assert_complete("busy callback 600", "order", "callback tsearch .. order");
}

#[parallel_test]
fn through_signal_handlers_on_either_stack() {
    assert_complete("busy signalled 600", "leaf", "signalled raise .. on_signal leaf");
}

#[parallel_test]
fn through_a_realigned_frame() {
    assert_complete("busy realigned 600", "leaf", "realigned leaf");
}

#[parallel_test]
fn in_a_static_program() {
    assert_complete("busy-static plain 600", "leaf", "plain leaf");
}

#[parallel_test]
fn with_inlined_functions() {
    assert_complete("busy inlining 600", "compute_[i]", "inlining inner_inline_[i] compute_[i]");
}

#[parallel_test]
fn into_the_kernel() {
    assert_complete(
        "busy in_kernel 600",
        "*getrandom_[k]",
        "in_kernel getrandom .. do_syscall_64_[k] .. *getrandom_[k]",
    );
}

#[parallel_test]
fn through_the_vdso() {
    assert_complete("busy in_vdso 600", "clock_gettime *", "in_vdso .. clock_gettime *");
}

#[parallel_test]
fn through_plt_stubs() {
    let lab = Lab::default();
    let cpu = lab.record("-- busy in_stubs 1000").folded("cpu");
    cpu.only("toascii@plt").assert_share(100, &format!("{ROOT} in_stubs toascii@plt"));
}

#[parallel_test]
fn without_unwind_data_in_the_c_library() {
    let lab = Lab::default();
    for (scenario, path) in
        [("callback", "tsearch order"), ("signalled", "raise .. on_signal leaf")]
    {
        let cpu = lab.record(&format!("-F 299 -- busy-musl {scenario} 500")).folded("cpu");
        cpu.only("compute_[i]")
            .assert_share(100, &format!("^ busy-musl _start .. main {scenario} {path}"));
    }
}

#[parallel_test]
fn a_thousand_frames_deep_and_marked_beyond() {
    let lab = Lab::default();
    let deep = lab.record("-F 49 -- busy recurse 1010").folded("cpu").only("leaf");
    deep.assert_share(100, &format!("{ROOT} {}leaf", "recurse ".repeat(1010)));
    let deeper = lab.record("-F 49 -- busy recurse 5000").folded("cpu").only("leaf compute_[i] $");
    deeper.assert_share(
        100,
        &format!("^ busy [incomplete:~too~deep] {}leaf", "recurse ".repeat(1023)),
    );
}

#[parallel_test]
fn a_stripped_function_is_one_frame() {
    let lab = Lab::default();
    let cpu = lab.record("-F 299 -- busy-stripped plain 800").folded("cpu");
    let own = "busy-stripped+0x*";
    let in_leaf =
        cpu.only(&format!("^ busy-stripped {own} __libc_start_main .. {own} {own} {own} $"));
    let heaviest = in_leaf.stacks().map(|(_, weight)| weight).max().unwrap();
    assert!(heaviest * 10 > cpu.total() * 7, "{cpu}");
}

#[parallel_test]
fn frame_pointers_alone_say_where_they_end() {
    let lab = Lab::default();
    let with = lab.record("-F 299 --unwind fp -- busy-fp plain 500").folded("cpu");
    with.only("leaf compute_[i] $").assert_share(100, "main plain leaf");
    let without = lab.record("-F 299 --unwind fp -- busy plain 500").folded("cpu");
    without.only("leaf").assert_share(100, "^ busy [incomplete:~no~unwind~info] leaf");
}
