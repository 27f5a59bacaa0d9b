//! The waits of goroutines and asyncio tasks.

mod asyncio;
mod go;
mod services;

use hotwait_tests::{Folded, Lab, Recorded, assert_near, source};

fn copy_source(lab: &Lab, name: &str) -> String {
    let text =
        std::fs::read_to_string(source("tests/end_to_end/tasks/programs").join(name)).unwrap();
    std::fs::write(lab.path(name), &text).unwrap();
    text
}

/// Asserts that the time on a path is within 10% of what the program has measured under that name.
#[track_caller]
fn assert_measured(recorded: &Recorded, tasks: &Folded, name: &str, path: &str) {
    let what = format!("{tasks}\n`{path}`");
    assert_near(&what, tasks.weight(path), recorded.measured(&format!("{name}_us")), 10);
}
