use super::{copy_source, line_of};
use hotwait_test_macros::parallel_test;
use hotwait_tests::{Go, Lab, Recorded, list, number};

fn record<'a>(lab: &'a Lab, go: &Go, arguments: &str) -> Recorded<'a> {
    go.build(lab, &format!("-o app {arguments}"));
    lab.record("-- ./app")
}

#[parallel_test]
fn a_stripped_program_has_names_lines_and_inlined_functions() {
    assert_names_when_stripped(&Go::debians());
}

fn assert_names_when_stripped(go: &Go) {
    let lab = Lab::default();
    let text = copy_source(&lab, "shop.go");
    for mode in ["exe", "pie"] {
        let recorded = record(&lab, go, &format!("-buildmode={mode} -ldflags='-s -w' shop.go"));
        let cpu = recorded.folded("cpu");
        let main = "^ app runtime.goexit runtime.main main.main";
        cpu.only("main.addUp").assert_share(99, &format!("{main} main.addUp"));
        cpu.only("main.addUp").assert_share(50, "main.addUp main.mix_[i]");
        // The clock is read on the thread's own stack, not the goroutine's.
        cpu.only("time.now").assert_share(95, &format!("{main} .. time.now"));
        assert!(cpu.weight("[incomplete:*") * 50 < cpu.total(), "{}", cpu.only("[incomplete:*"));
        cpu.assert_none("app+0x*");
        let naps = recorded.folded("off-cpu --wait sleep").only("main.nap");
        naps.assert_share(100, &format!("{main} main.nap syscall.Nanosleep .. do_nanosleep_[k]"));
        let lines = recorded.json("lines");
        let mixes = list(&lines["lines"]).iter().find(|it| it["function"] == "main.mix").unwrap();
        assert_eq!(number(&mixes["line"]), line_of(&text, "// mixes") as u64);
        assert_eq!(mixes["file"], lab.path("shop.go").to_str().unwrap());
    }
}

#[parallel_test]
fn a_new_thread_has_none_of_its_creators_frames() {
    let lab = Lab::default();
    copy_source(&lab, "threads.go");
    Go::debians().build(&lab, "-o app -ldflags='-s -w' threads.go");
    let starts = lab.record("-F 4999 -- ./app").folded("cpu").only("runtime.clone");
    let [parent, child] =
        ["runtime.newosproc .. runtime.clone", "^ app runtime.clone"].map(|it| starts.weight(it));
    assert!(parent > 0 && child > 0 && (parent + child) * 100 > starts.total() * 99, "{starts}");
}

#[parallel_test]
fn a_stack_goes_through_c_and_back() {
    assert_stacks_through_c(&Go::debians());
}

fn assert_stacks_through_c(go: &Go) {
    let lab = Lab::default();
    copy_source(&lab, "bridge.go");
    for flags in ["-ldflags=-w", "-buildmode=pie -ldflags='-w -extldflags=-fuse-ld=lld'"] {
        let cpu = record(&lab, go, &format!("{flags} bridge.go")).folded("cpu");
        let across = "^ app runtime.goexit runtime.main main.main .. runtime.cgocall runtime.asmcgocall .. across";
        cpu.only("spin").assert_share(98, &format!("{across} spin"));
        cpu.only("main.back*").assert_share(98, &format!("{across} back crosscall2 .. main.back*"));
    }
}

#[parallel_test]
fn its_calls_are_not_timed_and_its_heap_is_said_to_be_unseen() {
    let lab = Lab::default();
    copy_source(&lab, "shop.go");
    record(&lab, &Go::debians(), "shop.go");
    lab.run("hotwait record --time-calls main.addUp -- ./app")
        .assert(125, &["`main.addUp` can't be timed", "Go"]);
    lab.run("hotwait record --alloc -- ./app").assert(0, &["Go's own heap"]);
}

#[parallel_test]
fn work_on_the_system_stack_stands_under_its_goroutine() {
    assert_system_stack(&Go::debians());
}

fn assert_system_stack(go: &Go) {
    let lab = Lab::default();
    copy_source(&lab, "detours.go");
    for mode in ["exe", "pie"] {
        let cpu = record(&lab, go, &format!("-buildmode={mode} detours.go")).folded("cpu");
        let growth = "^ app runtime.goexit .. main.climb runtime.morestack runtime.newstack";
        cpu.only("runtime.copystack").assert_share(95, growth);
        let large = "main.hoard .. runtime.(*mheap).alloc runtime.systemstack";
        cpu.only("runtime.(*mheap).alloc.func1").assert_share(90, large);
        // The scheduler works for no goroutine.
        cpu.assert_none("main.* .. runtime.schedule");
    }
}

#[parallel_test]
fn so_does_that_of_a_shared_library() {
    let lab = Lab::default();
    copy_source(&lab, "detours.go");
    let exports = "package main\nimport \"C\"\n//export run\nfunc run() { main() }\n";
    std::fs::write(lab.path("exports.go"), exports).unwrap();
    std::fs::write(lab.path("host.c"), "void run(void); int main(void) { run(); }").unwrap();
    Go::debians().build(&lab, "-o lib.so -buildmode=c-shared detours.go exports.go");
    lab.shell("gcc host.c ./lib.so -o app").ok();
    let cpu = lab.record("-- ./app").folded("cpu");
    cpu.only("runtime.copystack").assert_share(95, "main.climb runtime.morestack runtime.newstack");
}

/// `cargo xtask matrix runtimes` runs these.
mod other_versions {
    use super::*;

    #[parallel_test]
    fn a_stripped_program_has_names_lines_and_inlined_functions() {
        assert_names_when_stripped(&Go::version(26));
    }

    #[parallel_test]
    fn a_stack_goes_through_c_and_back() {
        assert_stacks_through_c(&Go::version(26));
    }

    #[parallel_test]
    fn work_on_the_system_stack_stands_under_its_goroutine() {
        assert_system_stack(&Go::version(26));
    }
}
