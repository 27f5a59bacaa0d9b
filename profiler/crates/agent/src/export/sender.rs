//! A receiver's thread: it sends the oldest batch, and decides by the answer what becomes of it.

use super::batch::{Batch, MAX_SAMPLES, Pair};
use super::client::{Client, Response};
use super::message::{Body, Feedback};
use super::outbox::{DropCause, Health, Outbox, Outcome};
use super::protocol::Protocol;
use super::refusal::Refusal;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

/// Before compression. By default Pyroscope takes 2 MiB at once, and OTLP's receivers 20 MiB.
pub const MAX_REQUEST_BYTES: usize = 1 << 20;
/// A receiver that finds this too large would take nothing of use.
const MIN_REQUEST_BYTES: usize = 4 << 10;
/// For a refusal that may lie in the request, which must not hold up the queue for ever.
pub const MAX_TRIES: u32 = 10;

#[derive(Clone, Copy)]
pub struct Timing {
    pub request: Duration,
    pub first_backoff: Duration,
    pub longest_backoff: Duration,
}

impl Timing {
    pub const DEFAULT: Self = Self {
        request: Duration::from_secs(30),
        first_backoff: Duration::from_secs(1),
        longest_backoff: Duration::from_secs(60),
    };

    /// With jitter, so that a fleet doesn't come back to its receiver all at once.
    pub fn backoff(self, earlier_failures: u32) -> Duration {
        let doubled = self.first_backoff.saturating_mul(2u32.saturating_pow(earlier_failures));
        doubled.min(self.longest_backoff).mul_f64(0.5 + fastrand::f64() / 2.0)
    }
}

pub struct Sender {
    protocol: Protocol,
    client: Client,
    attributes: Vec<Pair>,
    outbox: Arc<Outbox>,
    timing: Timing,
    /// Lowered each time that a request is too large.
    max_bytes: usize,
    /// The last batch that met an error which may pass, and how often it did.
    suspect: (PathBuf, u32),
    /// What the last answer asked for.
    retry_after: Duration,
}

impl Sender {
    pub fn new(
        protocol: Protocol,
        client: Client,
        attributes: Vec<Pair>,
        outbox: Arc<Outbox>,
        timing: Timing,
    ) -> Self {
        let (suspect, retry_after) = Default::default();
        Self {
            protocol,
            client,
            attributes,
            outbox,
            timing,
            max_bytes: MAX_REQUEST_BYTES,
            suspect,
            retry_after,
        }
    }

    pub fn run(mut self) {
        let mut failures = 0;
        while let Some(path) = self.outbox.take() {
            let outcome = self.deliver(&path);
            let is_kept = matches!(outcome, Outcome::Kept);
            if matches!(outcome, Outcome::Sent { .. } | Outcome::Dropped(_)) {
                failures = 0;
            }
            self.outbox.settle(outcome);
            if is_kept {
                self.outbox.pause(self.retry_after, self.timing.backoff(failures));
                failures = failures.saturating_add(1);
            }
        }
    }

    fn deliver(&mut self, path: &Path) -> Outcome {
        let Some(batch) = std::fs::read(path).ok().and_then(|packed| Batch::unpack(&packed)) else {
            return Outcome::Dropped(DropCause::Damaged);
        };
        let Body { bytes, plain_bytes } = self.protocol.encode(&batch, &self.attributes);
        let halved = || Some(Outcome::Halved(batch.halves()?.map(|half| half.pack())));
        if (plain_bytes > self.max_bytes || batch.samples() > MAX_SAMPLES)
            && let Some(halved) = halved()
        {
            return halved;
        }
        let answer = self.client.post(bytes);
        self.retry_after = answer.as_ref().map_or(Duration::ZERO, |answer| answer.retry_after);
        let answer = match answer {
            Ok(answer) => answer,
            Err(why) => {
                let cure = cure_for_silence(&why);
                let news = format!("can't be reached ({why}), so profiles wait on disk\n  {cure}");
                self.outbox.report(Health::Unreachable, &news);
                return Outcome::Kept;
            }
        };
        let Some(refusal) = answer.refusal else { return self.accepted(&answer.feedback) };
        let outcome = match refusal {
            Refusal::TooLarge
                if plain_bytes > MIN_REQUEST_BYTES
                    && let Some(halved) = halved() =>
            {
                self.max_bytes = self.max_bytes.min(plain_bytes / 4 * 3).max(MIN_REQUEST_BYTES);
                return halved;
            }
            Refusal::TooLarge => Outcome::Dropped(DropCause::TooLarge),
            Refusal::Unavailable => Outcome::Kept,
            // The answer needn't say which series were stored, so all go again. Pyroscope discards
            // a copy that has the same labels and start.
            Refusal::RateLimited | Refusal::Transient if self.has_tries_left(path) => Outcome::Kept,
            Refusal::RateLimited => Outcome::Dropped(DropCause::RateLimited),
            Refusal::OverQuota => Outcome::Dropped(DropCause::OverQuota),
            Refusal::Transient | Refusal::Permanent => Outcome::Dropped(DropCause::Refused),
        };
        self.report_failure(&answer, &outcome);
        outcome
    }

    fn has_tries_left(&mut self, path: &Path) -> bool {
        if self.suspect.0 != path {
            self.suspect = (path.to_owned(), 0);
        }
        self.suspect.1 += 1;
        self.suspect.1 < MAX_TRIES
    }

    fn accepted(&self, feedback: &Feedback) -> Outcome {
        let (rejects, words) = (feedback.rejected_profiles > 0, in_brackets(&feedback.message));
        let (health, news) = match (rejects, words.is_empty()) {
            (false, true) => (Health::Healthy, "takes profiles again"),
            (false, false) => (Health::Degraded { rejects }, "takes profiles with a warning"),
            (true, _) => (Health::Degraded { rejects }, "rejects some profiles"),
        };
        self.outbox.report(health, &format!("{news}{words}"));
        Outcome::Sent { rejected_profiles: feedback.rejected_profiles }
    }

    fn report_failure(&self, answer: &Response, outcome: &Outcome) {
        let (status, words) = (answer.status, in_brackets(&answer.feedback.message));
        let effect = match outcome {
            Outcome::Kept => "profiles wait on disk",
            Outcome::Dropped(DropCause::OverQuota) => "the profiles over that limit are lost",
            _ => "profiles are dropped",
        };
        let cure = match status {
            200..=299 => "It sent a web page: give the URL that takes profiles.",
            300..=399 => "Redirects are not followed: give the URL that it leads to.",
            401 | 403 => "Check the credentials in the headers or in the URL.",
            404 | 405 | 415 => "Check the URL, and that the receiver has profiles turned on.",
            407 => "Check the proxy's user and password, or list the receiver in no_proxy.",
            413 | 429 => "Raise the receiver's limits if this goes on.",
            _ => "The receiver's log may say why.",
        };
        let news = format!("answers with status {status}{words}, so {effect}\n  {cure}");
        let drops = !matches!(outcome, Outcome::Kept);
        self.outbox.report(Health::Failing { status, drops }, &news);
    }
}

fn cure_for_silence(why: &str) -> &'static str {
    if why.contains("peer certificate") {
        "To trust another root, name its file in SSL_CERT_FILE or OTEL_EXPORTER_OTLP_CERTIFICATE."
    } else if why.contains("fatal alert") {
        "If it asks for a client's certificate, set OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and its key."
    } else {
        "Check the URL, any proxy, and that the receiver is up."
    }
}

fn in_brackets(message: &str) -> String {
    if message.is_empty() { String::new() } else { format!(" ({message})") }
}
