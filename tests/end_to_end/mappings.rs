//! Code in unusual places, and in very many.

use hotwait_test_macros::{parallel_test, pinned_test};
use hotwait_tests::{Lab, Recorded, number};

const MAIN: &str = "^ mapper _start .. main";

/// With the peak of the recorder and its workers, in megabytes.
fn record<'a>(lab: &'a Lab, arguments: &str) -> (Recorded<'a>, u64) {
    let (run, peak) = lab.run_with_peak(&format!("hotwait record {arguments}"));
    (lab.recorded(run), peak >> 20)
}

#[pinned_test]
fn thousands_of_pieces_of_compiled_code_take_little_memory_and_are_unwound_in_the_kernel() {
    let lab = Lab::default();
    let (recorded, peak) = record(&lab, "-- mapper pieces 20000");
    assert!(peak < 120, "{peak} MB");
    let through = recorded.folded("cpu").only("[anonymous~code]*");
    through.assert_share(100, &format!("{MAIN} pieces [anonymous~code]* leaf"));
    let in_kernel = number(&recorded.json("summary")["samples"]["unwound_in_kernel"]);
    assert!(in_kernel * 2 > through.total(), "{:#?}", recorded.run);
}

#[pinned_test]
fn so_do_thousands_of_mappings_of_files() {
    let lab = Lab::default();
    let (recorded, peak) = record(&lab, "-- mapper views 10000");
    assert!(peak < 120, "{peak} MB");
    recorded.folded("cpu").only("leaf").assert_share(90, &format!("{MAIN} views leaf"));
}

#[parallel_test]
fn a_return_address_between_the_pieces_is_no_frame() {
    let lab = Lab::default();
    for unwind in ["auto", "user"] {
        let cpu =
            lab.record(&format!("--unwind {unwind} -- mapper astray 1000000000")).folded("cpu");
        cpu.assert_share(80, "^ mapper [incomplete:~no~unwind~info] [anonymous~code]*");
        cpu.assert_none("[anonymous~code]* [anonymous~code]*");
    }
}

#[pinned_test]
fn code_that_is_copied_to_its_own_address_keeps_its_names_and_rules() {
    let lab = Lab::default();
    let path = format!("{MAIN} moved outer inner leaf");
    lab.record("-- mapper moved 500").folded("cpu").only("leaf").assert_share(98, &path);
    let mut running = lab.start("mapper moved 60000");
    running.await_line("ready");
    let attached = lab.record(&format!("-d 0.3 -p {}", running.pid()));
    attached.folded("cpu").assert_share(100, &path);
}

#[pinned_test]
fn other_code_in_its_place_has_neither() {
    let lab = Lab::default();
    let cpu = lab.record("-- mapper replaced 1500").folded("cpu");
    cpu.only("leaf").assert_share(100, &format!("{MAIN} replaced [anonymous~code]* leaf"));
}

/// The libraries of rustc have millions of rows, and its stacks are deep.
#[test]
fn no_stack_is_given_up_while_its_table_is_built() {
    let lab = Lab::default();
    let source = hotwait_tests::source("tests/workloads/sync.rs");
    let compile = format!("{} -O -g --edition=2024 {}", env!("RUSTC"), source.display());
    let cpu = lab.record(&format!("-- {compile}")).folded("cpu --comm rustc");
    let incomplete = cpu.only("[incomplete:*");
    assert!(cpu.total() > 100 && incomplete.total() * 50 <= cpu.total(), "{incomplete}");
}

/// Without a build id, as on kernels that aren't asked for one, a file is known by its inode.
#[parallel_test]
fn a_program_that_ended_unseen_is_found_on_an_overlay_and_not_taken_for_its_successor() {
    let lab = Lab::default();
    let recorded = lab.recorded(lab.isolated(
        "mkdir layers both; mount -t tmpfs none layers; mkdir layers/upper layers/work lower
        for it in lower/kept rewritten remade; do cp $(command -v brief-no-id) $it; done
        mount -t overlay none -o lowerdir=lower,upperdir=layers/upper,workdir=layers/work,xino=on both
        record -F 499 --no-waits; kill -STOP $recorder
        both/kept 40; ./rewritten 40; ./remade 40
        cp $(command -v busy-no-id) rewritten; rm remade; cp -p $(command -v busy-no-id) remade
        kill -CONT $recorder; stop",
    ));
    let cpu = recorded.folded("cpu");
    cpu.only("^ kept").assert_share(50, "main brief_work");
    for name in ["rewritten", "remade"] {
        cpu.only(&format!("^ {name}")).assert_share(50, &format!("{name}+0x*"));
    }
}
