//! What needs a process of its own: the messages on stderr, `SSL_CERT_FILE`, and SIGKILL.

use super::mock::{Mock, gunzip, reply, status};
use super::servers::{Collector, Limits, Pyroscope};
use super::{LONG, certificates, finished, profile, queued_files, settings, start, wait_until};
use crate::export::OtelVariables;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs};

const JOB: &str = "HOTWAIT_TEST_EXPORT";

/// Runs the calling test again, in `folder`, where [`ran_as_child`] exports two profiles.
/// `until` is `sent` or `failing`.
pub fn child(folder: &Path, protocol: &str, url: &str, until: &str) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command
        .args(["--exact", std::thread::current().name().unwrap()])
        .current_dir(folder)
        .env_clear()
        .env(JOB, format!("{protocol} {url} {until}"));
    command
}

pub fn ran_as_child() -> bool {
    let Ok(job) = env::var(JOB) else { return false };
    let [protocol, url, until] = job.split(' ').collect::<Vec<_>>().try_into().unwrap();
    let mut settings = settings(protocol, url, Path::new("."));
    settings.headers = Some("headers".into()).filter(|_| Path::new("headers").exists());
    settings.variables =
        OtelVariables::read(protocol == "otlp", &[], |it| env::var_os(it)).unwrap();
    let exporter = start(settings);
    (0..2).for_each(|_| exporter.send(&profile()));
    fs::write("queued", "").unwrap();
    if until == "failing" {
        wait_until("failed", || exporter.counts()[0].is_failing);
    }
    exporter.finish(if until == "failing" { Duration::ZERO } else { LONG });
    true
}

pub fn stderr_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn each_change_of_state_is_told_once() {
    if ran_as_child() {
        return;
    }
    let pipeline_errors = vec![(Collector::UNAVAILABLE, "too busy"); 5];
    let mock = Collector { pipeline_errors, ..Collector::default() }.listen();
    let folder = tempfile::tempdir().unwrap();
    let told = stderr_of(&mut child(folder.path(), "otlp", &mock.url, "sent"));
    let expected = [
        "Sending profiles to otlp at URL.",
        "warning: otlp at URL answers with status 503 (too busy), so profiles wait on disk",
        "  The receiver's log may say why.",
        "otlp at URL takes profiles again",
        "otlp at URL: 2 requests sent",
    ];
    assert_eq!(told.replace(&mock.url, "URL").lines().collect::<Vec<_>>(), expected);
}

#[test]
fn a_quota_is_told_once_in_the_servers_words() {
    if ran_as_child() {
        return;
    }
    let mock = Pyroscope::listen(Limits { over_quota: Some("idle"), ..Limits::default() }).mock;
    let folder = tempfile::tempdir().unwrap();
    let told = stderr_of(&mut child(folder.path(), "pyroscope", &mock.url, "sent"));
    let expected = [
        "Sending profiles to pyroscope at URL.",
        "warning: pyroscope at URL answers with status 429 (limit of 128 MiB/hour reached for usage \
         group idle, next reset at 2026-03-03T11:00:00Z), so the profiles over that limit are lost",
        "  Raise the receiver's limits if this goes on.",
        "pyroscope at URL: 0 requests sent, 2 dropped (over_quota)",
    ];
    assert_eq!(told.replace(&mock.url, "URL").lines().collect::<Vec<_>>(), expected);
}

#[test]
fn the_variables_in_use_are_named_without_their_secrets() {
    if ran_as_child() {
        return;
    }
    let mock = Mock::new(|_, request| {
        let echo = format!("bad key {}", request.header("x-key"));
        reply(401, &["Content-Type: text/plain"], echo.as_bytes())
    });
    let folder = tempfile::tempdir().unwrap();
    let told = stderr_of(
        child(folder.path(), "neither", "", "sent")
            .env("OTEL_EXPORTER_OTLP_ENDPOINT", mock.url.replace("://", "://quixote:hunter2@"))
            .env("OTEL_EXPORTER_OTLP_HEADERS", " x-key = sword%66ish "),
    );
    let expected = [
        "Sending profiles to otlp at URL, using OTEL_EXPORTER_OTLP_ENDPOINT, OTEL_EXPORTER_OTLP_HEADERS.",
        "warning: otlp at URL answers with status 401 (bad key [hidden]), so profiles are dropped",
        "  Check the credentials in the headers or in the URL.",
        "otlp at URL: 0 requests sent, 2 dropped (refused)",
    ];
    assert_eq!(told.replace(&mock.url, "URL").lines().collect::<Vec<_>>(), expected);
    assert_eq!(mock.requests()[0].header("x-key"), "swordfish");
}

#[test]
fn secrets_reach_the_receiver_and_nothing_else() {
    if ran_as_child() {
        return;
    }
    let mock = Mock::new(|_, request| {
        let echo =
            format!("bad tenant: {} {:?} quixote:hunter2", request.line, request.headers.values());
        let body = serde_json::json!({ "code": "unavailable", "message": echo });
        reply(503, &[], body.to_string().as_bytes())
    });
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("headers"), "X-Token: swordfish\n").unwrap();
    let url = format!("{}?key=xyzzy", mock.url.replace("://", "://quixote:hunter2@"));
    let told = stderr_of(&mut child(folder.path(), "pyroscope", &url, "failing"));
    assert!(
        told.contains("(bad tenant: POST [hidden]") && told.contains("queued for the next"),
        "{told}"
    );

    let (request, login) = (&mock.requests()[0], "cXVpeG90ZTpodW50ZXIy");
    assert!(request.line.ends_with("/Push?key=xyzzy"));
    assert_eq!(request.headers["authorization"], format!("Basic {login}"));
    assert_eq!(request.headers["x-token"], "swordfish");
    let files = queued_files(folder.path());
    assert_eq!(files.len(), 2);
    let queued = files.iter().map(|path| {
        let bytes = fs::read(path).unwrap();
        let content = gunzip(bytes.splitn(2, |byte| *byte == b'\n').nth(1).unwrap());
        format!("{path:?} {}", hotwait_text::decode(&content))
    });
    for text in queued.chain([told]) {
        for secret in ["quixote", "hunter2", "xyzzy", "swordfish", login] {
            assert!(!text.contains(secret), "{secret} is in {text}");
        }
    }
}

#[test]
fn the_queue_survives_sigkill() {
    if ran_as_child() {
        return;
    }
    let (folder, down) = (tempfile::tempdir().unwrap(), Mock::new(|_, _| status(503)));
    let mut command = child(folder.path(), "otlp", &down.url, "sent");
    let mut running = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    wait_until("queued", || folder.path().join("queued").exists() && !down.requests().is_empty());
    running.kill().unwrap();
    running.wait().unwrap();
    let up = Collector::default().listen();
    assert_eq!(finished(&start(settings("otlp", &up.url, folder.path()))).sent, 2);
    assert_eq!(up.requests()[0].body, down.requests()[0].body);
}

#[test]
fn tls_needs_the_certificates_root() {
    if ran_as_child() {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    certificates::make(folder.path());
    let mock = Collector::default().listen_with_tls(certificates::server(folder.path(), false));
    let told = |root, until| {
        stderr_of(child(folder.path(), "otlp", &mock.url, until).env("SSL_CERT_FILE", root))
    };
    let refused = told("other.pem", "failing");
    assert!(refused.contains("certificate") && refused.contains("SSL_CERT_FILE"), "{refused}");
    assert!(mock.requests().is_empty());
    let accepted = told("root.pem", "sent").replace(&mock.url, "URL");
    assert_eq!(accepted, "Sending profiles to otlp at URL.\notlp at URL: 4 requests sent\n");
}
