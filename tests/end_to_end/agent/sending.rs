//! Sending, from the probes to a receiver. The `export` module's own tests cover the protocols.

use super::{AGENT, NO_CPU_BUDGET, start};
use hotwait_test_macros::parallel_test;
use hotwait_tests::Lab;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

/// It answers 503 until it is up.
#[derive(Default)]
struct Receiver {
    is_up: AtomicBool,
    /// The heads, in lower case, and the bodies.
    taken: Mutex<Vec<(String, Vec<u8>)>>,
}

impl Receiver {
    fn listen(self: &Arc<Self>) -> String {
        let (listener, this) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::clone(self));
        let url = format!("http://{}", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (mut reader, mut head) = (BufReader::new(&client), String::new());
                while reader.read_line(&mut head).is_ok_and(|bytes| bytes > 2) {}
                head.make_ascii_lowercase();
                let length =
                    head.lines().find_map(|it| it.strip_prefix("content-length: ")?.parse().ok());
                let mut body = vec![0; length.unwrap_or(0)];
                let is_taken =
                    reader.read_exact(&mut body).is_ok() && this.is_up.load(Ordering::SeqCst);
                this.taken.lock().unwrap().extend(is_taken.then_some((head, body)));
                let status = if is_taken { "200 OK" } else { "503 Service Unavailable" };
                let _ = write!(
                    &client,
                    "HTTP/1.1 {status}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
                );
            }
        });
        url
    }
}

#[parallel_test]
fn what_a_receiver_missed_arrives_once_it_is_back() {
    let (lab, receiver) = (Lab::default(), Arc::new(Receiver::default()));
    let url = receiver.listen();
    std::fs::write(lab.path("headers"), "Authorization: Bearer opensesame\r\n").unwrap();
    let flags = format!(
        "{NO_CPU_BUDGET} --otlp {url} --pyroscope {url} --headers headers --label region=north-1"
    );
    std::fs::write(lab.path("script"), "busy plain 700; idle rounds 1; sleep 100").unwrap();
    let mut agent = start(&lab, &format!("{flags} -- sh script"));
    let both =
        |name: &str| ["otlp", "pyroscope"].map(|it| format!("export_{name}{{protocol=\"{it}\"}}"));
    // However long the work takes, the intervals that hold it must be among those that were missed.
    agent.running.await_line("long_us");
    let missed = (agent.metrics().get(&both("queued")[0]) + 2.0).max(4.0);
    agent.until(|it| both("queued").iter().all(|name| it.get(name) >= missed));
    assert_eq!(both("failing").map(|name| agent.metrics().get(&name)), [1.0; 2]);
    receiver.is_up.store(true, Ordering::SeqCst);
    let metrics = agent.until(|it| both("sent_total").iter().all(|name| it.get(name) >= missed));
    assert_eq!(metrics.get("lost_samples_total"), 0.0);
    let run = agent.running.interrupt();
    run.assert(143, &["503"]);
    assert!(!run.stderr.contains("opensesame"));

    let taken = receiver.taken.lock().unwrap();
    assert!(taken.iter().all(|(head, _)| head.contains("authorization: bearer opensesame")));
    let sent_to = |path: &str| -> Vec<u8> {
        let requests = taken.iter().filter(|(head, _)| head.starts_with(&format!("post {path} ")));
        requests.flat_map(|(_, body)| body.clone()).collect()
    };
    std::fs::write(lab.path("otlp.gz"), sent_to("/v1development/profiles")).unwrap();
    lab.run("gzip -d otlp.gz").ok();
    let otlp = std::fs::read(lab.path("otlp")).unwrap();
    for (bytes, words) in [
        (otlp, ["north-1", "host.name", "leaf", "off_cpu", "clock_nanosleep"]),
        (
            sent_to("/push.v1.pusherservice/push"),
            ["north-1", "service_name", "busy", "off_cpu", "process_cpu"],
        ),
    ] {
        let text = bytes.escape_ascii().to_string();
        assert!(words.iter().all(|word| text.contains(word)), "not all of {words:?} in {text:?}");
    }
}

#[parallel_test]
fn opentelemetrys_variables_add_a_receiver_and_keep_their_headers_to_it() {
    let (lab, receiver) = (Lab::default(), Arc::new(Receiver::default()));
    receiver.is_up.store(true, Ordering::SeqCst);
    let url = receiver.listen();
    let variables = format!(
        "env OTEL_EXPORTER_OTLP_ENDPOINT={url} OTEL_EXPORTER_OTLP_HEADERS=x-key=opensesame \
         OTEL_EXPORTER_OTLP_COMPRESSION=none OTEL_SERVICE_NAME=checkout"
    );
    let refused = lab.run(&format!("{variables} OTEL_EXPORTER_OTLP_PROTOCOL=grpc {AGENT} -- true"));
    refused.assert(2, &["OTEL_EXPORTER_OTLP_PROTOCOL asks for grpc", "4318"]);
    assert!(!lab.path("kept").exists());

    let run = lab
        .run(&format!("{variables} {AGENT} {NO_CPU_BUDGET} --pyroscope {url} -- busy plain 700"));
    run.assert(
        0,
        &[&format!("Sending profiles to otlp at {url}, using OTEL_EXPORTER_OTLP_ENDPOINT")],
    );
    assert!(!run.stderr.contains("opensesame"));
    let taken = receiver.taken.lock().unwrap();
    for (path, is_otlp) in
        [("/v1development/profiles", true), ("/push.v1.pusherservice/push", false)]
    {
        let mut requests = taken.iter().filter(|(head, _)| head.contains(path)).peekable();
        assert!(requests.peek().is_some(), "nothing came to {path}");
        for (head, body) in requests {
            assert_eq!(head.contains("x-key: opensesame"), is_otlp, "{head}");
            assert_eq!(body.escape_ascii().to_string().contains("checkout"), is_otlp);
        }
    }
}
