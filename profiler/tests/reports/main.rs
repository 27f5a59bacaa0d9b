//! Reports of kept and built captures and of folded text, which need no privileges.

mod built;
mod diff;
mod folded;
mod lists;
mod manual;
mod margins;
mod overview;
mod samples;
mod views;

use serde_json::Value;
use std::process::{Command, Output, Stdio};

/// A directory in which `profile.hotwait` is a capture of the end-to-end tests' `idle shop 2`.
struct Workdir(tempfile::TempDir);

struct Outcome {
    status: i32,
    stdout: String,
    stderr: String,
}

impl Workdir {
    fn new() -> Self {
        let workdir = Self(tempfile::tempdir().unwrap());
        workdir.write("profile.hotwait", include_bytes!("../captures/v1.hotwait"));
        workdir
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> &Self {
        std::fs::write(self.0.path().join(name), bytes).unwrap();
        self
    }

    /// In the script, `hotwait` is the program under test.
    fn shell(&self, script: &str) -> Outcome {
        let programs = std::path::Path::new(env!("CARGO_BIN_EXE_hotwait")).parent().unwrap();
        let mut shell = Command::new("bash");
        shell.env(
            "PATH",
            format!("{}:{}", programs.to_str().unwrap(), std::env::var("PATH").unwrap()),
        );
        shell.env_remove("COLUMNS").env_remove("LINES").env_remove("NO_COLOR");
        let Output { status, stdout, stderr } =
            shell.current_dir(&self.0).stdin(Stdio::null()).args(["-ec", script]).output().unwrap();
        let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Outcome { status: status.code().unwrap(), stdout, stderr }
    }

    #[track_caller]
    fn text(&self, arguments: &str) -> String {
        let done = self.shell(&format!("hotwait {arguments}"));
        assert_eq!(done.status, 0, "{arguments}: {}", done.stderr);
        done.stdout
    }

    #[track_caller]
    fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.text(&format!("{arguments} --format json"))).unwrap()
    }

    /// Of a stack view, which filters may follow.
    #[track_caller]
    fn total(&self, view: &str) -> u64 {
        sum(&self.json(&format!("report --view {view}"))["stacks"], "weight")
    }

    #[track_caller]
    fn assert_says(&self, arguments: &str, status: i32, words: &str) {
        let done = self.shell(&format!("hotwait {arguments}"));
        assert!(
            done.status == status && done.stderr.contains(words),
            "`{arguments}` gave {} and not {status} with `{words}`: {}",
            done.status,
            done.stderr
        );
    }
}

fn sum(rows: &Value, field: &str) -> u64 {
    rows.as_array().unwrap().iter().map(|row| row[field].as_u64().unwrap()).sum()
}

#[track_caller]
fn named<'a>(rows: &'a Value, name: &str) -> &'a Value {
    let found = rows.as_array().unwrap().iter().find(|row| row["name"] == name);
    found.unwrap_or_else(|| panic!("no {name} in {rows}"))
}
