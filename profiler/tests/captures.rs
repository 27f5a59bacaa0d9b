//! Reading captures, which needs no privileges. Each format version has some here, of the
//! end-to-end tests' workloads; they are never made again.

use serde_json::Value;
use std::process::{Command, Output};

const V1: &[u8] = include_bytes!("captures/v1.hotwait");
const V1_MEASURED: &[u8] = include_bytes!("captures/v1-measured.hotwait");
const V1_ARM64: &[u8] = include_bytes!("captures/v1-arm64.hotwait");
const V1_SITES: &[u8] = include_bytes!("captures/v1-sites.hotwait");
const V1_CAUSES: &[u8] = include_bytes!("captures/v1-causes.hotwait");
const V1_TASKS: &[u8] = include_bytes!("captures/v1-tasks.hotwait");
const V1_AGENT: &[u8] = include_bytes!("captures/v1-agent.hotwait");

fn report(capture: &[u8], arguments: &str) -> Output {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("profile.hotwait"), capture).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_hotwait"));
    let done = command
        .current_dir(&directory)
        .arg("report")
        .args(arguments.split_whitespace())
        .output()
        .unwrap();
    assert_eq!(std::fs::read(directory.path().join("profile.hotwait")).unwrap(), capture);
    done
}

fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap()
}

fn folded_total(done: &Output) -> u64 {
    assert!(done.status.success(), "{}", text(&done.stderr));
    text(&done.stdout)
        .lines()
        .map(|line| line.rsplit_once(' ').unwrap().1.parse::<u64>().unwrap())
        .sum()
}

fn json(capture: &[u8], view: &str) -> Value {
    serde_json::from_slice(&report(capture, &format!("--format json --view {view}")).stdout)
        .unwrap()
}

#[test]
fn version_1_opens_whole() {
    for (view, total) in [("cpu", 10), ("off-cpu", 4_885_003), ("wakers", 4_872_484)] {
        let done = report(V1, &format!("--format folded --view {view}"));
        assert_eq!((folded_total(&done), text(&done.stderr)), (total, ""));
        assert!(text(&done.stdout).contains(";main;shop;serve;fetch_stock;"));
    }
    let summary = json(V1, "summary");
    assert_eq!(summary["threads"].as_array().unwrap().len(), 24);
    let times = ["observed_us", "cpu_us", "runnable_us", "blocked_us"]
        .map(|field| &summary["threads"][0][field]);
    assert_eq!(times, [981_411, 5_330, 6_572, 969_509]);
    let lock = &json(V1, "locks")["locks"][0];
    assert_eq!([&lock["name"], &lock["releasers"][0]["place"]], ["till_lock", "serve"]);
    assert_eq!([&lock["wait_us"], &lock["count"], &lock["max_us"]], [664_142, 10, 120_346]);
}

#[test]
fn those_of_the_other_collectors_of_arm64_of_the_agent_and_of_sites_open_whole() {
    for (capture, view, total, path) in [
        (V1_MEASURED, "faults", 90, ";main;heap;lending;"),
        (V1_MEASURED, "alloc", 51_708_320, ";main;heap;by_malloc;"),
        (V1_MEASURED, "unfreed", 44_168_288, ";main;heap;leaking;"),
        (V1_MEASURED, "timers", 14_083, ";main;heap;by_malloc"),
        (V1_ARM64, "cpu", 18, ";main;instructions;longer;"),
        (V1_ARM64, "cycles", 230_000_345, ";main;instructions;shorter;"),
        (V1_ARM64, "instructions", 94_000_141, ";main;instructions;shorter;"),
        (V1_AGENT, "cpu", 18, ";main;plain;leaf"),
        (V1_AGENT, "off-cpu", 7_283_126, ";main;shop;serve;fetch_stock;"),
        (V1_SITES, "cpu", 116, ";main;storm;fetch_stock;"),
        (V1_SITES, "off-cpu", 1_526_311, ";start_thread;echo;"),
    ] {
        let done = report(capture, &format!("--format folded --view {view}"));
        assert_eq!(folded_total(&done), total, "{view}");
        assert!(text(&done.stdout).contains(path), "{}", text(&done.stdout));
        for format in ["text", "json", "svg", "html", "speedscope", "firefox", "pprof"] {
            let done = report(capture, &format!("--view {view} --format {format} -o out"));
            assert!(done.status.success(), "{view} as {format}: {}", text(&done.stderr));
        }
    }
}

/// In each, a thread holds a lock for three seconds, across the end of the first file. The older agent
/// recorded nothing for a moment there, and kept no wait's own start.
#[test]
fn an_agents_folder_opens_whole_and_as_one_recording() {
    for (folder, waits_us, cpu_us, longest_us, warning) in [
        ("v1-history-with-gaps", 15_744_799, 401_123, 1_871_839, "nothing was recorded for 421 ms"),
        ("v1-history", 17_018_584, 401_114, 3_000_081, ""),
    ] {
        let report = |view: &str| {
            let mut command = Command::new(env!("CARGO_BIN_EXE_hotwait"));
            command.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/captures"));
            let done = command
                .args(["report", folder, "--format", "json", "--view", view])
                .output()
                .unwrap();
            let said = text(&done.stderr);
            assert!(said.contains(warning) && said.is_empty() == warning.is_empty(), "{said}");
            serde_json::from_slice::<Value>(&done.stdout).unwrap()
        };
        let (summary, stalls) = (report("summary"), report("stalls"));
        let lengths = ["processes", "threads"].map(|it| summary[it].as_array().unwrap().len());
        assert_eq!(lengths, [1, 3]);
        let longest = &stalls["longest"][0];
        let figures =
            [&summary["waits"]["total_us"], &summary["threads"][0]["cpu_us"], &longest["wait_us"]];
        assert_eq!(figures, [waits_us, cpu_us, longest_us]);
        assert_eq!(longest["place"], "hold_for_long");
    }
}

#[test]
fn a_cut_capture_gives_its_whole_chunks_and_a_warning() {
    let done = report(&V1[..V1.len() - 1], "--format folded");
    assert_eq!(folded_total(&done), 10);
    assert!(text(&done.stderr).contains("warning: the capture is cut short"));
}

#[test]
fn a_flipped_bit_changes_no_figure_and_brings_a_warning() {
    for capture in [V1, V1_AGENT] {
        let whole = report(capture, "--format folded --view wall").stdout;
        for at in [0, 7, 11, 12, 17, 23, 24, 40, capture.len() / 2, capture.len() - 1] {
            let mut damaged = capture.to_vec();
            damaged[at] ^= 1 << (at % 8);
            let done = report(&damaged, "--format folded --view wall");
            assert_eq!(text(&done.stdout), text(&whole), "byte {at}");
            assert!(text(&done.stderr).contains("warning: the capture was damaged in 1 byte"));
        }
    }
}

#[test]
fn a_time_that_is_ago_counts_from_now() {
    assert_eq!(folded_total(&report(V1, "--format folded --to now")), 10);
    let done = report(V1, "--from now-1s");
    assert!(text(&done.stderr).contains("-10m counts back from its end"), "{}", text(&done.stderr));
}

#[test]
fn a_file_that_cannot_be_read_is_named_for_what_it_is() {
    let changed = |index: usize| {
        let mut bytes = V1.to_vec();
        bytes[index] ^= 0x40;
        bytes
    };
    let cases = [
        (Vec::new(), "it is empty"),
        (b"\x7fELF\x02\x01\x01\0".to_vec(), "not a hotwait capture"),
        (b"PERFILE2h\0\0\0\0\0\0\0".to_vec(), "perf report"),
        (V1[..10].to_vec(), "cut short inside its header"),
        (changed(8), "format version 65"),
        ([&V1[..30], &[0; 9], &V1[39..]].concat(), "damaged in its first chunk"),
    ];
    for (bytes, cause) in cases {
        let done = report(&bytes, "");
        assert_eq!((done.status.code(), text(&done.stdout)), (Some(125), ""));
        assert!(text(&done.stderr).contains(cause), "{}", text(&done.stderr));
    }
}

#[test]
fn wrong_calls_change_nothing() {
    for arguments in
        ["-o profile.hotwait", "--view locks --format svg", "--view nope", "--from 2s --to 1s"]
    {
        assert_eq!(report(V1, arguments).status.code(), Some(2), "{arguments}");
    }
}

#[test]
fn a_capture_from_before_causes_says_what_it_lacks_and_keeps_its_total() {
    let [wall, causes] =
        ["wall", "causes"].map(|it| report(V1, &format!("--format folded --view {it}")));
    assert_eq!(folded_total(&causes), folded_total(&wall));
    assert!(text(&causes.stderr).contains("has no causes"), "{}", text(&causes.stderr));
    assert!(text(&causes.stdout).contains("[wait:mutex];--;[unknown cause: older capture]"));
    for view in ["stalls", "locks"] {
        assert!(json(V1, view)["notes"].to_string().contains("has no causes"));
    }
}

#[test]
fn version_1_with_causes_opens_whole() {
    assert_eq!(folded_total(&report(V1_CAUSES, "--format folded --view causes")), 1_817_492);
    let holder = &json(V1_CAUSES, "locks")["locks"][0]["holders"][0];
    assert_eq!((&holder["place"], &holder["wait_us"]), (&"refill".into(), &1_269_624.into()));
}

#[test]
fn causes_are_in_every_format_and_survive_merging() {
    // The HTML report is compressed, so `tests/web` reads its causes.
    for format in ["text", "folded", "json", "svg", "firefox", "speedscope"] {
        let done = report(V1_CAUSES, &format!("--view causes --focus ^peek$ --format {format}"));
        assert!(text(&done.stdout).contains("nanosleep"), "{format}: {}", text(&done.stderr));
    }
    let older = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/captures/v1.hotwait");
    let behind_peek = |files: &str| {
        report(V1_CAUSES, &format!("{files} --view causes --focus ^peek$ --format folded")).stdout
    };
    assert_eq!(behind_peek(&format!("{older} profile.hotwait")), behind_peek(""));
}

#[test]
fn version_1_with_tasks_opens_whole_and_its_threads_keep_their_own_time() {
    for (view, total) in [("tasks", 443_446_983), ("causes", 13_244_980), ("wall", 10_015_366)] {
        assert_eq!(
            folded_total(&report(V1_TASKS, &format!("--format folded --view {view}"))),
            total
        );
    }
    let lock = &json(V1_TASKS, "locks")["locks"][0];
    assert_eq!([&lock["name"], &lock["holders"][0]["place"]], ["main.ledger", "main.audit"]);
    assert_eq!([&lock["wait_us"], &lock["margin_us"]], [4_747_952, 166_002]);
}

#[test]
fn tasks_are_in_every_format_and_survive_merging() {
    for format in ["text", "folded", "json", "svg", "firefox", "speedscope"] {
        let done = report(V1_TASKS, &format!("--view tasks --idle hide --format {format}"));
        assert!(text(&done.stdout).contains("main.takeLedger"), "{format}: {}", text(&done.stderr));
    }
    assert!(report(V1_TASKS, "--view tasks -o tasks.pb.gz").status.success());
    let older = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/captures/v1.hotwait");
    let tasks =
        |files: &str| report(V1_TASKS, &format!("{files} --view tasks --format folded")).stdout;
    assert_eq!(tasks(&format!("{older} profile.hotwait")), tasks(""));
}
