//! A request through nginx to php-fpm, whose script waits for PostgreSQL.

use super::{assert_under, causes, program};
use hotwait_tests::{Endpoint, Lab, PhpSite, list, postgresql};
use std::path::Path;

/// The frame of the line that has this text.
fn frame_of(script: &str, part: &str) -> String {
    let index = std::fs::read_to_string(script).unwrap().lines().position(|it| it.contains(part));
    format!("Orders::total (orders.php:{})", index.unwrap() + 1)
}

fn assert_followed(lab: &Lab, fastcgi: &Endpoint) {
    let (database, script) = (postgresql(lab), program("orders.php"));
    let http = Endpoint::Unix(lab.path("nginx.sock"));
    let site = PhpSite::start(lab, &http, fastcgi, Path::new(&script), "");
    let mut visitor = lab.start(&format!("/usr/bin/python3 {} 8", program("visitor.py")));
    visitor.await_line("ready");
    let pids = [&visitor, &site.nginx, &site.fpm, &database].map(|it| format!("-p {}", it.pid()));
    let recorder = lab.start_recording(&pids.join(" "));
    visitor.send_line();
    visitor.finish().ok();
    let recorded = lab.recorded(recorder.interrupt());
    database.interrupt().ok();

    let [quick, slow] = ["SELECT 1", "pg_sleep"].map(|it| frame_of(&script, it));
    let [quick_path, slow_path] = [&quick, &slow].map(|it| it.replace(' ', "~"));
    let causes = causes(&recorded, "--focus ^visit$ --wait net");
    let chain = |frames| format!("-- nginx .. -- php-fpm* .. {frames} .. -- postgres .. pg_sleep");
    causes.assert_share(80, &chain("php_execute_script"));
    causes.assert_share(80, &chain(&format!("{{main}}~(orders.php:*) .. {slow_path} .. pg_query")));
    causes.assert_none(&format!("{quick_path} .. pg_sleep"));
    assert_under(&causes, 5, &quick_path);
    assert_under(&causes, 3, "[unknown~cause*");
    let stalls = recorded.json("stalls");
    let of_php = list(&stalls["stalls"]).iter().find(|it| it["comm"] == "php-fpm8.2");
    assert_eq!(of_php.unwrap()["place"], slow, "{stalls}");
}

#[test]
fn a_request_is_followed_by_php_line_over_a_unix_socket() {
    let lab = Lab::default();
    assert_followed(&lab, &Endpoint::Unix(lab.path("fpm.sock")));
}

#[test]
fn a_request_is_followed_by_php_line_over_tcp() {
    assert_followed(&Lab::default(), &Endpoint::free_port());
}
