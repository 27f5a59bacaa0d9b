//! What the servers store, and what their limits lead to.

use super::contents::{expected, read_otlp, sampled_every, wide_profile};
use super::servers::{Collector, Limits, Pyroscope};
use super::{dropped, export, finished, profile, settings, start};
use crate::export::batch::MAX_SAMPLES;
use crate::export::sender::MAX_TRIES;
use crate::export::{Counts, Settings};
use hotwait_report::model::{Profile, StackView, process_name};
use std::collections::BTreeMap;

const PROTOCOLS: [&str; 2] = ["otlp", "pyroscope"];
const CPU: &str = "process_cpu:cpu:nanoseconds:cpu:nanoseconds";

/// As [`Pyroscope::totals`] gives them.
fn totals_of(protocol: &str, profile: &Profile) -> BTreeMap<(String, String), u64> {
    let period = if protocol == "otlp" { ":" } else { "off_cpu:nanoseconds" };
    let (off_cpu, mut totals) = (format!("off_cpu:off_cpu:nanoseconds:{period}"), BTreeMap::new());
    for (view, profile_type) in [(StackView::Cpu, CPU), (StackView::OffCpu, &off_cpu)] {
        profile.for_each_event(view, |event| {
            let service = process_name(profile.thread(event.thread));
            *totals.entry((profile_type.to_owned(), service)).or_default() += event.ns;
        });
    }
    totals
}

fn export_to(limits: Limits, protocol: &str, profile: &Profile) -> (Pyroscope, Counts) {
    let server = Pyroscope::listen(limits);
    let counts = export(protocol, &server.mock.url, profile);
    (server, counts)
}

#[test]
fn pyroscope_files_cpu_time_under_process_cpu_whatever_the_period() {
    for protocol in PROTOCOLS {
        for (period_ns, start_ns) in [(10_101_010, 0), (52_631_578, 0), (10_101_010, 100_000_007)] {
            let mut profile = sampled_every(period_ns, 3, 5);
            profile.range.start = start_ns;
            let totals = export_to(Limits::default(), protocol, &profile).0.totals();
            assert_eq!(totals, totals_of(protocol, &profile));
            assert!(totals.keys().map(|(profile_type, _)| profile_type).eq([CPU]));
        }
    }
}

#[test]
fn pyroscope_takes_every_series_with_the_most_labels() {
    for protocol in PROTOCOLS {
        let (server, folder) = (Pyroscope::listen(Limits::default()), tempfile::tempdir().unwrap());
        let labels = (0..16).map(|it| format!("l{it}={}", "x".repeat(2048)).parse().unwrap());
        let labels = labels.collect();
        let exporter =
            start(Settings { labels, ..settings(protocol, &server.mock.url, folder.path()) });
        exporter.send(&profile());
        assert_eq!(dropped(&finished(&exporter)), []);
        assert_eq!(server.totals(), totals_of(protocol, &profile()));
    }
}

#[test]
fn pyroscope_takes_no_part_of_a_long_series_for_a_copy() {
    let profile = wide_profile(MAX_SAMPLES as u32 + 1, 5);
    for protocol in PROTOCOLS {
        let (server, _) = export_to(Limits::default(), protocol, &profile);
        assert_eq!(
            server.series().iter().map(|it| it.samples.len()).collect::<Vec<_>>(),
            [4000, 4001]
        );
        assert_eq!(server.totals(), totals_of(protocol, &profile));
    }
}

#[test]
fn a_service_over_its_quota_holds_up_no_other() {
    for protocol in PROTOCOLS {
        let server =
            Pyroscope::listen(Limits { over_quota: Some("supplier"), ..Limits::default() });
        let folder = tempfile::tempdir().unwrap();
        // The verdict must not depend on words that are hidden for resembling a secret.
        let url = format!("{}?next=reset", server.mock.url);
        let (exporter, unlimited) =
            (start(settings(protocol, &url, folder.path())), wide_profile(3, 5));
        exporter.send(&profile());
        exporter.send(&unlimited);
        let counts = finished(&exporter);
        assert_eq!((counts.sent, dropped(&counts)), (1, vec![("over_quota", 1)]));
        assert_eq!(server.mock.requests().len(), 2);
        let mut wanted = totals_of(protocol, &profile());
        wanted.retain(|(_, service), _| service != "supplier");
        wanted.extend(totals_of(protocol, &unlimited));
        assert_eq!(server.totals(), wanted);
    }
}

#[test]
fn the_limit_on_series_is_not_tried_again() {
    for protocol in PROTOCOLS {
        let limits = Limits { active_series: Some(1), ..Limits::default() };
        let (server, counts) = export_to(limits, protocol, &profile());
        assert_eq!(dropped(&counts), [("over_quota", 1)]);
        assert_eq!((server.mock.requests().len(), server.series().len()), (1, 1));
    }
}

#[test]
fn a_rate_limit_or_an_outage_is_waited_out_and_nothing_counts_twice() {
    let rate_limited = Limits { rate_limited_requests: 3, ..Limits::default() };
    let unavailable = Limits { unavailable_requests: 3, ..Limits::default() };
    for protocol in PROTOCOLS {
        for limits in [&rate_limited, &unavailable] {
            let (server, counts) = export_to(limits.clone(), protocol, &profile());
            assert_eq!(
                (counts.sent, dropped(&counts), server.mock.requests().len()),
                (1, vec![], 4)
            );
            assert_eq!(server.totals(), totals_of(protocol, &profile()));
        }
    }
}

#[test]
fn a_rate_limit_that_is_listed_beside_a_quota_is_waited_out() {
    let first = export_to(Limits::default(), "otlp", &profile()).0.series().remove(0);
    let service = &*first.labels["service_name"].clone().leak();
    let limits =
        Limits { over_quota: Some(service), rate_limited_requests: 1, ..Limits::default() };
    let (server, counts) = export_to(limits, "otlp", &profile());
    assert_eq!((dropped(&counts), server.mock.requests().len()), (vec![("over_quota", 1)], 2));
    let mut wanted = totals_of("otlp", &profile());
    wanted.retain(|(_, other), _| other != service);
    assert_eq!(server.totals(), wanted);
}

#[test]
fn a_rate_limit_that_never_passes_does_not_block_the_queue() {
    for protocol in PROTOCOLS {
        let limits = Limits { rate_limited_requests: usize::MAX, ..Limits::default() };
        let (server, counts) = export_to(limits, protocol, &profile());
        assert_eq!(dropped(&counts), [("rate_limited", 1)]);
        assert_eq!(server.mock.requests().len(), MAX_TRIES as usize);
    }
}

#[test]
fn a_profile_that_is_too_old_is_not_tried_again() {
    for protocol in PROTOCOLS {
        let limits = Limits { now_unix_ns: Some(i64::MAX), ..Limits::default() };
        let (server, counts) = export_to(limits, protocol, &profile());
        assert_eq!((dropped(&counts), server.mock.requests().len()), (vec![("refused", 1)], 1));
    }
}

/// Only OTLP to Pyroscope gets a 413. A push gets a 429 and then a 400, and the Collector says 400.
#[test]
fn a_request_over_a_servers_size_limit_is_split_whatever_the_status() {
    const LIMIT: usize = 6000;
    let profile = wide_profile(2000, 20);
    for protocol in PROTOCOLS {
        let limits = Limits { body_bytes: Some(LIMIT), ..Limits::default() };
        let (server, counts) = export_to(limits, protocol, &profile);
        assert!(server.mock.requests()[0].body.len() > LIMIT);
        assert_eq!((dropped(&counts), server.totals()), (vec![], totals_of(protocol, &profile)));
    }
    let collector = Collector { max_body_bytes: LIMIT, ..Collector::default() }.listen();
    assert_eq!(dropped(&export("otlp", &collector.url, &profile)), []);
    let mut taken = collector.requests();
    taken.retain(|request| request.body.len() <= LIMIT);
    assert_eq!(read_otlp(&taken).0, expected(&profile));
}

#[test]
fn only_the_collectors_passing_errors_are_tried_again() {
    let relayed = "limit of 1.0 GiB/day reached, next reset at 2026-03-04T00:00:00Z";
    for (error, lost) in [
        ((Collector::UNAVAILABLE, "sending queue is full"), None),
        ((Collector::RESOURCE_EXHAUSTED, "too many requests"), None),
        ((Collector::RESOURCE_EXHAUSTED, relayed), Some(("over_quota", 1))),
        ((Collector::INTERNAL, "Permanent error: no such tenant"), Some(("refused", 1))),
    ] {
        let collector = Collector { pipeline_errors: vec![error], ..Collector::default() }.listen();
        let counts = export("otlp", &collector.url, &profile());
        assert_eq!((counts.sent, dropped(&counts)), (lost.is_none().into(), Vec::from_iter(lost)));
    }
    let collector = Collector { has_profiles_pipeline: false, ..Collector::default() }.listen();
    assert_eq!(dropped(&export("otlp", &collector.url, &profile())), [("refused", 1)]);
}
