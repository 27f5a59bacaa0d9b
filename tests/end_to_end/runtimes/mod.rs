//! Programs in other languages, on their real runtimes.

mod dotnet;
mod fortran;
mod go;
mod jit;
mod jvm;
mod managed;
mod node;
mod perl;
mod php;
mod python;
mod ruby;
mod scripts;

use hotwait_tests::{Finished, Lab, Recorded, list, source};
use std::fs;

/// Copies one of the programs into the lab, and returns its text.
fn copy_source(lab: &Lab, name: &str) -> String {
    let text = fs::read_to_string(source("tests/end_to_end/runtimes/programs").join(name)).unwrap();
    fs::write(lab.path(name), &text).unwrap();
    text
}

fn line_of(text: &str, comment: &str) -> usize {
    text.lines().position(|line| line.ends_with(comment)).unwrap() + 1
}

/// As [`Lab::isolated`], with a `/tmp` of its own. The checkout may lie beneath the old one.
fn with_own_tmp(lab: &Lab, script: &str) -> Finished {
    let moving =
        "mkdir -p bin; for it in hotwait jit; do test -e bin/$it || cp $(command -v $it) bin; done";
    lab.isolated(&format!("{moving}; PATH=$PWD/bin:$PATH; mount -t tmpfs none /tmp\n{script}"))
}

/// The same, and that must be empty at the end.
#[track_caller]
fn leaving_nothing(lab: &Lab, script: &str) -> Finished {
    let done = with_own_tmp(lab, &format!("{script}\nfind /tmp -type f | sed s/^/left:/")).ok();
    assert!(!done.stdout.contains("left:"), "{done:#?}");
    done
}

/// One that is still there when `/tmp` is another.
fn lab() -> Lab {
    Lab::inside("/var/tmp".as_ref())
}

#[track_caller]
fn assert_no_advice(done: &Finished) {
    assert!(!done.stderr.contains("(pid "), "{done:#?}");
}

/// Those of the stalls and of the idle waits.
fn places(recorded: &Recorded) -> Vec<String> {
    let view = recorded.json("stalls");
    let groups = list(&view["stalls"]).iter().chain(list(&view["idle"]));
    groups.map(|it| it["place"].as_str().unwrap().to_owned()).collect()
}
