//! What an answer other than success says about another try.
//!
//! The status alone doesn't tell. Pyroscope answers 429 for a rate limit, for a quota and for a
//! request that is too long. Its words are looked for in either protocol, as it takes both, and
//! as a collector may pass them on.

use super::protocol::Protocol;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Refusal {
    /// No other request would fare better.
    Unavailable,
    /// It passes within seconds, unless the request alone is over the limit.
    RateLimited,
    /// It lasts for hours or days, and Pyroscope has stored the series that are within theirs.
    OverQuota,
    /// Nothing was stored.
    TooLarge,
    /// An error that may pass, or may lie in the request.
    Transient,
    Permanent,
}

const RATE_LIMIT: &str = "push rate limit";
/// Of a tenant's or a usage group's bytes, and of a tenant's series.
const QUOTAS: [&str; 2] = [", next reset at ", "Maximum active series limit exceeded"];
/// From the Connect library, from Pyroscope, and from the OpenTelemetry Collector.
const SIZE_LIMITS: [&str; 3] = [
    "larger than configured max",
    "batched profile payload size exceeds",
    "request body too large",
];
/// How Pyroscope's OTLP handler starts an error of its storage, such as a writer that restarts.
const STORAGE_FAILED: &str = "failed to make a GRPC request";

impl Refusal {
    pub fn of(protocol: Protocol, status: u16, message: &str) -> Self {
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
        match status {
            407 | 502..=504 => Self::Unavailable,
            413 => Self::TooLarge,
            400 | 429 if says(&SIZE_LIMITS) => Self::TooLarge,
            // Over OTLP, Pyroscope lists each series that failed.
            429 if says(&QUOTAS) && !says(&[RATE_LIMIT]) => Self::OverQuota,
            429 => Self::RateLimited,
            // OTLP forbids repeating these; Grafana's own client does repeat them.
            408 | 409 | 500 if protocol == Protocol::Pyroscope => Self::Transient,
            500 if message.starts_with(STORAGE_FAILED) => Self::Transient,
            _ => Self::Permanent,
        }
    }
}
