//! Debug information is found wherever it is kept, and used only where it belongs.

use hotwait_test_macros::{parallel_test, pinned_test};
use hotwait_tests::{Folded, Lab, Recorded, Running, list, source};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use object::{Object, ObjectSection};
use serde_json::Value;
use std::fs;

pub const IN_FULL: &str = "main inlining inner_inline_[i] compute_[i]";
const FROM_SYMBOL_TABLE: &str = "main inlining $";
pub const UNNAMED: &str = "app+0x* app+0x* $";
pub const RECORD: &str = "hotwait record -- ./app inlining 200";
/// Leaves `app` stripped, `app.debug`, and `$id` and `$by_id` for its build id.
pub const SPLIT: &str = "cp $(command -v busy) app; objcopy --only-keep-debug app app.debug; strip app
    id=$(readelf -n app | sed -n 's/.*Build ID: //p'); by_id=.build-id/$(echo $id | sed 's|..|&/|').debug";
const LINK: &str = "objcopy --add-gnu-debuglink=app.debug app";

/// `debug` stands for /usr/lib/debug.
fn record<'a>(lab: &'a Lab, prepare: &str) -> Recorded<'a> {
    lab.recorded(lab.shell_with_own_mounts(&format!(
        "rm -rf * .debug; mkdir debug; mount --bind debug /usr/lib/debug; {prepare}; {RECORD}"
    )))
}

#[track_caller]
fn assert_named(recorded: &Recorded, path: &str) {
    assert_eq!(recorded.run.warnings(), 0, "{:#?}", recorded.run);
    recorded.folded("cpu").assert_share(90, path);
}

pub fn candidates(modules: &Value, verdict: &str) -> Vec<String> {
    let all =
        list(&modules["modules"][0]["candidates"]).iter().filter(|it| it["verdict"] == verdict);
    all.map(|it| ["origin", "place", "detail"].map(|field| it[field].as_str().unwrap()).join(" "))
        .collect()
}

fn compile(flags: &str) -> String {
    format!(
        "gcc -O2 -g -fno-optimize-sibling-calls {flags} '{}' -o app",
        source("tests/workloads/busy.c").display()
    )
}

#[parallel_test]
fn behind_a_debuglink_or_a_build_id() {
    let lab = Lab::default();
    for (link, place) in [
        (LINK, "./app.debug"),
        (LINK, ".debug/app.debug"),
        (LINK, "debug$PWD/app.debug"),
        ("true", "debug/$by_id"),
    ] {
        let recorded = record(
            &lab,
            &format!(
                "{SPLIT}; {link}; mv app.debug moved; mkdir -p $(dirname {place}); mv moved {place}"
            ),
        );
        assert_named(&recorded, IN_FULL);
        let used = candidates(&recorded.json("modules"), "used");
        assert!(
            used[1].starts_with("host /") && used[1].ends_with(".debug symbol table, DWARF"),
            "{used:?}"
        );
    }
}

/// As under systemd's `PrivateTmp`: the root folder is the same, and the mounts are not.
#[parallel_test]
fn in_a_folder_that_the_process_sees_and_hotwait_does_not() {
    let lab = Lab::default();
    lab.shell(&format!("{SPLIT}; {LINK}; mkdir hidden; mv app app.debug hidden")).ok();
    let app = lab.start("hidden/app inlining 60000");
    let recorded = lab.recorded(lab.shell_with_own_mounts(&format!(
        "mount -t tmpfs none hidden; hotwait record -F 499 -p {} -d 1s",
        app.pid()
    )));
    assert_named(&recorded, IN_FULL);
}

#[parallel_test]
fn without_a_build_id_the_debuglinks_checksum_decides() {
    let lab = Lab::default();
    let prepare = format!(
        "objcopy -R .note.gnu.build-id $(command -v busy) app; objcopy --only-keep-debug app app.debug; strip -g app; {LINK}"
    );
    assert_named(&record(&lab, &prepare), IN_FULL);
    let stale = record(&lab, &format!("{prepare}; echo >>app.debug"));
    stale.run.assert(0, &["app.debug was not used", "checksum"]);
    stale.folded("cpu").assert_share(90, FROM_SYMBOL_TABLE);
}

#[parallel_test]
fn a_debug_file_that_is_missing_stale_or_foreign_leaves_the_symbol_tables_names() {
    let lab = Lab::default();
    let prepare = format!(
        "cp $(command -v busy) app; objcopy --only-keep-debug app app.debug; strip -g app; {LINK}"
    );
    let missing = record(&lab, &format!("{prepare}; rm app.debug"));
    assert_named(&missing, FROM_SYMBOL_TABLE);
    let places = candidates(&missing.json("modules"), "missing");
    assert!(
        places[0].contains("/.build-id/")
            && places.iter().any(|it| it.contains("/.debug/app.debug")),
        "{places:?}"
    );

    for (change, why) in [
        ("objcopy --only-keep-debug $(command -v busy-fp) app.debug", "of another build"),
        (r"printf '\267' | dd of=app.debug bs=1 seek=18 conv=notrunc status=none", "for arm64"),
        ("rm app.debug; mkfifo app.debug", "not a regular file"),
    ] {
        let recorded = record(&lab, &format!("{prepare}; {change}"));
        recorded.run.assert(0, &["app.debug was not used", why]);
        recorded.folded("cpu").assert_share(90, FROM_SYMBOL_TABLE);
        assert!(candidates(&recorded.json("modules"), "refused")[0].contains(why));
        assert!(recorded.report("--view modules").stdout.contains(why));
    }
}

#[parallel_test]
fn in_compressed_sections() {
    let lab = Lab::default();
    for how in ["zlib", "zlib-gnu", "zstd"] {
        assert_named(
            &record(
                &lab,
                &format!("objcopy --compress-debug-sections={how} $(command -v busy) app"),
            ),
            IN_FULL,
        );
    }
}

#[parallel_test]
fn in_mini_debug_info() {
    let lab = Lab::default();
    let prepare = format!(
        "{SPLIT}; strip -g app.debug -o mini; xz mini; objcopy --add-section .gnu_debugdata=mini.xz app"
    );
    assert_named(&record(&lab, &prepare), FROM_SYMBOL_TABLE);
    record(&lab, SPLIT).folded("cpu").assert_share(90, UNNAMED);
}

#[parallel_test]
fn shared_by_dwz() {
    let lab = Lab::default();
    for flags in ["-M $PWD/common.debug", "-r", "-5 -r"] {
        let prepare = format!(
            "{SPLIT}; cp app.debug twin.debug; dwz -m common.debug {flags} app.debug twin.debug; {LINK}"
        );
        let recorded = record(&lab, &prepare);
        assert_named(&recorded, IN_FULL);
        assert!(
            candidates(&recorded.json("modules"), "used")
                .iter()
                .any(|it| it.contains("common.debug"))
        );
        if flags == "-r" {
            let lacking = record(&lab, &format!("{prepare}; rm common.debug"));
            lacking.run.assert(0, &["common.debug is missing"]);
            lacking.folded("cpu").assert_share(90, "main inlining");
        }
    }
}

#[parallel_test]
fn in_split_dwarf() {
    let lab = Lab::default();
    assert_named(&record(&lab, &compile("-gsplit-dwarf")), IN_FULL);
    let packed = format!("{}; dwp -e app; rm *.dwo", compile("-gsplit-dwarf -gdwarf-4"));
    assert_named(&record(&lab, &packed), IN_FULL);

    let stale = record(
        &lab,
        &format!(
            "{}; mv app kept; mkdir later; mv *.dwo later; {}; mv kept app",
            compile("-gsplit-dwarf"),
            compile("-gsplit-dwarf -O1")
        ),
    );
    stale.run.assert(0, &[".dwo was not used", "of another build"]);
    stale.folded("cpu").assert_share(90, FROM_SYMBOL_TABLE);
    stale.folded("cpu --symbol-dir later").assert_share(90, IN_FULL);
}

#[parallel_test]
fn dwarf_that_is_nested_without_end_costs_only_itself() {
    let lab = Lab::default();
    // One unit, whose function holds an inlined one, which holds another, and so on.
    let source = r#"
        .text; .globl main; .type main, @function
        main: .cfi_startproc; mov $500000000, %eax; 1: dec %eax; jnz 1b; ret; .cfi_endproc; .size main, . - main
        .section .debug_abbrev
        .byte 1, 0x11, 1, 0x11, 1, 0x12, 0x0b, 0, 0,  2, 0x2e, 1, 0x11, 1, 0x12, 0x0b, 0, 0,  3, 0x1d, 1, 0, 0,  0
        .section .debug_info
        .long 3f - 2f; 2: .short 4; .long 0; .byte 8
        .byte 1; .quad main; .byte 10;  .byte 2; .quad main; .byte 10
        .fill 3000000, 1, 3; .fill 3000002, 1, 0; 3:
        .section .note.GNU-stack
    "#;
    fs::write(lab.path("deep.s"), source).unwrap();
    let recorded = lab.recorded(lab.shell("gcc deep.s -o deep; hotwait record -- ./deep"));
    recorded.run.assert(0, &["has no lines", "crashed", "nested too deep"]);
    recorded.folded("cpu").assert_share(90, "__libc_start_main .. main $");
}

#[pinned_test]
fn each_address_is_named_once_and_never_again_by_a_report() {
    let lab = Lab::default();
    let recorded = lab.record("-v -F 4000 -- busy many_paths 500");
    let namings: Vec<&str> = recorded
        .run
        .stderr
        .lines()
        .filter(|it| it.contains("naming") && it.ends_with("/busy"))
        .collect();
    let [naming] = namings[..] else { panic!("{namings:?}") };
    let addresses: u64 = naming.split(' ').nth(2).unwrap().parse().unwrap();
    assert!(addresses * 10 < recorded.folded("cpu").stacks().count() as u64, "{naming}");
    assert!(!recorded.report("-v").stderr.contains("naming"));
}

/// Builds `runaway`. Each of its DWARF's many functions has the same long list of empty ranges, so
/// reading it takes minutes and no memory.
fn build_runaway(lab: &Lab) {
    let source = r#"
        .text; .globl main; .type main, @function
        main: .cfi_startproc; mov $500000000, %eax; 1: dec %eax; jnz 1b; ret; .cfi_endproc; .size main, . - main
        .section .debug_abbrev
        .byte 1, 0x11, 1, 0x11, 1, 0x12, 0x0b, 0, 0,  2, 0x2e, 0, 0x55, 0x17, 0, 0,  0
        .section .debug_info
        .long 3f - 2f; 2: .short 5; .byte 1, 8; .long 0
        .byte 1; .quad main; .byte 10
        .fill 200000, 5, 2; .byte 0; 3:
        .section .debug_rnglists
        .fill 400000, 3, 0x010104; .byte 0
        .section .note.GNU-stack
    "#;
    fs::write(lab.path("runaway.s"), source).unwrap();
    lab.shell("gcc runaway.s -o runaway").ok();
}

/// Records `runaway` and then `busy`, and returns once a worker has mapped the former.
fn start_runaway(lab: &Lab) -> (Running, Pid) {
    build_runaway(lab);
    let script = "exec 7<runaway.s; exec hotwait record -- sh -c './runaway; busy inlining 200'";
    fs::write(lab.path("script"), script).unwrap();
    let mut hotwait = lab.start("sh script");
    let worker = hotwait.poll(|hotwait| {
        let threads = fs::read_dir(format!("/proc/{}/task", hotwait.pid())).unwrap().flatten();
        let children: String =
            threads.flat_map(|it| fs::read_to_string(it.path().join("children"))).collect();
        let read =
            |pid, file| fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default();
        let mut all = children.split_whitespace();
        let is_worker =
            |pid| read(pid, "comm") == "symbolizer\n" && read(pid, "maps").contains("/runaway");
        all.find(|pid| is_worker(*pid))?.parse().ok()
    });
    (hotwait, Pid::from_raw(worker))
}

#[track_caller]
fn assert_only_runaways_lines_are_lost(recorded: &Recorded, why: &str) {
    recorded.run.assert(0, &["/runaway has no lines", why]);
    assert_eq!(recorded.run.warnings(), 1, "{:#?}", recorded.run);
    let cpu = recorded.folded("cpu");
    cpu.only("^ runaway").assert_share(90, "__libc_start_main .. main $");
    cpu.only("^ busy").assert_share(90, IN_FULL);
}

#[parallel_test]
fn a_worker_has_nothing_of_hotwaits_and_its_crash_costs_one_files_lines() {
    let lab = Lab::default();
    let (hotwait, worker) = start_runaway(&lab);
    let read = |file| fs::read_to_string(format!("/proc/{worker}/{file}")).unwrap();
    let words = |file| read(file).split_whitespace().collect::<Vec<_>>().join(" ");
    let status = words("status");
    for expected in [
        "Uid: 65534 65534 65534 65534",
        "Gid: 65534 65534 65534 65534",
        "Groups: N",
        "NoNewPrivs: 1",
        "Seccomp: 2",
    ] {
        assert!(status.contains(expected), "{expected} in {status}");
    }
    for set in ["Inh", "Prm", "Eff", "Bnd", "Amb"] {
        assert!(status.contains(&format!("Cap{set}: 0000000000000000")), "{status}");
    }
    assert!(words("limits").contains("Max address space 8589934592 8589934592"));
    assert_eq!(read("environ"), "");
    for entry in fs::read_dir(format!("/proc/{worker}/fd")).unwrap().flatten() {
        let target = fs::read_link(entry.path()).unwrap().into_os_string().into_string().unwrap();
        let is_own = ["socket:", "pipe:", "/memfd:scratch"].iter().any(|it| target.starts_with(it));
        assert!(is_own || target.ends_with("/runaway"), "{target}");
    }
    // If one of the first three ended it, the warning would name that.
    for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGKILL] {
        kill(worker, signal).unwrap();
    }
    assert_only_runaways_lines_are_lost(&lab.recorded(hotwait.finish()), "SIGKILL");
}

#[parallel_test]
fn a_worker_that_hangs_is_killed() {
    let lab = Lab::default();
    let (hotwait, worker) = start_runaway(&lab);
    // It would not finish in time anyway, and so takes no CPU from other tests.
    kill(worker, Signal::SIGSTOP).unwrap();
    assert_only_runaways_lines_are_lost(&lab.recorded(hotwait.finish()), "took over");
    assert!(kill(worker, None).is_err());
}

#[parallel_test]
fn a_worker_dies_with_hotwait() {
    let lab = Lab::default();
    let (mut hotwait, worker) = start_runaway(&lab);
    hotwait.signal(Signal::SIGKILL);
    let status = || fs::read_to_string(format!("/proc/{worker}/status")).ok();
    hotwait.poll(|_| status().is_none_or(|it| it.contains("(zombie)")).then_some(()));
}

#[parallel_test]
fn a_worker_that_passes_its_memory_limit_costs_one_files_lines() {
    let lab = Lab::default();
    lab.shell("objcopy --compress-debug-sections=zlib $(command -v busy) large").ok();
    // The header of a compressed section now claims 9 GiB.
    let mut bytes = fs::read(lab.path("large")).unwrap();
    let elf = object::File::parse(&bytes[..]).unwrap();
    let header = elf.section_by_name(".debug_info").unwrap().file_range().unwrap().0 as usize;
    bytes[header + 8..header + 16].copy_from_slice(&(9u64 << 30).to_le_bytes());
    fs::write(lab.path("large"), bytes).unwrap();
    let recorded =
        lab.recorded(lab.shell(
            "cp large app; hotwait record -- sh -c './app inlining 500; busy-fp inlining 500'",
        ));
    recorded.run.assert(0, &["/app has no lines", "ran out of memory"]);
    assert_eq!(recorded.run.warnings(), 1, "{:#?}", recorded.run);
    recorded.folded("cpu").only("^ app").assert_share(90, FROM_SYMBOL_TABLE);
    recorded.folded("cpu").only("^ busy-fp").assert_share(90, IN_FULL);
}

#[parallel_test]
fn the_sandbox_takes_no_privilege() {
    let lab = Lab::default();
    let copy = "cp $(command -v hotwait) .; chmod -R a+rX .";
    lab.recorded(lab.shell(&format!("{SPLIT}; mkdir later; mv app.debug later; {RECORD}; {copy}")));
    for launcher in [
        "setpriv --reuid 12345 --regid 12345 --clear-groups",
        "setpriv --bounding-set -all --inh-caps -all",
        "unshare -Ur",
    ] {
        let report =
            lab.run(&format!("{launcher} ./hotwait report --format folded --symbol-dir later"));
        Folded::parse(&report.ok().stdout).assert_share(90, IN_FULL);
    }
    // An upgrade replaces the program while it runs.
    let replaced = "./hotwait record -- sh -c 'rm hotwait; busy inlining 200'";
    assert_named(&lab.recorded(lab.shell(replaced)), IN_FULL);
}
