//! Other profilers' folded text, as people save it.

use crate::{Workdir, named};

const CLEAN: &str = "app;main 1\napp;main;größe(a, b) 3\napp;main;work (job.py:12);read_[k] 40\n";

#[test]
fn any_way_of_saving_reads_like_a_clean_file() {
    let utf16 = |bytes: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{CLEAN}").encode_utf16().flat_map(bytes).collect::<Vec<u8>>()
    };
    let texts = [
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('\n', "\n\n  \n"),
        CLEAN.replace('\n', " \t\n"),
        CLEAN.replace('\n', "\n\u{feff}"),
        CLEAN.replace(" 3", "\t3").replace(" 40", "   40"),
        CLEAN.replace(" 3", " 3.0").replace(" 40", " 4e1"),
        CLEAN.replace(" 40", " 39.75\napp;main;work (job.py:12);read_[k] 0.25"),
        CLEAN.trim_end().to_owned(),
        format!("\u{feff}# sampled at 99\n{CLEAN}"),
    ];
    let workdir = Workdir::new();
    let files = texts.map(String::into_bytes).into_iter();
    for file in files.chain([utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)]) {
        workdir.write("saved", &file);
        for input in ["saved", "- <saved", "<(gzip <saved)"] {
            let read = workdir.text(&format!("report --format folded {input}"));
            assert_eq!(read, CLEAN, "{input}: {}", file.escape_ascii());
        }
    }
}

#[test]
fn a_bad_line_is_named_with_its_cause() {
    let cases: [(&[u8], &str); 8] = [
        (b"a;b 1\n\na;c\n", "line 3: `a;c` has no weight"),
        (b"a;b 1\r\na;c -2\r\n", "line 2: `-2` is no weight"),
        (b"a;b 1,5\n", "line 1: `1,5` is no weight"),
        (b"a;b 12ms\n", "line 1: `12ms` is no weight"),
        (b"a;b inf\n", "line 1: `a;b inf` has no weight"),
        (b"a;b 1\na;gr\xf6\xdfe 2\n", "line 2 is not valid UTF-8"),
        (b"a;b 1 2\na;c 3 4\n", "two weights"),
        (b"\n# nothing\n", "it holds no stacks"),
    ];
    let workdir = Workdir::new();
    for (bytes, cause) in cases {
        workdir.write("saved", bytes).assert_says("report saved", 125, cause);
    }
    workdir.write("saved", CLEAN).assert_says(
        "report <(gzip <saved | head -c 40)",
        125,
        "cut short",
    );
}

#[test]
fn fractions_and_great_weights_are_kept() {
    let workdir = Workdir::new();
    for text in ["a;b 0.125\na;c 2.000000001\n", "a;b 900719925474099312\na;c 1\n"] {
        assert_eq!(workdir.write("saved", text).text("report saved --format folded"), text);
    }
}

#[test]
fn what_hotwait_folds_it_reads_back() {
    let workdir = Workdir::new();
    for view in ["cpu", "off-cpu", "wall", "wakers"] {
        let flags = format!("--view {view} --format folded");
        let folded = workdir.text(&format!("report {flags}"));
        assert_eq!(workdir.write("saved", &folded).text(&format!("report saved {flags}")), folded);
    }
}

#[test]
fn recursion_counts_once_and_several_files_are_summed() {
    let workdir = Workdir::new();
    workdir.write("one", "main;walk;walk;visit 5\nmain;walk 2\n").write("two", "main;visit 1\n");
    let table = workdir.json("report one two --view functions --focus '^visit$'");
    let (walk, visit) = (named(&table["functions"], "walk"), named(&table["functions"], "visit"));
    assert_eq!([&walk["self"], &walk["total"], &visit["self"], &table["total"]], [0, 5, 6, 6]);
    assert_eq!(["walk", "main"].map(|it| &named(&visit["callers"], it)["weight"]), [5, 1]);
}

#[test]
fn folded_waits_leave_the_sampling_rate_of_a_capture_beside_them_alone() {
    let workdir = Workdir::new();
    workdir.write("saved", "main;nap 5\n");
    let samples = |inputs: &str| {
        let call = format!("hotwait report {inputs} --view functions --of off-cpu");
        let done = workdir.shell(&call);
        assert!(done.status == 0 && !done.stderr.contains("differ in -F"), "{}", done.stderr);
        let (before, _) = done.stdout.split_once(" CPU samples").unwrap();
        before.split_whitespace().last().unwrap().to_owned()
    };
    assert_eq!(["profile.hotwait", "profile.hotwait saved"].map(samples), ["10"; 2]);
}

#[test]
fn what_text_does_not_hold_is_refused() {
    let workdir = Workdir::new();
    for flags in ["--view locks", "--view lines", "--pid 1", "--from 1s", "--by thread"] {
        workdir.write("saved", CLEAN).assert_says(
            &format!("report saved {flags}"),
            2,
            "folded text",
        );
    }
}

#[test]
fn a_name_never_reaches_the_terminal_as_a_control() {
    let workdir = Workdir::new();
    workdir.write("odd", "a\x1b]0;x\x07;b\u{9b}2J\u{202e} 5\n").write("plain", "a;b 1\n");
    for call in ["report odd", "report odd --view functions --focus b", "diff plain odd"] {
        let shown = workdir.text(call);
        assert!(shown.contains("2J"), "{shown}");
        assert!(!shown.contains(['\x1b', '\x07', '\u{9b}', '\u{202e}']), "{shown:?}");
    }
}
