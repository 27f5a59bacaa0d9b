use super::managed::{assert_line, assert_own_names, assert_pauses, attach};
use super::{assert_no_advice, copy_source, lab, leaving_nothing, line_of, places};
use hotwait_test_macros::{parallel_test, pinned_test};
use hotwait_tests::{DotNet, Lab, assert_near, list, number};
use std::fs;

const NEWEST: u32 = 10;

/// Returns the command that runs the program.
fn compile(lab: &Lab, version: u32, name: &str, more_files: &str) -> String {
    copy_source(lab, &format!("{name}.cs"));
    DotNet::sdk(version).compile(lab, name, &format!("{name}.cs {more_files}"))
}

fn assert_tiers(version: u32) {
    let lab = lab();
    let (shop, text) = (compile(&lab, version, "Shop", ""), copy_source(&lab, "Shop.cs"));
    let main = "^ dotnet .. coreclr_execute_assembly .. Shop.Main(string[])_[j]";
    // At first, AddUp is optimized while it runs. With no second tier, CheckOut has no frame pointer, and
    // the class libraries run only as they were precompiled.
    for tiers in
        ["DOTNET_TieredCompilation=1", "DOTNET_TC_CallCounting=0", "DOTNET_TieredCompilation=0"]
    {
        let command = format!("env DOTNET_EnableDiagnostics=0 {tiers} {shop} 60000");
        let recorded = attach(&lab, &command, "-d 0.8");
        let cpu = recorded.folded("cpu");
        cpu.assert_share(40, "Shop.AddUp*");
        cpu.only("Shop.AddUp*").assert_share(
            99,
            &format!("{main} Shop.CheckOut(int32[])_[j] Shop.AddUp(int32[])_[j]"),
        );
        cpu.assert_none("Shop.AddUp* Shop.AddUp*");
        cpu.only("System.Number.Format*")
            .assert_share(99, &format!("{main} Shop.Print(float64)_[j]"));
        let line = |comment| ("Shop.cs", line_of(&text, comment));
        assert_line(&recorded, "Shop.Main", line("// checks out"), 90);
        assert_line(&recorded, "Shop.AddUp", line("// adds"), 80);
        let naps = recorded.folded("off-cpu").only("Shop.Nap*");
        naps.assert_share(90, &format!("{main} Shop.Nap()_[j] .. schedule_[k]"));
        assert!(places(&recorded).contains(&"Shop.Nap()".to_owned()));
    }
}

fn assert_frames(version: u32) {
    let lab = lab();
    // Longer than a probe can search for its start, before .NET 10.
    let steps = String::from_iter((2..2000).map(|step| format!("x = x * {step} % 1000003;\n")));
    let huge = format!(
        "partial class Frames {{ static long Huge(long x) {{ {steps} return x + Large(); }} }}"
    );
    fs::write(lab.path("Huge.cs"), huge).unwrap();
    let frames = compile(&lab, version, "Frames", "Huge.cs");
    let calls = "coreclr_execute_assembly .. Frames.Main* [emitted~.NET~code]_[j] Frames.Catches()_[j] .. \
        Frames.Catches()_[j] .. System.Collections.Generic.GenericArraySortHelper`1.BinarySearch(!0[],int32,int32,!0)_[j] \
        Frames+Key.CompareTo(Frames/Key)_[j] Frames.Allocates* Frames.Huge* Frames.Large* Frames.Loops*";
    for flags in ["", "--unwind user -F 299"] {
        let command = format!("env DOTNET_TieredCompilation=0 {frames} 60000");
        let cpu = attach(&lab, &command, &format!("-d 0.7 {flags}")).folded("cpu");
        cpu.assert_share(90, calls);
        for (callee, caller) in [
            ("Frames.Loops*", calls.trim_end_matches(" Frames.Loops*")),
            ("Frames.Frameless*", "Frames.Loops*"),
            ("Frames.Stores*", "Frames.Loops* Frames.Frameless*"),
        ] {
            cpu.only(callee).assert_share(99, &format!("{caller} {callee}"));
        }
        cpu.only("Frames.Loops* .. [.NET~stub]_[j]")
            .assert_share(50, "Frames.Stores* [.NET~stub]_[j]");
    }
}

fn assert_precompiled_lines(version: u32) {
    let lab = lab();
    let command = compile(&lab, version, "Precompiled", "");
    let recorded = lab.record(&format!("-- env DOTNET_TieredCompilation=0 {command}"));
    let line = (r"C:\Café\Library.cs", recorded.run.measured("line") as usize);
    assert!(line.1 > 1);
    assert_line(&recorded, "System.Linq.Enumerable.All", line, 90);
}

fn assert_churn(version: u32) {
    let lab = lab();
    let churn = compile(&lab, version, "Churn", "");
    for kind in ["methods", "assemblies"] {
        let recorded = attach(&lab, &format!("{churn} 60000 {kind}"), "-d 1.5");
        assert_own_names(&recorded, "Churn.Left*", "Churn.Right*");
    }
}

fn assert_collections(version: u32) {
    let lab = lab();
    let garbage = compile(&lab, version, "Garbage", "");
    for is_server in [0, 1] {
        let recorded = assert_pauses(&lab, &format!("env DOTNET_gcServer={is_server} {garbage}"));
        let view = recorded.json("stalls");
        let mut held = list(&view["stalls"]).iter().filter(|it| it["place"] == "Garbage.Spin()");
        assert!(held.any(|it| it["caused_by"] == "[garbage collection]"), "{view:#}");
    }
}

fn assert_compiler(version: u32) {
    let lab = lab();
    copy_source(&lab, "Precompiled.cs");
    let compile = format!("{} Precompiled.cs", DotNet::sdk(version).compiler());
    let done = leaving_nothing(&lab, &format!("hotwait record -- {compile}"));
    assert_no_advice(&done);
    let cpu = lab.recorded(done).folded("cpu");
    cpu.assert_share(50, "Microsoft.CodeAnalysis.*");
    let faulty = ["[incomplete:*", "[unknown~*", "[anonymous~*"].map(|it| cpu.weight(it));
    assert!(100 * faulty.iter().sum::<u64>() <= 2 * cpu.total(), "{faulty:?} of {}", cpu.total());
}

fn assert_heap(version: u32) {
    let lab = lab();
    // It would follow the size of the CPU's cache, and from a small one some objects survive twice.
    let young = "DOTNET_GCgen0size=4000000";
    let shop = compile(&lab, version, "Shop", "");
    let recorded = lab
        .recorded(leaving_nothing(&lab, &format!("{young} hotwait record --alloc -- {shop} heap")));
    let allocated = recorded.folded("alloc");
    assert_near(
        "the bytes",
        allocated.weight("Shop.Main* .. Shop.Discard()_[j] .. new~System.Byte[] $"),
        400_000_000,
        3,
    );
    assert_near(
        "the longs",
        allocated.weight("Shop.Main* .. Shop.Keep()_[j] .. new~System.Int64[] $"),
        40_000_000,
        3,
    );
    recorded.folded("unfreed").assert_none("new~*");
    let generations = &recorded.json("lifetimes")["collected_heaps"][0]["generations"];
    assert_near("the survivors", number(&generations[0]["survived_bytes"]), 40_000_000, 10);
    assert!(number(&generations[2]["collections"]) >= 1, "{generations:#}");
}

#[parallel_test]
fn a_host_has_the_frames_lines_and_pauses_of_a_container_with_its_own_users() {
    let lab = lab();
    let churn = compile(&lab, NEWEST, "Churn", "");
    let done = leaving_nothing(
        &lab,
        &format!(
            "unshare -Urpfm --kill-child {churn} 60000 methods >out & await grep -q ready out
            hotwait doctor -p $(cat /proc/$!/task/$!/children); hotwait record -F 999 -d 1; kill -9 $!; rm out"
        ),
    );
    assert!(done.stdout.contains("can be read (.NET 10."), "{done:#?}");
    let recorded = lab.recorded(done);
    let cpu = recorded.folded("cpu");
    cpu.only("LEFT*")
        .assert_share(99, "coreclr_execute_assembly .. Churn.RunOne* Churn.Left* LEFT*");
    let line = line_of(&copy_source(&lab, "Churn.cs"), "// runs it");
    assert_line(&recorded, "Churn.RunOne", ("Churn.cs", line), 30);
    assert!(cpu.weight("System.GC.Collect* .. [garbage~collection]") > 0, "{cpu}");
}

/// The same tests for each of these versions.
macro_rules! tests_for {
    ($versions:expr) => {
        tests_for! {
            $versions;
            a_running_program_has_whole_stacks_and_lines_in_each_tier: assert_tiers,
            no_kind_of_frame_hides_its_caller: assert_frames,
            precompiled_code_has_the_lines_that_the_runtime_gives: assert_precompiled_lines,
            no_method_gets_the_name_of_one_that_had_its_place: assert_churn,
            collections_have_their_total_and_longest_and_are_the_cause_of_waits: assert_collections,
            the_stacks_of_a_launched_compiler_reach_their_roots: assert_compiler,
            objects_have_their_types_and_stacks_and_collections_their_survivors: assert_heap,
        }
    };
    ($versions:expr; $($name:ident: $check:ident,)*) => {
        $(#[pinned_test]
        fn $name() {
            for version in $versions {
                println!(".NET {version}");
                $check(version);
            }
        })*
    };
}

tests_for!([NEWEST]);

/// `cargo xtask matrix runtimes` runs these.
mod other_versions {
    use super::*;

    tests_for!([8, 9]);
}
