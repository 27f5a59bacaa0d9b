//! A cause is planted, and the waits for it lead there, and to nothing that merely ran meanwhile.

mod critical_path;
mod event_loops;
mod handovers;
mod locks;
mod php;
mod services;

use hotwait_tests::{Folded, Recorded, source};

fn program(name: &str) -> String {
    source("tests/end_to_end/causes/programs").join(name).display().to_string()
}

/// `filters` choose the waiters. Whatever those are, the total is that of `wall`.
#[track_caller]
fn causes(recorded: &Recorded, filters: &str) -> Folded {
    let [causes, wall] = ["causes", "wall"].map(|it| recorded.folded(&format!("{it} {filters}")));
    assert_eq!(causes.total(), wall.total());
    causes
}

#[track_caller]
fn assert_under(causes: &Folded, percent: u64, path: &str) {
    let found = causes.only(path);
    assert!(found.total() * 100 < causes.total() * percent, "of {}:\n{found}", causes.total());
}
