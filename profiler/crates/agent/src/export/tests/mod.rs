//! The exporter against mock receivers on loopback.

mod certificates;
mod contents;
mod delivery;
mod input;
mod limits;
mod mock;
mod process;
mod proxies;
mod proxy;
mod queueing;
mod servers;
mod variables;

use super::sender::Timing;
use super::{Counts, Exporter, OtelVariables, Settings};
use hotwait_capture::Capture;
use hotwait_report::model::{Filter, Profile, Rules};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

/// Only a failing test waits this long.
const LONG: Duration = Duration::from_secs(60);
const QUICK: Timing = Timing {
    request: LONG,
    first_backoff: Duration::from_millis(1),
    longest_backoff: Duration::from_millis(8),
};

fn capture() -> Capture {
    Capture::read(&include_bytes!("v1.hotwait")[..]).unwrap()
}

fn profile_of(capture: Capture) -> Profile {
    static RULES: LazyLock<Rules> = LazyLock::new(|| Rules::load(None).unwrap());
    Profile::new(capture, Filter::default(), RULES.clone()).unwrap()
}

fn profile() -> Profile {
    profile_of(capture())
}

fn settings(protocol: &str, url: &str, folder: &Path) -> Settings {
    let receiver = |name| (protocol == name).then(|| url.parse().unwrap());
    Settings {
        otlp: receiver("otlp"),
        pyroscope: receiver("pyroscope"),
        headers: None,
        labels: Vec::new(),
        variables: OtelVariables::default(),
        queue: folder.join("queue"),
        queue_bytes: 64 << 20,
    }
}

fn start(settings: Settings) -> Exporter {
    Exporter::start_with(settings, QUICK).unwrap()
}

/// Sends the profile, and waits until nothing is queued.
fn export(protocol: &str, url: &str, profile: &Profile) -> Counts {
    let folder = tempfile::tempdir().unwrap();
    let exporter = start(settings(protocol, url, folder.path()));
    assert_eq!(exporter.counts()[0].protocol, protocol);
    exporter.send(profile);
    finished(&exporter)
}

fn finished(exporter: &Exporter) -> Counts {
    exporter.finish(LONG);
    let counts = exporter.counts().remove(0);
    assert_eq!((counts.queued, counts.queued_bytes), (0, 0), "{counts:?}");
    counts
}

/// Without the zeros.
fn dropped(counts: &Counts) -> Vec<(&str, u64)> {
    counts.dropped.iter().copied().filter(|(_, count)| *count > 0).collect()
}

fn wait_until(what: &str, is_done: impl Fn() -> bool) {
    let start = Instant::now();
    while !is_done() {
        assert!(start.elapsed() < LONG, "never {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// Oldest first.
fn queued_files(folder: &Path) -> Vec<PathBuf> {
    let entries = walkdir::WalkDir::new(folder.join("queue")).sort_by_file_name();
    entries.into_iter().flatten().map(|it| it.into_path()).filter(|it| it.is_file()).collect()
}
