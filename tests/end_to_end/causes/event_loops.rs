//! These have the machine to themselves, since polls are traced only while system calls are few.

use super::program;
use hotwait_tests::{Lab, Recorded, Running, list, number};
use serde_json::Value;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::time::Duration;

fn blocks_of_note(recorded: &Recorded) -> Vec<Value> {
    let is_of_note = |it: &&Value| number(&it["length_us"]) > 80_000;
    list(&recorded.json("stalls")["blocked_loops"]).iter().filter(is_of_note).cloned().collect()
}

/// Asserts that the blocks of note are these, longest first: each in its place, doing that, for at least
/// that many milliseconds and not for twice as many.
#[track_caller]
fn assert_blocks(recorded: &Recorded, expected: &[(&str, &str, u64)]) {
    let (found, text) = (blocks_of_note(recorded), recorded.report("--view stalls").stdout);
    assert_eq!(found.len(), expected.len(), "{text}");
    for (found, (place, kind, ms)) in found.into_iter().zip(expected) {
        let is_there = found["place"].as_str().unwrap().contains(place) && found["kind"] == *kind;
        assert!(
            is_there && (ms * 950..ms * 2000).contains(&number(&found["length_us"])),
            "{place}: {text}"
        );
    }
    assert!(recorded.report("").stdout.contains("Blocked event loop: "));
}

/// A burst of system calls by any process of the host pauses the tracing, which the recording then says.
fn record_traced<'a>(lab: &'a Lab, arguments: &str) -> Recorded<'a> {
    let was_traced =
        |recorded: &Recorded| blocks_of_note(recorded).iter().all(|it| it["is_confirmed"] == true);
    (0..3).map(|_| lab.record(arguments)).find(was_traced).expect("a loop's polls are never traced")
}

#[test]
fn asyncio_is_blocked_once_however_often_it_is_preempted() {
    let lab = Lab::default();
    let script =
        format!("busy plain 1500 >/dev/null & exec /usr/bin/python3 {}", program("loop.py"));
    std::fs::write(lab.path("script"), script).unwrap();
    let recorded = record_traced(&lab, "-- taskset 1 sh script");
    let naps = ("nap", "sleep", 100);
    assert_blocks(&recorded, &[("render", "running", 500), ("run_tool", "poll", 250), naps, naps]);
}

#[test]
fn node_is_blocked_by_one_long_call_and_not_by_many_short_ones_without_a_pause() {
    let lab = Lab::default();
    let recorded = record_traced(&lab, &format!("-- node {}", program("loop.cjs")));
    assert_blocks(&recorded, &[("parseAtOnce", "running", 500), ("makeThumbnail", "poll", 200)]);
}

fn record_during(lab: &Lab, pid: u32, load: impl FnOnce()) -> Recorded<'_> {
    let recorder = lab.start_recording(&format!("-p {pid}"));
    load();
    lab.recorded(recorder.interrupt())
}

fn get(mut stream: impl Read + Write, target: &str) {
    stream.write_all(format!("GET {target} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
    stream.read_to_end(&mut Vec::new()).unwrap();
}

#[test]
fn tokio_is_blocked_by_a_task_that_blocks() {
    let lab = Lab::default();
    let mut server = lab.start(env!("CARGO_BIN_EXE_tokio_server"));
    let port: u16 = server.await_line("port=").parse().unwrap();
    let request = |_| {
        get(TcpStream::connect(("127.0.0.1", port)).unwrap(), "/report?");
        std::thread::sleep(Duration::from_millis(200));
    };
    let recorded = record_during(&lab, server.pid(), || (0..3).for_each(request));
    assert_blocks(&recorded, &[("await_report", "futex", 100); 3]);
}

#[test]
fn redis_is_blocked_by_a_script_and_by_a_sleep() {
    let lab = Lab::default();
    let mut redis =
        lab.start("redis-server --port 0 --unixsocket redis.sock --enable-debug-command yes");
    let client = redis.poll(|_| UnixStream::connect(lab.path("redis.sock")).ok());
    let ask = |command: &str| {
        (&client).write_all(format!("{command}\r\n").as_bytes()).unwrap();
        BufReader::new(&client).lines().next().unwrap().unwrap();
    };
    let script = "local function now() local t = redis.call('TIME') return t[1] + t[2] / 1e6 end \
        local stop = now() + 0.5 while now() < stop do for i = 1, 1e5 do end end";
    let commands = ["PING", &format!("EVAL \"{script}\" 0"), "DEBUG SLEEP 0.2", "PING"];
    let recorded = record_during(&lab, redis.pid(), || commands.into_iter().for_each(ask));
    assert_blocks(&recorded, &[("lua", "running", 500), ("debugCommand", "sleep", 200)]);
}

#[test]
fn nginx_is_blocked_by_a_log_that_nobody_reads() {
    let lab = Lab::default();
    let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|it| format!("{it}_temp_path .;"))
        .concat();
    let settings = format!(
        "daemon off; master_process off; pid pid; events {{}}
        http {{ access_log log; {folders} server {{ listen unix:nginx.sock; return 204; }} }}"
    );
    std::fs::write(lab.path("nginx.conf"), settings).unwrap();
    let script = "mkfifo log; exec 3<>log; head -c 65536 /dev/zero >&3; exec /usr/sbin/nginx -e stderr -p . -c nginx.conf";
    let mut nginx = Running::start(lab.command("sh").args(["-ec", script]));
    let mut client = nginx.poll(|_| UnixStream::connect(lab.path("nginx.sock")).ok());
    let recorded = record_during(&lab, nginx.pid(), || {
        client.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
        lab.shell("sleep 0.3; head -c 65536 log >/dev/null").ok();
        client.read_to_end(&mut Vec::new()).unwrap();
    });
    assert_blocks(&recorded, &[("ngx_http_", "pipe", 280)]);
}
