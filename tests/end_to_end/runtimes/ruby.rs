use super::scripts::{Shop, condas};
use hotwait_test_macros::{parallel_test, pinned_test};
use hotwait_tests::{assert_near, number};

const SHOP: Shop = Shop {
    language: "Ruby",
    file: "shop.rb",
    main: "<main>",
    methods: "Shop#",
    add_up: "Books#add_up",
    packs: "deflate",
    called_back: "Array#sort_by! .. block~in~Shop#sort~(shop.rb:*) Größe.of~(shop.rb:*)",
};
/// It is stripped.
const DEBIANS: &str = "/usr/bin/ruby";

fn usual() -> [String; 2] {
    [DEBIANS.into(), condas("ruby-4.0")]
}

#[parallel_test]
fn frames_are_interleaved_with_the_native_ones() {
    SHOP.assert_interleaved(DEBIANS, "auto");
    ["auto", "user"].iter().for_each(|it| SHOP.assert_interleaved(&condas("ruby-4.0"), it));
}

#[parallel_test]
fn yjits_code_is_unwound() {
    usual().iter().for_each(|ruby| assert_yjit(ruby));
}

fn assert_yjit(ruby: &str) {
    SHOP.assert_jit_code_is_unwound(&format!("{ruby} --yjit --yjit-call-threshold=2"));
}

#[pinned_test]
fn stacks_are_unwound_in_the_kernel_while_yjit_compiles() {
    let (lab, _) = SHOP.lab();
    let ruby = condas("ruby-4.0");
    let mut shop =
        lab.start(&format!("{ruby} --yjit --yjit-call-threshold=1 shop.rb compiles 600"));
    shop.await_line("ready");
    let recorded = lab.record(&format!("-p {} -d 0.5", shop.pid()));
    recorded.folded("cpu").assert_share(98, "__libc_start_main* .. Shop#compiles~(*");
    let samples = &recorded.json("summary")["samples"];
    assert!(20 * number(&samples["unwound_from_copies"]) < number(&samples["total"]), "{samples}");
}

#[test]
fn new_code_and_forks_have_their_own_names() {
    for ruby in usual() {
        SHOP.assert_new_code_has_its_own_names(&ruby);
        SHOP.assert_forks_keep_their_names(&ruby);
    }
}

#[parallel_test]
fn a_label_that_is_not_its_methods_takes_no_class() {
    let cpu = SHOP.cpu(&condas("ruby-4.0"), "evaluated 0.3");
    cpu.only("Shop#hog~(*")
        .assert_share(100, "Shop#evaluated~(* Kernel#eval .. <compiled>~(* Shop#hog~(*");
}

#[parallel_test]
fn a_long_method_has_its_lines_throughout() {
    let (lab, _) = SHOP.lab();
    // Its table of lines has several blocks, and is longer than what the probe copies.
    let line =
        |number| if [3, 40, 700].contains(&number) { "sleep 0.1\n" } else { "sum = sum.succ\n" };
    let body = String::from_iter((2..800).map(line));
    std::fs::write(lab.path("long.rb"), format!("def long(sum)\n{body}end\nlong(0); sleep 0.5"))
        .unwrap();
    for ruby in usual() {
        let sleeps = lab
            .record(&format!("-- {ruby} long.rb"))
            .folded("off-cpu --wait sleep")
            .only("Object#long~(*");
        for number in [3, 40, 700] {
            sleeps.assert_share(25, &format!("Object#long~(long.rb:{number}) Kernel#sleep"));
        }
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
fn a_thread_and_a_fiber_each_have_a_root() {
    usual().iter().for_each(|ruby| assert_threads(ruby, "start_thread"));
}

fn assert_threads(ruby: &str, root: &str) {
    let (lab, _) = SHOP.lab();
    let recorded = SHOP.record(&lab, ruby, "threads 0.5");
    let cpu = recorded.folded("cpu");
    let in_thread = format!("{root} .. block~in~Shop#threads~(* Shop#in_thread~(* Shop#pack~(*");
    cpu.only("deflate").assert_share(99, &in_thread);
    let in_fiber = cpu.only("Books#add_up~(*");
    in_fiber.assert_share(
        99,
        "block~in~Shop#in_thread~(* Kernel#loop* .. Shop#in_fiber~(* Books#add_up~(*",
    );
    in_fiber.assert_none("[incomplete*");
    in_fiber.assert_none("*Shop#threads*");
    recorded.folded("off-cpu --wait join").assert_share(99, "Shop#threads~(* Thread#join");
}

#[pinned_test]
fn a_wait_for_the_gvl_is_a_lock_with_its_holder() {
    usual().iter().for_each(|ruby| assert_gvl_waits(ruby));
}

fn assert_gvl_waits(ruby: &str) {
    let (lab, _) = SHOP.lab();
    let recorded = SHOP.record(&lab, ruby, "gvl 1");
    let waits = recorded.folded("off-cpu").only("Shop#serve~(*");
    let late = waits.weight("[wait:gil]") + waits.weight("[runnable]");
    assert_near("the time behind the GVL", late, recorded.measured("late"), 15);
    let wakers = recorded.folded("wakers --wait gil").only("Shop#serve~(* .. --");
    wakers.assert_share(95, "-- .. block~in~Shop#gvl~(shop.rb:*) .. ruby* $");
    let lock = &recorded.json("locks")["locks"][0];
    assert_eq!((&lock["name"], &lock["kind"]), (&"GIL".into(), &"gil".into()));
    assert!(lock["holders"][0]["place"].as_str().unwrap().contains("add_up"), "{lock}");

    let waits = SHOP.record(&lab, ruby, "queue 0.5").folded("off-cpu").only("[wait:*");
    waits.only("Thread::Queue#pop*").assert_share(90, "[wait:condvar]");
    waits.only("Kernel#sleep").assert_share(90, "[wait:sleep]");
}

#[test]
fn a_thread_that_yields_waits_for_the_gvl() {
    usual().iter().for_each(|ruby| assert_yields(ruby));
}

fn assert_yields(ruby: &str) {
    let (lab, _) = SHOP.lab();
    let recorded = lab.record(&format!("--wait-threshold 0 -- {ruby} shop.rb yields 0.5"));
    let waits = recorded.folded("off-cpu").only("Thread.pass .. [wait:*");
    // Ruby's timer thread has a lock too, which a thread takes as it starts to run.
    waits.assert_share(97, "[wait:gil]");
    waits.assert_none("[wait:condvar]");
}

#[test]
fn a_wait_for_a_mutex_is_a_lock_with_its_holder() {
    usual().iter().for_each(|ruby| assert_mutex_waits(ruby));
}

fn assert_mutex_waits(ruby: &str) {
    let locks = SHOP.record(&SHOP.lab().0, ruby, "mutex 0.5").json("locks");
    let lock = &locks["locks"][0];
    assert_eq!(lock["kind"], "mutex", "{locks}");
    assert!(lock["name"].as_str().unwrap().starts_with("Shop#audit (shop.rb:"), "{lock}");
    assert!(lock["holders"][0]["place"].as_str().unwrap().contains("Shop#book"), "{lock}");
}

#[parallel_test]
fn a_build_that_fails_its_check_has_native_stacks_and_one_warning() {
    let (lab, _) = SHOP.lab();
    // It claims a version whose control frames are shorter.
    let library = std::fs::read("/usr/lib/x86_64-linux-gnu/libruby-3.1.so.3.1").unwrap();
    let claims = regex::bytes::Regex::new(r"\x003\.1\.(\d)\x00")
        .unwrap()
        .replace_all(&library, b"\x003.4.$1\x00");
    std::fs::write(lab.path("libruby-3.1.so.3.1"), claims).unwrap();
    let recorded =
        lab.record(&format!("-- env LD_LIBRARY_PATH=. {DEBIANS} --disable-gems shop.rb mixed 0.3"));
    assert_eq!(recorded.run.stderr.matches("only native frames").count(), 1, "{:#?}", recorded.run);
    let cpu = recorded.folded("cpu");
    cpu.only("deflate").assert_share(99, "__libc_start_main* .. rb_vm_exec .. deflate");
    ["*#*", "*.rb*", "[unknown~Ruby*"].into_iter().for_each(|it| cpu.assert_none(it));
}

/// `cargo xtask matrix runtimes` runs these.
mod other_versions {
    use super::*;
    use crate::runtimes::scripts::debian_13s;

    fn others() -> Vec<String> {
        let condas = ["3.1", "3.2", "3.3", "3.4", "4.0.5"].map(|it| condas(&format!("ruby-{it}")));
        condas.into_iter().chain([debian_13s("ruby")]).collect()
    }

    #[test]
    fn frames_are_walked() {
        for ruby in others() {
            SHOP.assert_interleaved(&ruby, "auto");
            SHOP.assert_new_code_has_its_own_names(&ruby);
            // Debian 13's libc has no debug file here.
            let root =
                if ruby == debian_13s("ruby") { "^ * libc.so.6+0x*" } else { "start_thread" };
            assert_threads(&ruby, root);
            assert_yields(&ruby);
            assert_mutex_waits(&ruby);
        }
    }

    #[parallel_test]
    fn yjits_code_is_unwound() {
        ["ruby-3.1", "ruby-3.3", "ruby-3.4"].iter().for_each(|it| assert_yjit(&condas(it)));
        assert_yjit(&debian_13s("ruby"));
    }

    #[pinned_test]
    fn a_wait_for_the_gvl_is_a_lock_with_its_holder() {
        others().iter().for_each(|ruby| assert_gvl_waits(ruby));
    }
}
