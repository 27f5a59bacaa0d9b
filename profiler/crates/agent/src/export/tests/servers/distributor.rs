//! What Pyroscope does with each series of a request, by either protocol, after its
//! `pkg/distributor`, `pkg/validation` and `pkg/ingester`. One that fails doesn't stop the others.

use super::Labels;
use std::collections::BTreeSet;

const MAX_LABELS: usize = 30;
const MAX_VALUE_BYTES: usize = 2048;
const MAX_SAMPLES: usize = 16_000;
const MAX_AGE_NS: i64 = 3_600_000_000_000;

#[derive(Clone)]
pub struct Series {
    pub labels: Labels,
    /// `TYPE:UNIT:PERIOD_TYPE:PERIOD_UNIT`
    pub value_types: String,
    pub start_unix_ns: i64,
    /// Each with its own labels.
    pub samples: Vec<(Labels, i64)>,
}

impl Series {
    pub fn profile_type(&self) -> String {
        format!("{}:{}", self.labels["__name__"], self.value_types)
    }
}

/// A Connect error.
pub struct Failure {
    pub code: &'static str,
    pub message: String,
}

impl Failure {
    pub fn invalid(message: impl Into<String>) -> Self {
        Self { code: "invalid_argument", message: message.into() }
    }

    pub fn exhausted(message: impl Into<String>) -> Self {
        Self { code: "resource_exhausted", message: message.into() }
    }

    pub fn status(&self) -> u16 {
        match self.code {
            "invalid_argument" => 400,
            "resource_exhausted" => 429,
            _ => 503,
        }
    }
}

#[derive(Clone, Default)]
pub struct Limits {
    pub body_bytes: Option<usize>,
    /// The service whose usage group has used up its quota.
    pub over_quota: Option<&'static str>,
    pub active_series: Option<usize>,
    /// For this many requests, the rate limit lets only the first series through.
    pub rate_limited_requests: usize,
    /// For this many requests, no segment writer is up.
    pub unavailable_requests: usize,
    /// The server's clock, if profiles are checked for their age.
    pub now_unix_ns: Option<i64>,
}

impl Limits {
    /// Stores what it can of the request with this number, and gives the other series' indexes.
    pub fn push(
        &self,
        number: usize,
        all: Vec<Series>,
        stored: &mut Vec<Series>,
    ) -> Vec<(usize, Failure)> {
        let mut failures = Vec::new();
        for (index, series) in all.into_iter().enumerate() {
            let is_rate_limited = number < self.rate_limited_requests && index > 0;
            let checked =
                self.admit(&series, is_rate_limited).and_then(|()| self.validate(&series));
            match checked.and_then(|()| self.write(number, &series, stored)) {
                Ok(()) => stored.push(series),
                Err(failure) => failures.push((index, failure)),
            }
        }
        failures
    }

    fn admit(&self, series: &Series, is_rate_limited: bool) -> Result<(), Failure> {
        let service = &series.labels["service_name"];
        if is_rate_limited {
            Err(Failure::exhausted("push rate limit (4.0 MiB) exceeded while adding 2.1 KiB"))
        } else if self.over_quota == Some(service) {
            Err(Failure::exhausted(format!(
                "limit of 128 MiB/hour reached for usage group {service}, \
                 next reset at 2026-03-03T11:00:00Z"
            )))
        } else {
            Ok(())
        }
    }

    fn validate(&self, series: &Series) -> Result<(), Failure> {
        let own_labels = series.samples.iter().map(|(labels, _)| labels.len()).max().unwrap_or(0);
        let fault = if self.now_unix_ns.is_some_and(|now| now - series.start_unix_ns >= MAX_AGE_NS)
        {
            "is outside of ingestion window"
        } else if series.samples.len() > MAX_SAMPLES {
            "exceeds the samples count limit"
        } else if series.labels.len() + own_labels > MAX_LABELS {
            "has too many label names"
        } else if series.labels.values().any(|value| value.len() > MAX_VALUE_BYTES) {
            "has label value too long"
        } else {
            return Ok(());
        };
        Err(Failure::invalid(format!("profile with labels '{:?}' {fault}", series.labels)))
    }

    fn write(&self, number: usize, series: &Series, stored: &[Series]) -> Result<(), Failure> {
        if number < self.unavailable_requests {
            return Err(Failure { code: "unavailable", message: "service is unavailable".into() });
        }
        let active: BTreeSet<_> = stored.iter().chain([series]).map(|it| &it.labels).collect();
        match self.active_series {
            Some(most) if active.len() > most => Err(Failure::exhausted(format!(
                "Maximum active series limit exceeded ({most}/{most}), reduce the number of active streams"
            ))),
            _ => Ok(()),
        }
    }
}
