use super::{assert_no_advice, copy_source, lab, leaving_nothing, with_own_tmp};
use hotwait_test_macros::{parallel_test, pinned_test};

const NO_LOG: &str = "find . -name 'isolate*' | sed s/^/left:/";

#[pinned_test]
fn compiled_and_interpreted_functions_have_their_names() {
    let lab = lab();
    copy_source(&lab, "shop.cjs");
    let script = format!(
        "NODE_OPTIONS=--title=kept hotwait record -- node --no-turbo-inlining shop.cjs 800; {NO_LOG}"
    );
    let recorded = lab.recorded(leaving_nothing(&lab, &script));
    assert_eq!(recorded.run.stdout, "ready kept\n");
    assert_no_advice(&recorded.run);
    let chain = "_start .. node::Start* .. serve~(shop.cjs:17)* checkOut~(shop.cjs:9)* addUp~(shop.cjs:3)_[j]";
    recorded.folded("cpu").only("addUp*").assert_share(85, chain);
    let naps = recorded.folded("off-cpu").only("nap~(*");
    naps.assert_share(99, "node::Start* .. serve~(* nap~(shop.cjs:13)* .. schedule_[k]");

    let script = "hotwait record -- node --no-opt --no-sparkplug --no-maglev shop.cjs 500";
    let cpu = lab.recorded(leaving_nothing(&lab, script)).folded("cpu").only("serve~(*");
    cpu.assert_share(
        90,
        "node::Start* .. serve~(shop.cjs:17) checkOut~(shop.cjs:9) addUp~(shop.cjs:3)",
    );
}

#[parallel_test]
fn the_files_that_the_user_asked_for_stay() {
    let lab = lab();
    copy_source(&lab, "shop.cjs");
    for script in [
        "hotwait record -- node --prof shop.cjs 50; rm isolate-*.log; test ! -e /tmp/perf-*.map",
        "hotwait record -- node --perf-basic-prof shop.cjs 50; rm /tmp/perf-*.map",
        "hotwait record -- env NODE_OPTIONS='--perf-basic-prof --interpreted-frames-native-stack' \
            node shop.cjs 50; rm /tmp/perf-*.map",
        "NODE_OPTIONS=--perf-basic-prof hotwait record -- node shop.cjs 50; rm /tmp/perf-*.map",
    ] {
        with_own_tmp(&lab, script).ok();
    }
}

#[pinned_test]
fn without_the_environment_one_line_names_the_flag() {
    let lab = lab();
    copy_source(&lab, "shop.cjs");
    let done = leaving_nothing(
        &lab,
        "hotwait record --no-jit-env --jit-attach -- sh -c 'node shop.cjs 1500; env'
        node shop.cjs 60000 >out & await grep -q ready out; hotwait doctor -p $!; kill $!",
    );
    assert!(
        !["NODE_OPTIONS", "JAVA_TOOL", "DOTNET_Perf"].iter().any(|it| done.stdout.contains(it))
    );
    for said in [&done.stdout, &done.stderr] {
        assert_eq!(said.matches("start it with --perf-basic-prof").count(), 1, "{done:#?}");
    }
    lab.recorded(done).folded("cpu").assert_share(30, "node::Start* .. [anonymous~code]_[j]");
}
