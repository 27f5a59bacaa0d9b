use super::managed::{assert_line, assert_own_names, assert_pauses, attach};
use super::{copy_source, lab, leaving_nothing, line_of};
use hotwait_test_macros::{parallel_test, pinned_test};
use hotwait_tests::runtime;

const USUAL: &str = "node";
/// Otherwise it may be in any tier when the recording starts.
const OPTIMIZED: &str = "--no-concurrent-recompilation";

fn assert_tiers(node: &str) {
    let lab = lab();
    let text = copy_source(&lab, "shop.cjs");
    // Node 18 lacks this tier, and in Node 24 it keeps no positions.
    let has_maglev = lab.run(&format!("{node} --no-maglev -e 0")).status == 0;
    let no_maglev = if has_maglev { "--no-maglev" } else { "" };
    for (tier, calls) in [
        ("--no-opt --no-sparkplug", "checkOut~(shop.cjs:8) addUp~(shop.cjs:3)"),
        ("--no-opt --always-sparkplug", "checkOut~(shop.cjs:8)_[j] addUp~(shop.cjs:3)_[j]"),
        (OPTIMIZED, "checkOut~(shop.cjs:8)_[* addUp~(shop.cjs:3)_[i]"),
    ] {
        let recorded = attach(&lab, &format!("{node} {no_maglev} {tier} shop.cjs 60000"), "-d 0.6");
        let (cpu, main) =
            (recorded.folded("cpu"), "_start .. node::Start* .. serve~(shop.cjs:20)*");
        cpu.assert_share(70, "addUp*");
        cpu.only("addUp*")
            .assert_share(95, &format!("{main} {calls} .. v8::internal::Builtin_JsonParse*"));
        let line = |comment| ("/shop.cjs", line_of(&text, comment));
        assert_line(&recorded, "checkOut", line("// calls addUp"), 90);
        assert_line(&recorded, "addUp", line("// parses"), 90);
        let naps = recorded.folded("off-cpu").only("nap~(*");
        naps.assert_share(99, &format!("{main} nap~(shop.cjs:16)* .. schedule_[k]"));
    }
    let cpu =
        attach(&lab, &format!("{node} {no_maglev} shop.cjs 60000 worker"), "-d 0.5").folded("cpu");
    cpu.assert_share(
        50,
        "start_thread .. node::worker::Worker::Run* .. checkOut~(shop.cjs:8)* addUp~(*",
    );
}

fn assert_churn(node: &str) {
    let lab = lab();
    copy_source(&lab, "churn.cjs");
    let command =
        format!("{node} --expose-gc --compact-on-every-full-gc {OPTIMIZED} churn.cjs 60000");
    assert_own_names(&attach(&lab, &command, "-d 2"), "left~(*", "right~(*");
}

fn assert_collections(node: &str) {
    let lab = lab();
    copy_source(&lab, "garbage.cjs");
    assert_pauses(&lab, &format!("{node} --expose-gc garbage.cjs"));
}

#[pinned_test]
fn a_running_program_has_whole_stacks_with_inlined_functions_and_lines_in_each_tier() {
    assert_tiers(USUAL);
}

#[pinned_test]
fn no_function_gets_the_name_of_one_that_had_its_place() {
    assert_churn(USUAL);
}

#[pinned_test]
fn collections_have_their_total_and_longest() {
    assert_collections(USUAL);
}

/// Its unwind table is not there when it starts, and may not be when it has ended.
#[parallel_test]
fn a_short_program_that_a_script_starts_has_its_names() {
    let lab = lab();
    copy_source(&lab, "shop.cjs");
    let done = leaving_nothing(&lab, "hotwait record -F 299 -- sh -c 'node shop.cjs 100; true'");
    let cpu = lab.recorded(done).folded("cpu").only("v8::internal::Builtin_JsonParse*");
    cpu.assert_share(80, "node::Start* .. (anonymous)~(shop.cjs:1) serve~(shop.cjs:20)*");
}

/// `cargo xtask matrix runtimes` runs these.
mod other_versions {
    use super::*;

    fn each(check: fn(&str)) {
        for version in [18, 22, 24, 25, 26] {
            println!("Node {version}");
            check(&format!("{}/bin/node", runtime(&format!("nodejs-{version}")).display()));
        }
    }

    #[pinned_test]
    fn a_running_program_has_whole_stacks_with_inlined_functions_and_lines_in_each_tier() {
        each(assert_tiers);
    }

    #[pinned_test]
    fn no_function_gets_the_name_of_one_that_had_its_place() {
        each(assert_churn);
    }

    #[pinned_test]
    fn collections_have_their_total_and_longest() {
        each(assert_collections);
    }
}
