use super::line_of;
use super::scripts::{Shop, condas};
use hotwait_test_macros::parallel_test;
use hotwait_tests::Lab;

const SHOP: Shop = Shop {
    language: "Perl",
    file: "shop.pl",
    main: "<main>",
    methods: "Shop::",
    add_up: "Shop::add_up",
    packs: "*deflate",
    called_back: "Perl_pp_entersub * Shop::__ANON__~(shop.pl:*) Größe::of~(shop.pl:*)",
};
/// It is stripped.
const DEBIANS: &str = "/usr/bin/perl";

#[parallel_test]
fn frames_are_interleaved_with_the_native_ones() {
    ["auto", "user"].iter().for_each(|it| SHOP.assert_interleaved(DEBIANS, it));
}

/// It needs no module, so that a guest with an older kernel can run it.
#[test]
fn subs_are_named_while_they_run_wait_and_stay_stuck() {
    let lab = Lab::default();
    let program = "sub work { $sum += $_ * $_ for 1 .. 2000 }
        sub nap { select undef, undef, undef, 0.02 }
        sub stuck { $| = 1; print qq(ready\\n); sleep 600 }
        stuck() if @ARGV; sleep 1; until ((times)[0] > 0.4) { work() for 1 .. 20; nap() if $naps++ < 5 }";
    std::fs::write(lab.path("bare.pl"), program).unwrap();
    let recorded = lab.record("-F 299 -- perl bare.pl");
    let works = "__libc_start_main* .. <main>~(bare.pl:4) main::work~(bare.pl:1)";
    recorded.folded("cpu").only("Perl_pp_multiply").assert_share(100, works);
    recorded.folded("off-cpu").only("Perl_pp_sselect").assert_share(100, "main::nap~(bare.pl:2)");
    let mut stuck = lab.start("perl bare.pl stuck");
    stuck.await_line("ready");
    let waits = lab.record(&format!("-p {} -d 0.3", stuck.pid())).folded("off-cpu");
    waits.assert_share(99, "<main>~(bare.pl:4) main::stuck~(bare.pl:3) .. [wait:sleep]");
}

#[test]
fn new_code_and_forks_have_their_own_names() {
    SHOP.assert_new_code_has_its_own_names(DEBIANS);
    SHOP.assert_forks_keep_their_names(DEBIANS);
}

#[parallel_test]
fn deep_recursion_keeps_its_innermost_frames() {
    SHOP.assert_deep_recursion_keeps_its_leaf(DEBIANS);
}

#[parallel_test]
fn a_process_that_waits_already_needs_no_restart() {
    SHOP.assert_waiting_process_is_read(DEBIANS);
}

#[parallel_test]
fn formats_deferred_blocks_and_patterns_have_frames() {
    let (lab, text) = SHOP.lab();
    let cpu = SHOP.record(&lab, DEBIANS, "corners 0.4").folded("cpu");
    let writes = format!(
        "Shop::corners~(shop.pl:{}) <format>~(* Shop::add_up~(*",
        line_of(&text, "# writes")
    );
    cpu.only("Shop::add_up~(*").assert_share(100, &writes);
    cpu.only("Größe*").assert_share(97, &format!("<defer>~(* Shop::sort~(* {}", SHOP.called_back));
    let cpu = SHOP.cpu(DEBIANS, "pattern 0.3");
    // Perl also multiplies as it compiles a module.
    cpu.only("Perl_pp_match .. Perl_pp_multiply")
        .assert_share(100, "<main>~(* Perl_pp_match .. <eval>~(* Shop::hog~(*");
}

#[parallel_test]
fn a_thread_has_only_its_own_frames() {
    assert_threads(DEBIANS);
}

fn assert_threads(perl: &str) {
    let cpu = SHOP.cpu(perl, "threads 0.5").only("Shop::add_up~(*");
    let sorts = "Perl_call_sv Shop::in_thread~(* Perl_pp_sort .. <sort>~(shop.pl:*) Shop::guarded~(* Shop::add_up~(*";
    cpu.assert_share(99, &format!("start_thread .. {sorts}"));
    cpu.assert_none("<main>*");
    cpu.assert_none("Perl_runops*");
}

/// `cargo xtask matrix runtimes` runs these.
mod other_versions {
    use super::*;
    use crate::runtimes::scripts::debian_13s;

    #[test]
    fn frames_are_walked() {
        for perl in ["perl-5.32", "perl-5.44"].map(condas) {
            SHOP.assert_interleaved(&perl, "auto");
            SHOP.assert_new_code_has_its_own_names(&perl);
            assert_threads(&perl);
        }
    }

    /// It is stripped, and does not export its operators' functions.
    #[test]
    fn frames_are_walked_without_native_names() {
        let called_back = "perl+0x* Util.so+0x* Shop::__ANON__~(shop.pl:*) Größe::of~(shop.pl:*)";
        Shop { called_back, ..SHOP }.assert_interleaved(&debian_13s("perl"), "auto");
        SHOP.assert_new_code_has_its_own_names(&debian_13s("perl"));
    }
}
