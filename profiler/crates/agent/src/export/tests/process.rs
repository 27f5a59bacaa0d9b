//! What needs a process of its own: the messages on stderr, `SSL_CERT_FILE`, and SIGKILL.

use super::mock::{Mock, gunzip, reply, status};
use super::{LONG, finished, profile, queued_files, settings, start, wait_until};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs};

const JOB: &str = "HOTWAIT_TEST_EXPORT";

/// Runs the calling test again, in `folder`, where [`ran_as_child`] exports two profiles.
/// `until` is `sent` or `failing`.
fn child(folder: &Path, protocol: &str, url: &str, until: &str) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command
        .args(["--exact", std::thread::current().name().unwrap()])
        .current_dir(folder)
        .env(JOB, format!("{protocol} {url} {until}"))
        .env_remove("SSL_CERT_DIR");
    command
}

fn ran_as_child() -> bool {
    let Ok(job) = env::var(JOB) else { return false };
    let [protocol, url, until] = job.split(' ').collect::<Vec<_>>().try_into().unwrap();
    let mut settings = settings(protocol, url, Path::new("."));
    settings.headers = Some("headers".into()).filter(|_| Path::new("headers").exists());
    let exporter = start(settings);
    (0..2).for_each(|_| exporter.send(&profile()));
    fs::write("queued", "").unwrap();
    if until == "failing" {
        wait_until("failed", || exporter.counts()[0].is_failing);
    }
    exporter.finish(if until == "failing" { Duration::ZERO } else { LONG });
    true
}

fn stderr_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn each_change_of_state_is_told_once() {
    if ran_as_child() {
        return;
    }
    // A `google.rpc.Status`.
    let busy = reply(503, &[], b"\x08\x0e\x12\x08too busy");
    let (folder, mock) = (tempfile::tempdir().unwrap(), Mock::scripted(vec![busy; 5]));
    let told = stderr_of(&mut child(folder.path(), "otlp", &mock.url, "sent"));
    let expected = [
        "warning: otlp at URL answers with status 503 (too busy), so profiles wait on disk",
        "  The receiver's log may say why.",
        "otlp at URL takes profiles again",
        "otlp at URL: 2 requests sent",
    ];
    assert_eq!(told.replace(&mock.url, "URL").lines().collect::<Vec<_>>(), expected);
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
    let up = Mock::scripted(Vec::new());
    assert_eq!(finished(&start(settings("otlp", &up.url, folder.path()))).sent, 2);
    assert_eq!(up.requests()[0].body, down.requests()[0].body);
}

#[test]
fn tls_needs_the_certificates_root() {
    if ran_as_child() {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let signed = "-CA root.pem -CAkey root.key -addext subjectAltName=IP:127.0.0.1 \
                  -addext basicConstraints=CA:FALSE";
    for (name, more) in [("root", ""), ("other", ""), ("server", signed)] {
        let arguments = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN={name} \
             -keyout {name}.key -out {name}.pem {more}"
        );
        stderr_of(Command::new("openssl").args(arguments.split_whitespace()).current_dir(&folder));
    }
    #[allow(deprecated, reason = "it is the one provider that is built")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = rustls::ServerConfig::builder_with_provider(provider);
    let config = config
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(
            vec![CertificateDer::from_pem_file(folder.path().join("server.pem")).unwrap()],
            PrivateKeyDer::from_pem_file(folder.path().join("server.key")).unwrap(),
        );
    let mock = Mock::with_tls(Some(Arc::new(config.unwrap())), |_, _| status(200));
    let told = |root, until| {
        stderr_of(child(folder.path(), "otlp", &mock.url, until).env("SSL_CERT_FILE", root))
    };
    let refused = told("other.pem", "failing");
    assert!(refused.contains("certificate") && refused.contains("SSL_CERT_FILE"), "{refused}");
    assert!(mock.requests().is_empty());
    assert_eq!(told("root.pem", "sent"), format!("otlp at {}: 4 requests sent\n", mock.url));
}
