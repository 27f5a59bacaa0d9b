//! `/metrics` in Prometheus's text format, and `/healthz`.

use crate::budget::Level;
use crate::export::{Counts, Exporter};
use anyhow::{Context, Result};
use std::fmt::{Display, Write as _};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

/// Each takes one request at a time, so a few slow clients keep no others out.
const THREADS: usize = 4;
const PATIENCE: Duration = Duration::from_secs(2);
const MAX_REQUEST_BYTES: u64 = 16 << 10;

/// The totals run on over all of the agent's recordings.
#[derive(Clone, Default)]
pub struct Status {
    pub level: Level,
    pub step: usize,
    pub recordings: u64,
    pub samples: u64,
    pub lost_samples: u64,
    pub lost_wait_ns: u64,
    pub wait_threshold_ns: u64,
    pub cpu_ns: u64,
    pub memory_bytes: u64,
    pub descriptors: u64,
    pub disk_bytes: u64,
    pub captures: u64,
    /// It is unhealthy unless another interval has been written by then.
    pub healthy_until: Option<Instant>,
}

impl Status {
    fn is_healthy(&self) -> bool {
        self.healthy_until.is_some_and(|until| Instant::now() < until)
    }
}

/// Returns the address that it listens on.
pub fn serve(
    address: SocketAddr,
    status: &Arc<Mutex<Status>>,
    exporter: Option<&Arc<Exporter>>,
) -> Result<SocketAddr> {
    let listener = TcpListener::bind(address)
        .with_context(|| format!("can't listen on {address}; give --metrics another port"))?;
    for _ in 0..THREADS {
        let (listener, status, exporter) =
            (listener.try_clone()?, Arc::clone(status), exporter.cloned());
        std::thread::Builder::new().name("metrics".into()).spawn(move || {
            for client in listener.incoming() {
                if client.and_then(|it| answer(&it, &status, exporter.as_deref())).is_err() {
                    // As when descriptors have run out.
                    std::thread::sleep(PATIENCE / 100);
                }
            }
        })?;
    }
    Ok(listener.local_addr()?)
}

fn answer(
    mut client: &TcpStream,
    status: &Mutex<Status>,
    exporter: Option<&Exporter>,
) -> io::Result<()> {
    client.set_read_timeout(Some(PATIENCE))?;
    client.set_write_timeout(Some(PATIENCE))?;
    let (started, mut lines) =
        (Instant::now(), BufReader::new(client.take(MAX_REQUEST_BYTES)).lines());
    let request = lines.next().transpose()?.unwrap_or_default();
    // A socket that is closed with its headers unread would be reset.
    while started.elapsed() < PATIENCE
        && lines.next().transpose()?.is_some_and(|line| !line.is_empty())
    {}
    let mut words = request.split([' ', '?']);
    let (method, path, status) =
        (words.next(), words.next(), status.lock().unwrap_or_else(PoisonError::into_inner).clone());
    let (code, body) = match path {
        _ if !matches!(method, Some("GET" | "HEAD")) => {
            ("405 Method Not Allowed", "Use GET.\n".to_owned())
        }
        Some("/metrics") => {
            ("200 OK", page(&status, &exporter.map(Exporter::counts).unwrap_or_default()))
        }
        Some("/healthz") if status.is_healthy() => ("200 OK", "ok\n".to_owned()),
        Some("/healthz") => {
            ("503 Service Unavailable", "Nothing has been recorded lately.\n".to_owned())
        }
        _ => ("404 Not Found", "There are /metrics and /healthz.\n".to_owned()),
    };
    let head = format!(
        "HTTP/1.1 {code}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
        body.len()
    );
    client.write_all((head + if method == Some("HEAD") { "" } else { &body }).as_bytes())
}

fn page(it: &Status, receivers: &[Counts]) -> String {
    let (mut page, seconds) = (String::new(), |ns: u64| ns as f64 / 1e9);
    let plain = [
        ("healthy", "Whether an interval has been written lately.", f64::from(it.is_healthy())),
        ("recordings_total", "Recordings begun: one for each capture.", it.recordings as f64),
        ("samples_total", "Clock samples that fell on the target.", it.samples as f64),
        ("lost_samples_total", "Those of them that were lost.", it.lost_samples as f64),
        (
            "lost_wait_seconds_total",
            "Waiting time whose stacks were lost.",
            seconds(it.lost_wait_ns),
        ),
        ("cpu_seconds_total", "The CPU time of the agent and its probes.", seconds(it.cpu_ns)),
        ("memory_bytes", "The agent's own pages and BPF maps.", it.memory_bytes as f64),
        ("open_descriptors", "The agent's open files.", it.descriptors as f64),
        ("budget_steps", "How many steps it has given up for its budgets.", it.step as f64),
        ("frequency_hertz", "The clock's rate.", it.level.frequency.into()),
        (
            "records_waits",
            "Whether the scheduler's probes are attached.",
            it.level.has_waits.into(),
        ),
        (
            "wait_threshold_seconds",
            "The highest in the last interval.",
            seconds(it.wait_threshold_ns),
        ),
        ("captures", "The captures in its folder.", it.captures as f64),
        ("capture_bytes", "Their size.", it.disk_bytes as f64),
    ];
    plain
        .into_iter()
        .for_each(|(name, help, value)| family(&mut page, name, help, [(String::new(), value)]));
    type Figure = fn(&Counts) -> u64;
    let by_protocol: [(&str, &str, Figure); 5] = [
        ("export_sent_total", "Requests that a receiver took.", |it| it.sent),
        ("export_rejected_profiles_total", "Profiles in those that it refused.", |it| {
            it.rejected_profiles
        }),
        ("export_queued", "Requests that wait on disk.", |it| it.queued),
        ("export_queued_bytes", "Their size.", |it| it.queued_bytes),
        ("export_failing", "Whether the last try failed.", |it| it.is_failing.into()),
    ];
    for (name, help, figure) in by_protocol {
        family(
            &mut page,
            name,
            help,
            receivers.iter().map(|it| (format!(r#"{{protocol="{}"}}"#, it.protocol), figure(it))),
        );
    }
    let dropped = receivers.iter().flat_map(|it| {
        it.dropped.iter().map(|(cause, count)| {
            (format!(r#"{{protocol="{}",cause="{cause}"}}"#, it.protocol), count)
        })
    });
    family(&mut page, "export_dropped_total", "Requests that were given up.", dropped);
    page
}

fn family(
    page: &mut String,
    name: &str,
    help: &str,
    values: impl IntoIterator<Item = (String, impl Display)>,
) {
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    for (nth, (labels, value)) in values.into_iter().enumerate() {
        if nth == 0 {
            let _ = writeln!(page, "# HELP hotwait_{name} {help}\n# TYPE hotwait_{name} {kind}");
        }
        let _ = writeln!(page, "hotwait_{name}{labels} {value}");
    }
}
