//! A wait on a socket, or in a poll for one, names the other end.

use super::{copy_source, stalls, text};
use hotwait_test_macros::parallel_test;
use hotwait_tests::{Lab, number};

/// The program's network is its own, as a container's is, while the recorder's is the host's.
#[parallel_test]
fn of_every_family_and_in_every_poll_in_another_network_namespace() {
    let lab = Lab::default();
    copy_source(&lab, "peers.py");
    std::fs::write(lab.path("script"), "ip link set lo up; exec /usr/bin/python3 peers.py")
        .unwrap();
    let recorded = lab.record("--no-clock -- unshare -n sh -e script");
    let (stalls, report) = (stalls(&recorded), recorded.report("--view stalls").stdout);
    let expected: Vec<_> =
        recorded.run.stdout.lines().filter_map(|it| it.split_once(' ')).collect();
    assert_eq!(expected.len(), 9, "{:#?}", recorded.run);
    for (function, peer) in expected {
        let group =
            stalls.iter().find(|it| text(it, "place").starts_with(&format!("{function} (")));
        assert!(group.is_some_and(|it| it["peer"] == peer), "{function} {peer}: {report}");
    }
    let mut of_servers = stalls.iter().filter(|it| text(it, "place").starts_with("answer ("));
    assert!(
        of_servers.all(|it| it["kind"] != "net" || number(&it["wait_us"]) < 100_000),
        "{report}"
    );
}

/// This one runs on other kernels too, whose sockets are laid out differently.
#[parallel_test]
fn of_a_program_in_c() {
    let lab = Lab::default();
    let recorded = lab.record("--no-clock -- sockets each_family 200");
    let stalls = stalls(&recorded);
    let on_loopback = |name| format!("127.0.0.1:{}", recorded.measured(name));
    for (place, peer, reason) in [
        ("over_tcp", on_loopback("tcp_port"), "awaits the answer"),
        ("over_udp", on_loopback("udp_port"), "connected to"),
        ("over_unix", "server.sock".to_owned(), "connected to"),
    ] {
        let group = stalls.iter().find(|it| it["place"] == place);
        let is_right =
            |it: &serde_json::Value| it["peer"] == peer && text(it, "reason").contains(reason);
        assert!(group.is_some_and(is_right), "{place} {peer}: {stalls:#?}");
    }
}
