use super::line_of;
use super::scripts::{Shop, condas};
use hotwait_test_macros::parallel_test;

const SHOP: Shop = Shop {
    language: "PHP",
    file: "shop.php",
    main: "{main}",
    methods: "Shop::",
    add_up: "Shop::add_up",
    // Not MD5, which PHP runs as it starts.
    packs: "PHP_SHA1Update",
    called_back: "array_map .. zend_call_function Shop::{closure}~(shop.php:*) Größe::of~(shop.php*",
};
/// It is stripped.
const DEBIANS: &str = "/usr/bin/php8.2";
/// OPcache leaves a file alone while that is new.
const OPCACHE: &str = "-d opcache.enable_cli=1 -d opcache.file_update_protection=0";

fn usual() -> [String; 2] {
    [DEBIANS.into(), condas("php-8.5")]
}

#[parallel_test]
fn frames_are_interleaved_with_the_native_ones() {
    SHOP.assert_interleaved(DEBIANS, "auto");
    SHOP.assert_interleaved(&format!("{DEBIANS} {OPCACHE} -d opcache.jit=off"), "user");
    SHOP.assert_interleaved(&condas("php-8.5"), "auto");
}

#[parallel_test]
fn the_jits_code_is_unwound() {
    usual().iter().for_each(|php| assert_jit(php));
}

fn assert_jit(php: &str) {
    for mode in ["tracing", "function"] {
        let command =
            format!("{php} {OPCACHE} -d opcache.jit={mode} -d opcache.jit_buffer_size=16M");
        let (lab, _) = SHOP.lab();
        std::fs::write(lab.path("status.php"), "<?php echo opcache_get_status()['jit']['on'];")
            .unwrap();
        assert_eq!(lab.run(&format!("{command} status.php")).ok().stdout, "1");
        SHOP.assert_jit_code_is_unwound(&command);
    }
}

#[test]
fn new_code_has_its_own_names() {
    SHOP.assert_new_code_has_its_own_names(DEBIANS);
    let (lab, text) = SHOP.lab();
    let cpu = SHOP.record(&lab, DEBIANS, "evaluated 0.3").folded("cpu");
    for (comment, callee) in [("first", "add_up"), ("second", "pack")] {
        let path = format!("{{main}}~(shop.php({})* Shop::{callee}~(*", line_of(&text, comment));
        cpu.only(&format!("Shop::{callee}~(*")).assert_share(100, &path);
    }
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
fn a_generator_stands_under_its_caller_and_a_fiber_has_a_root() {
    for php in usual() {
        let cpu = SHOP.cpu(&php, "coroutines 0.5");
        let generates = "{main}~(* Shop::coroutines~(* .. Shop::packs~(* Shop::pack~(*";
        cpu.only(SHOP.packs).assert_share(100, generates);
        let in_fiber = cpu.only("Shop::add_up~(*");
        in_fiber.assert_share(
            99,
            "zend_call_function Shop::{closure}~(* Shop::in_fiber~(* Shop::add_up~(*",
        );
        in_fiber.assert_none("[incomplete*");
        in_fiber.assert_none("{main}*");
    }
}

/// `cargo xtask matrix runtimes` runs these.
mod other_versions {
    use super::*;
    use crate::runtimes::scripts::debian_13s;

    fn with_jit() -> [String; 3] {
        [condas("php-8.0"), condas("php-8.1"), debian_13s("php8.4")]
    }

    #[parallel_test]
    fn frames_are_interleaved_with_the_native_ones() {
        for php in with_jit().into_iter().chain([condas("php-7.4")]) {
            SHOP.assert_interleaved(&php, "auto");
            SHOP.assert_interleaved(&format!("{php} -d zend_extension=opcache {OPCACHE}"), "auto");
        }
    }

    #[parallel_test]
    fn the_jits_code_is_unwound() {
        with_jit().iter().for_each(|php| assert_jit(&format!("{php} -d zend_extension=opcache")));
    }
}
