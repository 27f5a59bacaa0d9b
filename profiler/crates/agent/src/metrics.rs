//! The agent's figures, in the text format that Prometheus reads.

use crate::export::Counts;
use crate::throttle::Level;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;
use std::time::Instant;

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// The totals run on over all of the agent's captures.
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
    pub fn is_healthy(&self) -> bool {
        self.healthy_until.is_some_and(|until| Instant::now() < until)
    }
}

pub fn encode(status: &Status, receivers: &[Counts]) -> String {
    let (mut registry, mut text) = (Registry::with_prefix("hotwait"), String::new());
    register_own(&mut registry, status);
    register_export(registry.sub_registry_with_prefix("export"), receivers);
    // Writing to a string can't fail.
    let _ = prometheus_client::encoding::text::encode(&mut text, &registry);
    text
}

fn register_own(registry: &mut Registry, it: &Status) {
    let seconds = |ns: u64| ns as f64 / 1e9;
    for (name, help, count) in [
        ("recordings", "Captures begun", it.recordings),
        ("samples", "CPU samples that fell on the target", it.samples),
        ("lost_samples", "CPU samples that were lost", it.lost_samples),
    ] {
        registry.register(name, help, ConstCounter::new(count));
    }
    for (name, help, ns) in [
        ("lost_wait_seconds", "Waiting time whose stacks were lost", it.lost_wait_ns),
        ("cpu_seconds", "The CPU time of the agent and its probes", it.cpu_ns),
    ] {
        registry.register(name, help, ConstCounter::new(seconds(ns)));
    }
    for (name, help, value) in [
        ("healthy", "Whether an interval has been written lately", it.is_healthy().into()),
        ("memory_bytes", "The agent's own pages and BPF maps", it.memory_bytes),
        ("open_descriptors", "The agent's open files", it.descriptors),
        (
            "budget_steps",
            "How many steps it has lowered its detail for its budgets",
            it.step as u64,
        ),
        ("frequency_hertz", "CPU samples per second", it.level.detail.frequency.into()),
        (
            "records_waits",
            "Whether the scheduler's probes are attached",
            it.level.detail.has_waits.into(),
        ),
        ("captures", "The captures in its folder", it.captures),
        ("capture_bytes", "The size of the captures in its folder", it.disk_bytes),
    ] {
        registry.register(name, help, ConstGauge::new(value as i64));
    }
    registry.register(
        "wait_threshold_seconds",
        "The most time that one sampled short wait stood for in the last interval",
        ConstGauge::new(seconds(it.wait_threshold_ns)),
    );
}

fn register_export(registry: &mut Registry, receivers: &[Counts]) {
    type Labels = Vec<(&'static str, &'static str)>;
    let [sent, rejected, dropped]: [Family<Labels, Counter>; 3] = Default::default();
    let [queued, queued_bytes, failing]: [Family<Labels, Gauge>; 3] = Default::default();
    for it in receivers {
        let labels = vec![("protocol", it.protocol)];
        sent.get_or_create(&labels).inc_by(it.sent);
        rejected.get_or_create(&labels).inc_by(it.rejected_profiles);
        queued.get_or_create(&labels).set(it.queued as i64);
        queued_bytes.get_or_create(&labels).set(it.queued_bytes as i64);
        failing.get_or_create(&labels).set(it.is_failing.into());
        for (cause, count) in &it.dropped {
            dropped.get_or_create(&vec![labels[0], ("cause", cause)]).inc_by(*count);
        }
    }
    registry.register("sent", "Requests that a receiver accepted", sent);
    registry.register("rejected_profiles", "Profiles that it rejected in those requests", rejected);
    registry.register("dropped", "Requests that were given up", dropped);
    registry.register("queued", "Requests that wait on disk", queued);
    registry.register("queued_bytes", "The size of the requests that wait on disk", queued_bytes);
    registry.register("failing", "Whether the last attempt failed", failing);
}
