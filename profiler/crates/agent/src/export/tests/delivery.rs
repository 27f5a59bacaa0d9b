//! What each kind of answer leads to.

use super::mock::{Mock, reply, status};
use super::{LONG, QUICK, dropped, export, profile, settings, start, wait_until};
use crate::export::Exporter;
use crate::export::client::{MAX_RETRY_AFTER, retry_after};
use crate::export::sender::{MAX_TRIES, Timing};
use opentelemetry_proto::tonic::collector::profiles::v1development::{
    ExportProfilesPartialSuccess, ExportProfilesServiceResponse,
};
use prost::Message;
use reqwest::header::HeaderMap;
use std::time::Duration;

#[test]
fn a_busy_or_silent_receiver_gets_the_same_request_again() {
    for protocol in ["otlp", "pyroscope"] {
        let mock =
            Mock::scripted(vec![status(429), status(502), Vec::new(), status(503), status(504)]);
        let counts = export(protocol, &mock.url, &profile());
        assert_eq!((counts.sent, dropped(&counts), counts.is_failing), (1, vec![], false));
        let requests = mock.requests();
        assert_eq!(requests.len(), 6);
        assert!(requests.iter().all(|request| request.body == requests[0].body));
    }
}

#[test]
fn other_statuses_are_not_tried_again_nor_redirects_followed() {
    let (profile, elsewhere) = (profile(), Mock::scripted(Vec::new()));
    let location = format!("Location: {}/", elsewhere.url);
    let for_both = [302, 307, 400, 401, 404, 501].map(|it| [("otlp", it), ("pyroscope", it)]);
    for (protocol, code) in for_both.into_iter().flatten().chain([("otlp", 408), ("otlp", 500)]) {
        let mock = Mock::scripted(vec![reply(code, &[&location, "Retry-After: 0"], b"")]);
        let counts = export(protocol, &mock.url, &profile);
        assert_eq!(dropped(&counts), [("refused", 1)], "{protocol} {code}");
        assert_eq!((counts.sent, counts.is_failing, mock.requests().len()), (0, true, 1));
    }
    assert!(elsewhere.requests().is_empty());
}

#[test]
fn pyroscopes_internal_errors_are_tried_again_but_not_for_ever() {
    let mock = Mock::scripted(vec![status(500); 2]);
    assert_eq!(export("pyroscope", &mock.url, &profile()).sent, 1);
    let mock = Mock::new(|_, _| status(500));
    assert_eq!(dropped(&export("pyroscope", &mock.url, &profile())), [("refused", 1)]);
    assert_eq!(mock.requests().len(), MAX_TRIES as usize);
}

#[test]
fn a_receiver_that_is_down_is_waited_for_beyond_the_limit_of_tries() {
    let mock = Mock::scripted(vec![status(503); 2 * MAX_TRIES as usize]);
    assert_eq!(export("otlp", &mock.url, &profile()).sent, 1);
}

#[test]
fn a_web_page_is_no_success() {
    let mock = Mock::scripted(vec![reply(200, &["Content-Type: text/html"], b"<h1>Log in</h1>")]);
    assert_eq!(dropped(&export("otlp", &mock.url, &profile())), [("refused", 1)]);
}

#[test]
fn a_receiver_that_finds_everything_too_large_is_not_flooded() {
    let mock = Mock::new(|_, _| status(413));
    let counts = export("otlp", &mock.url, &profile());
    assert!(matches!(dropped(&counts)[..], [("too_large", 2..)]), "{counts:?}");
    assert!(mock.requests().len() < 20);
}

#[test]
fn partial_success_is_counted_and_not_tried_again() {
    let partial =
        ExportProfilesPartialSuccess { rejected_profiles: 2, error_message: "old".into() };
    let body = ExportProfilesServiceResponse { partial_success: Some(partial) }.encode_to_vec();
    let mock = Mock::scripted(vec![reply(200, &[], &body)]);
    let counts = export("otlp", &mock.url, &profile());
    assert_eq!((counts.sent, counts.rejected_profiles, mock.requests().len()), (1, 2, 1));
}

#[test]
fn retry_after_is_waited_out_even_at_the_end() {
    let mock = Mock::scripted(vec![reply(429, &["Retry-After: 1"], b"")]);
    assert_eq!(export("otlp", &mock.url, &profile()).sent, 1);
    let requests = mock.requests();
    assert!(requests[1].time - requests[0].time >= Duration::from_secs(1));
}

#[test]
fn retry_after_is_seconds_or_a_date_on_the_receivers_clock() {
    let now = httpdate::parse_http_date("Tue, 03 Mar 2026 10:00:00 GMT").unwrap();
    let seconds = |headers: &[(&str, &str)]| {
        let headers =
            headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        retry_after(&headers.collect::<HeaderMap>(), now).map(|it| it.as_secs())
    };
    let date = ("retry-after", "Tue, 03 Mar 2026 10:01:30 GMT");
    assert_eq!(seconds(&[("retry-after", "7")]), Some(7));
    assert_eq!(seconds(&[date]), Some(90));
    assert_eq!(seconds(&[date, ("date", "Tue, 03 Mar 2026 10:01:25 GMT")]), Some(5));
    assert_eq!(seconds(&[("retry-after", "99999999999")]), Some(MAX_RETRY_AFTER.as_secs()));
    for useless in ["Tue, 03 Mar 2026 09:00:00 GMT", "-1", "soon"] {
        assert_eq!(seconds(&[("retry-after", useless)]), None);
    }
}

#[test]
fn backoff_doubles_up_to_a_minute_with_jitter() {
    for (failures, most) in [(0, 1), (1, 2), (5, 32), (6, 60), (u32::MAX, 60)] {
        let pauses: Vec<_> = (0..50).map(|_| Timing::DEFAULT.backoff(failures)).collect();
        let most = Duration::from_secs(most);
        assert!(pauses.iter().all(|pause| (most / 2..=most).contains(pause)), "{pauses:?}");
        assert!(pauses.iter().any(|pause| *pause != pauses[0]));
    }
}

#[test]
fn a_request_that_gets_no_answer_times_out_and_stays_queued() {
    let mock = Mock::new(|_, _| {
        std::thread::sleep(2 * LONG);
        status(200)
    });
    let folder = tempfile::tempdir().unwrap();
    let timing = Timing { request: Duration::from_millis(100), ..QUICK };
    let exporter =
        Exporter::start_with(settings("otlp", &mock.url, folder.path()), timing).unwrap();
    exporter.send(&profile());
    wait_until("tried twice", || mock.requests().len() >= 2);
    exporter.finish(Duration::ZERO);
    let counts = &exporter.counts()[0];
    assert_eq!((counts.queued, counts.is_failing, dropped(counts)), (1, true, vec![]));
}

#[test]
fn one_receiver_does_not_hold_up_the_other() {
    let (down, up) = (Mock::new(|_, _| status(503)), Mock::scripted(Vec::new()));
    let folder = tempfile::tempdir().unwrap();
    let mut settings = settings("otlp", &down.url, folder.path());
    settings.pyroscope = up.url.parse().ok();
    let (exporter, profile) = (start(settings), profile());
    (0..3).for_each(|_| exporter.send(&profile));
    wait_until("sent", || exporter.counts()[1].sent == 3);
    assert_eq!(exporter.counts()[0].queued, 3);
}
