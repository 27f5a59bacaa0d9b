//! OpenTelemetry's environment variables.

use super::contents::read_otlp;
use super::mock::{Mock, status};
use super::servers::{Collector, Limits, Pyroscope, pushed};
use super::{LONG, certificates, finished, profile, settings, start, wait_until};
use crate::export::{Exporter, Label, OtelVariables, Settings};
use std::fs;
use std::path::Path;
use std::time::Duration;

/// `text` is `NAME=VALUE` words, in which `*` stands for `OTEL_EXPORTER_OTLP_`.
fn read(has_flag: bool, labels: &[Label], text: &str) -> anyhow::Result<OtelVariables> {
    let text = text.replace('*', "OTEL_EXPORTER_OTLP_");
    OtelVariables::read(has_flag, labels, |wanted| {
        let mut pairs = text.split_whitespace().filter_map(|it| it.split_once('='));
        Some(pairs.find(|(name, _)| *name == wanted)?.1.into())
    })
}

/// With one profile queued.
fn start_with(text: &str, mut settings: Settings) -> Exporter {
    settings.variables = read(settings.otlp.is_some(), &settings.labels, text).unwrap();
    let exporter = start(settings);
    exporter.send(&profile());
    exporter
}

fn without_flags(folder: &Path) -> Settings {
    settings("neither", "", folder)
}

#[test]
fn only_the_endpoint_for_all_signals_gets_a_path() {
    for (text, line) in [
        ("*ENDPOINT=URL *PROTOCOL=HTTP/protobuf", "POST /v1development/profiles"),
        ("*ENDPOINT=URL/otlp/ *PROFILES_ENDPOINT=", "POST /otlp/v1development/profiles"),
        ("*ENDPOINT=URL/otlp *PROFILES_ENDPOINT=URL/in/", "POST /in/"),
        ("*PROFILES_ENDPOINT=URL *PROTOCOL=grpc *PROFILES_PROTOCOL=http/protobuf", "POST /"),
    ] {
        let (mock, folder) = (Mock::scripted(Vec::new()), tempfile::tempdir().unwrap());
        finished(&start_with(&text.replace("URL", &mock.url), without_flags(folder.path())));
        assert_eq!(mock.requests()[0].line, line);
    }
}

#[test]
fn flags_win_over_variables() {
    let [flag, variable] = [(); 2].map(|()| Collector::default().listen());
    let folder = tempfile::tempdir().unwrap();
    let mut settings = settings("otlp", &flag.url, folder.path());
    settings.labels = ["service_name=flag", "zone=flag"].map(|it| it.parse().unwrap()).into();
    settings.headers = Some(folder.path().join("headers"));
    fs::write(folder.path().join("headers"), "X-Both: flag").unwrap();
    let text = format!(
        "*PROFILES_ENDPOINT={} *PROTOCOL=grpc *HEADERS=x-both=variable,x-one=variable \
         OTEL_SERVICE_NAME=variable OTEL_RESOURCE_ATTRIBUTES=zone=variable",
        variable.url
    );
    assert_eq!(finished(&start_with(&text, settings)).sent, 1);
    let requests = flag.requests();
    assert_eq!(["x-both", "x-one"].map(|it| requests[0].header(it)), ["flag", "variable"]);
    let resource = &read_otlp(&requests).1[0];
    assert_eq!([&resource["service.name"], &resource["zone"]], ["flag"; 2]);
    assert!(variable.requests().is_empty());
}

#[test]
fn neither_receiver_gets_what_is_meant_for_the_other() {
    let (otlp, pyroscope) =
        (Collector::default().listen(), Pyroscope::listen(Limits::default()).mock);
    let folder = tempfile::tempdir().unwrap();
    let mut settings = settings("pyroscope", &pyroscope.url, folder.path());
    settings.headers = Some(folder.path().join("headers"));
    fs::write(folder.path().join("headers"), "X-File: a\n[otlp]\nX-Section: b").unwrap();
    let text = format!(
        "*ENDPOINT={} *HEADERS=x-all=c *PROFILES_HEADERS=X-Key=Bearer%20d%2C+e==, OTEL_SERVICE_NAME=shop",
        otlp.url
    );
    finished(&start_with(&text, settings));
    let headers = |mock: &Mock| {
        ["x-file", "x-section", "x-all", "x-key"].map(|it| mock.requests()[0].header(it).to_owned())
    };
    assert_eq!(headers(&otlp), ["", "b", "", "Bearer d,+e=="]);
    assert_eq!(headers(&pyroscope), ["a", "", "", ""]);
    assert!(pushed(&pyroscope.requests()).iter().all(|it| it.labels["service_name"] != "shop"));
}

#[test]
fn attributes_reach_every_resource_but_replace_nothing_that_tells_processes_apart() {
    let listed = "OTEL_RESOURCE_ATTRIBUTES=service.name=listed,host.name=db-7,team%3D=a%2C%C3%A4,\
                  k8s.pod.name=agent,process.executable.name=agent";
    for (more, service) in [("", "listed"), ("OTEL_SERVICE_NAME=named", "named")] {
        let (mock, folder) = (Collector::default().listen(), tempfile::tempdir().unwrap());
        finished(&start_with(
            &format!("{listed} {more}"),
            settings("otlp", &mock.url, folder.path()),
        ));
        let resources = read_otlp(&mock.requests()).1;
        assert!(resources.len() > 1);
        for resource in resources {
            assert_eq!(
                ["service.name", "host.name", "team="].map(|it| &resource[it]),
                [service, "db-7", "a,ä"]
            );
            assert!(!resource.values().any(|value| value == "agent"), "{resource:?}");
        }
    }
}

#[test]
fn compression_can_be_turned_off() {
    for (text, encoding) in [("", "gzip"), ("*COMPRESSION=gzip", "gzip"), ("*COMPRESSION=None", "")]
    {
        let (mock, folder) = (Collector::default().listen(), tempfile::tempdir().unwrap());
        assert_eq!(finished(&start_with(text, settings("otlp", &mock.url, folder.path()))).sent, 1);
        assert_eq!(mock.requests()[0].header("content-encoding"), encoding);
    }
}

#[test]
fn the_timeout_is_in_milliseconds_and_zero_is_the_longest() {
    let timeout = |text| read(true, &[], text).unwrap().timeout;
    assert_eq!(timeout("*TIMEOUT=1 *PROFILES_TIMEOUT=2500"), Some(Duration::from_millis(2500)));
    assert_eq!(timeout("*TIMEOUT=0"), timeout("*TIMEOUT=18446744073709551615"));
    let mock = Mock::new(|_, _| {
        std::thread::sleep(2 * LONG);
        status(200)
    });
    let folder = tempfile::tempdir().unwrap();
    let _exporter = start_with("*TIMEOUT=100", settings("otlp", &mock.url, folder.path()));
    wait_until("tried thrice", || mock.requests().len() >= 3);
}

#[test]
fn both_sides_of_tls_are_checked() {
    let folder = tempfile::tempdir().unwrap();
    certificates::make(folder.path());
    let mock = Collector::default().listen_with_tls(certificates::server(folder.path(), true));
    let sending = |text: &str| {
        let queue = tempfile::tempdir().unwrap();
        let text = text.replace('=', &format!("={}/", folder.path().display()));
        (start_with(&text, settings("otlp", &mock.url, queue.path())), queue)
    };
    let client = "*CLIENT_CERTIFICATE=client.pem *PROFILES_CLIENT_KEY=client.key";
    for text in ["*CERTIFICATE=root.pem", client, &format!("*CERTIFICATE=other.pem {client}")] {
        let (exporter, _queue) = sending(text);
        wait_until("failed", || exporter.counts()[0].is_failing);
    }
    assert!(mock.requests().is_empty());
    assert_eq!(finished(&sending(&format!("*CERTIFICATE=root.pem {client}")).0).sent, 1);
}

#[test]
fn an_unusable_value_is_named_with_a_cure_but_not_repeated() {
    let folder = tempfile::tempdir().unwrap();
    certificates::make(folder.path());
    for (text, cause) in [
        ("*ENDPOINT=ftp://ann:hunter2@localhost", "ENDPOINT has no usable URL"),
        ("*PROTOCOL=grpc", "PROTOCOL asks for grpc"),
        ("*PROFILES_PROTOCOL=http/json", "PROFILES_PROTOCOL asks for http/json"),
        ("*PROTOCOL=hunter2", "PROTOCOL asks for an unknown"),
        ("*HEADERS=a=b,hunter2", "HEADERS can't be read at entry 2"),
        ("*HEADERS=a=hunter2%FF", "HEADERS can't be read at entry 1"),
        ("*HEADERS=a=hunter2%0D%0Ab:c", "HEADERS can't be used: entry 1 has a value"),
        ("*HEADERS=a:hunter2=b", "HEADERS can't be used: entry 1 doesn't start"),
        ("*HEADERS=Content-Type=hunter2", "hotwait must set itself"),
        ("*TIMEOUT=hunter2", "TIMEOUT is no number"),
        ("*TIMEOUT=-1", "TIMEOUT is no number"),
        ("*COMPRESSION=hunter2", "COMPRESSION asks for an unknown"),
        ("OTEL_RESOURCE_ATTRIBUTES==hunter2", "ATTRIBUTES can't be read at entry 1"),
        ("*CERTIFICATE=DIR/hunter2", "CERTIFICATE names a file that can't be read"),
        ("*CERTIFICATE=DIR/root.key", "CERTIFICATE names a file without a valid"),
        ("*CLIENT_KEY=DIR/client.key", "CLIENT_KEY is set alone"),
        (
            "*CLIENT_CERTIFICATE=DIR/client.pem *CLIENT_KEY=DIR/client.pem",
            "KEY names a file without",
        ),
        ("*CLIENT_CERTIFICATE=DIR/client.pem *CLIENT_KEY=DIR/other.key", "KEY doesn't go with"),
    ] {
        let text = text.replace("DIR", folder.path().to_str().unwrap());
        let error =
            read(false, &[], &format!("{text} *ENDPOINT=http://localhost")).err().expect(&text);
        let error = format!("{error:#}");
        assert!(
            error.contains(cause) && error.contains("\n  ") && !error.contains("hunter2"),
            "{error}"
        );
    }
}

#[test]
fn they_are_not_read_without_a_receiver_or_when_disabled() {
    for text in ["*PROTOCOL=grpc *TIMEOUT=x", "OTEL_SDK_DISABLED=True *ENDPOINT=http://localhost"] {
        let variables = read(false, &[], text).unwrap();
        assert!(!variables.has_endpoint() && variables.names.is_empty());
    }
}
