//! A receiver's thread: it sends the oldest batch, and decides by the answer what becomes of it.

use super::batch::{Batch, MAX_SAMPLES};
use super::client::{Client, Response};
use super::message::Feedback;
use super::outbox::{DropCause, Health, Outbox, Outcome};
use super::protocol::Protocol;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

/// Before compression. By default Pyroscope takes 2 MiB at once, and OTLP's receivers 20 MiB.
pub const MAX_REQUEST_BYTES: usize = 1 << 20;
/// A receiver that finds this too large would take nothing of use.
const MIN_REQUEST_BYTES: usize = 4 << 10;
/// For an error that may lie in the request, which must not hold up the queue for ever.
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
    outbox: Arc<Outbox>,
    timing: Timing,
    /// Lowered by each status 413.
    max_bytes: usize,
    /// The last batch that met an error which may pass, and how often it did.
    suspect: (PathBuf, u32),
    /// What the last answer asked for.
    retry_after: Duration,
}

impl Sender {
    pub fn new(protocol: Protocol, client: Client, outbox: Arc<Outbox>, timing: Timing) -> Self {
        let (suspect, retry_after) = Default::default();
        Self {
            protocol,
            client,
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
            if matches!(outcome, Outcome::Sent { .. }) {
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
        let body = self.protocol.encode(&batch);
        let halved = || Some(Outcome::Halved(batch.halves()?.map(|half| half.pack())));
        if (body.plain_bytes > self.max_bytes || batch.samples() > MAX_SAMPLES)
            && let Some(halved) = halved()
        {
            return halved;
        }
        let answer = self.client.post(&body.bytes);
        self.retry_after = answer.as_ref().map_or(Duration::ZERO, |answer| answer.retry_after);
        let answer = match answer {
            Ok(answer) => answer,
            Err(why) => {
                let cure = if why.contains("certificate") {
                    "To trust another root, name its file in SSL_CERT_FILE."
                } else {
                    "Check the URL, and that the receiver is up."
                };
                let news = format!("can't be reached ({why}), so profiles wait on disk\n  {cure}");
                self.outbox.report(Health::Unreachable, &news);
                return Outcome::Kept;
            }
        };
        let outcome = match answer.status.as_u16() {
            200..=299 if !answer.is_web_page => return self.accepted(&answer.feedback),
            413 if body.plain_bytes > MIN_REQUEST_BYTES
                && let Some(halved) = halved() =>
            {
                self.max_bytes =
                    self.max_bytes.min(body.plain_bytes / 4 * 3).max(MIN_REQUEST_BYTES);
                return halved;
            }
            413 => Outcome::Dropped(DropCause::TooLarge),
            429 | 502..=504 => Outcome::Kept,
            status if self.protocol.is_retryable(status) && self.has_tries_left(path) => {
                Outcome::Kept
            }
            _ => Outcome::Dropped(DropCause::Refused),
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
        let (status, words) = (answer.status.as_u16(), in_brackets(&answer.feedback.message));
        let effect = if matches!(outcome, Outcome::Kept) { "wait on disk" } else { "are dropped" };
        let cure = match status {
            200..=299 => "It sent a web page: give the URL that takes profiles.",
            300..=399 => "Redirects are not followed: give the URL that it leads to.",
            401 | 403 => "Check the credentials in --headers or in the URL.",
            404 | 405 | 415 => "Check the URL, and that the receiver has profiles turned on.",
            413 | 429 => "Raise the receiver's limits if this goes on.",
            _ => "The receiver's log may say why.",
        };
        let news = format!("answers with status {status}{words}, so profiles {effect}\n  {cure}");
        self.outbox.report(Health::Failing { status }, &news);
    }
}

fn in_brackets(message: &str) -> String {
    if message.is_empty() { String::new() } else { format!(" ({message})") }
}
