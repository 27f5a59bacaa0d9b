//! Real servers and runtimes: with nothing to do they have no stall, and a planted cause leads.

mod databases;
mod http;
mod locks;
mod peers;

use hotwait_tests::{Lab, Recorded, list, number, source};
use serde_json::Value;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::time::Duration;

/// A busy machine brings these to any program.
const AMBIENT_KINDS: [&str; 5] = ["runnable", "throttled", "disk", "page-fault", "kernel-lock"];
/// An idle thread that is taken for stalled has all of an idle recording, which is far longer.
const OF_NOTE_US: u64 = 200_000;

fn copy_source(lab: &Lab, name: &str) {
    std::fs::copy(source("tests/end_to_end/servers/programs").join(name), lab.path(name)).unwrap();
}

/// Answers each connection after a delay, and is never recorded. Returns its port.
fn slow_backend(delay: Duration) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut client in listener.incoming().map(Result::unwrap) {
            std::thread::spawn(move || {
                assert!(client.read(&mut [0; 4096]).unwrap() > 0);
                std::thread::sleep(delay);
                client.write_all(b"HTTP/1.0 200 OK\r\nContent-Length: 0\r\n\r\n").unwrap();
            });
        }
    });
    port
}

fn record_during(lab: &Lab, pid: u32, load: impl FnOnce()) -> Recorded<'_> {
    let recorder = lab.start_recording(&format!("--no-clock -p {pid}"));
    load();
    lab.recorded(recorder.interrupt())
}

/// The groups of stalls, largest first, but for those of the commands that some handlers run.
fn stalls(recorded: &Recorded) -> Vec<Value> {
    let is_planted = |it: &&Value| {
        !AMBIENT_KINDS.iter().any(|kind| it["kind"] == *kind)
            && !["sh", "sleep"].contains(&text(it, "comm"))
    };
    list(&recorded.json("stalls")["stalls"]).iter().filter(is_planted).cloned().collect()
}

fn text<'a>(group: &'a Value, field: &str) -> &'a str {
    group[field].as_str().unwrap_or_default()
}

#[track_caller]
fn assert_idle(lab: &Lab, pid: u32) {
    let recorded = lab.record(&format!("--no-clock -p {pid} -d 600ms"));
    let is_calm = stalls(&recorded).iter().all(|it| number(&it["wait_us"]) < OF_NOTE_US);
    assert!(is_calm, "{}", recorded.report("--view stalls").stdout);
    let view = recorded.json("stalls");
    let idle = list(&view["idle"]);
    assert!(!idle.is_empty() && idle.iter().all(|it| !text(it, "reason").is_empty()), "{view:#}");
}

/// Asserts that the first stall has all these words in its kind, place and reason, and this peer,
/// and that no other comes near it.
#[track_caller]
fn assert_leads(recorded: &Recorded, words: &[&str], backend: Option<u16>) {
    let stalls = stalls(recorded);
    let leads = stalls.split_first().is_some_and(|(first, others)| {
        let line = ["kind", "place", "reason"].map(|field| text(first, field)).join(" ");
        let near_us = OF_NOTE_US.max(number(&first["wait_us"]) / 2);
        words.iter().all(|word| line.contains(word))
            && number(&first["wait_us"]) >= OF_NOTE_US
            && backend.is_none_or(|port| first["peer"] == format!("127.0.0.1:{port}"))
            && others.iter().all(|it| number(&it["wait_us"]) < near_us)
    });
    assert!(leads, "{words:?} {backend:?}: {}", recorded.report("--view stalls").stdout);
}
