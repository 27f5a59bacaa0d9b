use super::{assert_no_advice, copy_source, lab, leaving_nothing, places};
use hotwait_test_macros::pinned_test;
use hotwait_tests::{Lab, assert_near, number, runtime};

const NEWEST: u32 = 10;
const OLDER: [u32; 1] = [8];

/// Returns the start of a script, in which `$dotnet "$shop"` runs the program from an awkward folder.
fn compiled(lab: &Lab, version: u32) -> String {
    copy_source(lab, "Shop.cs");
    let root = runtime(&format!("dotnet-sdk-{version}")).join("lib/dotnet");
    let start = format!(
        "export DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1; root={}; dotnet=$root/dotnet
        shop='Café ®/Shop.dll'\n",
        root.display()
    );
    let framework = format!(r#"{{"name": "Microsoft.NETCore.App", "version": "{version}.0.0"}}"#);
    lab.shell(&format!(
        r#"{start} mkdir -p "${{shop%/*}}"
        echo '{{"runtimeOptions": {{"framework": {framework}}}}}' >"${{shop%dll}}runtimeconfig.json"
        used=$(ls $root/packs/Microsoft.NETCore.App.Ref/*/ref/*/System.*.dll | grep -E 'm.(Runtime|Console|Threading.Thread).dll')
        $dotnet $root/sdk/*/Roslyn/bincore/csc.dll -optimize $(printf -- '-r:%s ' $used) -out:"$shop" Shop.cs"#
    ))
    .ok();
    start
}

#[pinned_test]
fn compiled_and_precompiled_methods_have_their_names_launched_or_attached() {
    assert_method_names(&[NEWEST]);
}

fn assert_method_names(versions: &[u32]) {
    let lab = lab();
    for &version in versions {
        let start = compiled(&lab, version);
        let done =
            leaving_nothing(&lab, &format!(r#"{start} hotwait record -- $dotnet "$shop" 1000"#));
        assert_no_advice(&done);
        let recorded = lab.recorded(done);
        let (cpu, main) = (
            recorded.folded("cpu"),
            "^ dotnet .. coreclr_execute_assembly .. Shop.Main(string[])_[j]",
        );
        // Optimized, CheckOut has no frame; and AddUp is first optimized while it runs.
        let chains = [
            "Shop.Main* Shop.CheckOut*",
            "[hidden~caller]* Shop.CheckOut*",
            "Shop.Main* [hidden~caller]*",
        ];
        let found = chains.map(|it| {
            cpu.weight(&format!("coreclr_execute_assembly .. {it} Shop.AddUp(int32[])_[j]"))
        });
        assert!(
            found[0] > 0 && found.iter().sum::<u64>() * 100 >= cpu.weight("Shop.AddUp*") * 97,
            "{cpu}"
        );
        cpu.assert_none("Shop.AddUp* Shop.AddUp*");
        let naps = recorded.folded("off-cpu").only("Shop.Nap*");
        naps.assert_share(90, &format!("{main} Shop.Nap()_[j] .. schedule_[k]"));
        assert!(places(&recorded).contains(&"Shop.Nap()".to_owned()));

        // With no second tier, the class libraries run only as they were precompiled.
        let done = leaving_nothing(
            &lab,
            &format!(
                r#"{start} DOTNET_TieredCompilation=0 $dotnet "$shop" 60000 >out &
                shop=$!; await grep -q ready out; hotwait doctor -p $shop; hotwait record -p $shop -d 0.2
                hotwait record -p $shop -d 0.2 --jit-attach; hotwait record -p $shop -d 0.7 --jit-attach
                kill $shop; wait $shop || true"#
            ),
        );
        for said in [&done.stdout, &done.stderr] {
            assert_eq!(said.matches("record with --jit-attach").count(), 1, "{done:#?}");
        }
        let cpu = lab.recorded(done).folded("cpu");
        cpu.assert_share(40, "coreclr_execute_assembly .. Shop.CheckOut* Shop.AddUp(int32[])_[j]");
        cpu.only("System.Number.Format*")
            .assert_share(90, "coreclr_execute_assembly .. Shop.Print*_[j]");
    }
}

#[pinned_test]
fn objects_have_their_types_and_stacks_and_collections_their_survivors() {
    assert_heap(&[NEWEST]);
}

fn assert_heap(versions: &[u32]) {
    let lab = lab();
    // It would follow the size of the CPU's cache, and from a small one some objects survive twice.
    let young = "DOTNET_GCgen0size=4000000";
    for &version in versions {
        let start = compiled(&lab, version);
        let recorded = lab.recorded(leaving_nothing(
            &lab,
            &format!(r#"{start} {young} hotwait record --alloc -- $dotnet "$shop" heap"#),
        ));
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
}

/// `cargo xtask matrix runtimes` runs these.
mod other_versions {
    use super::*;

    #[pinned_test]
    fn compiled_and_precompiled_methods_have_their_names_launched_or_attached() {
        assert_method_names(&OLDER);
    }

    #[pinned_test]
    fn objects_have_their_types_and_stacks_and_collections_their_survivors() {
        assert_heap(&OLDER);
    }
}
