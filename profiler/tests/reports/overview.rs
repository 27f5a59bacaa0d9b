//! The report with no flags.

use crate::Workdir;
use crate::built::{Built, MS, SECOND};
use hotwait_capture::schema::{Holder, LocationKind, Socket, SocketRole, Wait};

const PEER: &str = "[2001:db8::1234:7]:54321";

/// It has something for every part of the overview.
fn host() -> Built {
    let mut built = Built::new();
    let [client, encoder] = ["python3", "ffmpeg"].map(|name| built.process(name));
    let peer = Some(built.location(LocationKind::Peer, PEER));
    let socket = Some(Socket { role: SocketRole::Asking.into(), peer, ..Socket::default() });
    let stack = built.stack("main;fetch_price:20;recv;tcp_recvmsg_[k]");
    let wait = Wait { thread: client, stack, syscall: Some(45), socket, ..Wait::default() };
    built.repeat(Wait { length_ns: 400 * MS, ..wait }, 0..10 * SECOND, SECOND / 2);
    for (nth, holder) in [encoder, encoder, encoder, client].into_iter().enumerate() {
        let stack = built.stack(&format!("main;step_{nth}"));
        let holder = Some(Holder { kind: 0, thread: Some(holder) });
        let wait = Wait { thread: client, stack, is_runnable: true, holder, ..Wait::default() };
        built.repeat(Wait { length_ns: 10 * MS, ..wait }, 0..10 * SECOND, SECOND / 2);
    }
    for nth in 0..12 {
        let thread = built.process("pool");
        let (idle, stall) = (format!("main;wait_for_pool_{nth}"), format!("main;lock_{nth}"));
        let (idle, stall) = (built.idle(thread, &idle), built.stall(thread, &stall));
        built.0.waits.push(Wait { length_ns: 9 * SECOND - nth * MS, ..idle });
        built.0.waits.push(Wait { length_ns: MS, ..stall });
        built.samples(thread, &format!("main;work_{nth}"), 0, 1);
    }
    built.samples(client, "main;eval;total:4;eval;add_up:9;eval;alloc;page_fault_[k]", 0, 100);
    built.samples(encoder, "main;?", 0, 88);
    built
}

#[test]
fn it_says_who_waited_for_what_and_because_of_whom() {
    let workdir = host().in_workdir();
    for (width, height) in [(80, 24), (200, 50)] {
        let text = workdir.shell(&format!("COLUMNS={width} LINES={height} hotwait report")).stdout;
        assert!(text.lines().count() < height, "{text}");
        assert!(text.lines().all(|line| line.chars().count() <= width), "{text}");
        for words in [
            &["STALLED", "WHO", "FOR", "BECAUSE OF"][..],
            &["8.00 s", "python3 fetch_price", PEER],
            &["800 ms", "python3", "a CPU", "ffmpeg", "(75%)"],
            &["Taken for idle: 9.00 s in pool wait_for_pool_0, ", " more places."],
            &["50.0%", "add_up (shop.py)"],
            &["44.0% of CPU time is in unnamed code, most in shop."],
            &["--symbol-dir"],
        ] {
            let has_all = |line: &str| words.iter().all(|word| line.contains(word));
            assert!(text.lines().any(has_all), "no {words:?} in:\n{text}");
        }
        for word in ["eval", "page_fault", "step_", "older"] {
            assert!(!text.contains(word), "{word} in:\n{text}");
        }
    }
}

#[test]
fn a_stall_without_a_name_comes_with_the_way_to_get_it() {
    let mut built = Built::new();
    let thread = built.process("shop");
    let wait = built.stall(thread, "?");
    built.0.waits.push(Wait { length_ns: SECOND, ..wait });
    let text = built.in_workdir().text("report");
    assert!(text.contains("100.0% of stalled time is in unnamed code, most in shop."), "{text}");
    assert!(!Workdir::new().text("report").contains("unnamed code"));
}

#[test]
fn an_older_capture_says_that_it_has_no_peers_if_it_waited_for_any() {
    let mut built = host();
    built.0.recording.as_mut().unwrap().has_sockets = false;
    let workdir = built.in_workdir();
    assert!(workdir.text("report").contains("has no peers"));
    assert!(!workdir.text("report --comm pool").contains("has no peers"));
}

#[test]
fn it_names_the_cause_within_any_screen() {
    let workdir = Workdir::new();
    for (width, height) in [(60, 30), (80, 24), (200, 50)] {
        let text = workdir.shell(&format!("COLUMNS={width} LINES={height} hotwait report")).stdout;
        assert!(text.lines().count() < height, "{text}");
        assert!(text.lines().all(|line| line.chars().count() <= width), "{text}");
        for words in ["reach their root", "stalled", "fetch_stock", "deliver", "FUNCTION", "Next:"]
        {
            assert!(text.contains(words), "no {words} in:\n{text}");
        }
    }
}

#[test]
fn its_next_command_runs() {
    let workdir = Workdir::new();
    let text = workdir.shell("mv profile.hotwait \"it's \\$here\"; hotwait report it*").stdout;
    let next = text.lines().find_map(|line| line.strip_prefix("Next: hotwait ")).unwrap();
    workdir.text(next);
}

#[test]
fn colour_is_for_terminals_that_want_it() {
    let workdir = Workdir::new();
    let is_styled = |script: &str| {
        let text = workdir.shell(script).stdout;
        assert!(text.contains("fetch_stock"), "{text}");
        text.contains("\x1b[1m")
    };
    assert!(is_styled("TERM=xterm script -qec 'hotwait report' /dev/null"));
    assert!(!is_styled("TERM=xterm NO_COLOR=1 script -qec 'hotwait report' /dev/null"));
    assert!(!is_styled("TERM=xterm hotwait report"));
}

#[test]
fn progress_shows_on_a_terminal_only() {
    let workdir = Workdir::new();
    let slow = "(sleep 1.5; echo a 1) | hotwait report - --format folded";
    let on_terminal = workdir.shell(&format!("TERM=xterm script -qec '{slow}' /dev/null")).stdout;
    assert!(on_terminal.contains("Reading"), "{on_terminal:?}");
    assert_eq!(workdir.shell(&format!("exec 2>&1; {slow}")).stdout, "a 1\n");
}
