//! Mocks that answer as the real servers' source does, as of August 2026.

mod collector;
mod distributor;
mod pyroscope;

pub use collector::Collector;
pub use distributor::Limits;
pub use pyroscope::{PushedSeries, Pyroscope, pushed};

use super::mock::{Reply, reply};
use opentelemetry_proto::tonic::common::v1::{AnyValue, any_value};
use std::collections::BTreeMap;

pub type Labels = BTreeMap<String, String>;

const OTLP_ROUTE: &str = "POST /v1development/profiles";

/// As Go's `http.Error` answers.
fn plain_error(status: u16, message: &str) -> Reply {
    reply(status, &["Content-Type: text/plain; charset=utf-8"], format!("{message}\n").as_bytes())
}

pub fn text(value: &Option<AnyValue>) -> String {
    match value.as_ref().and_then(|it| it.value.clone()) {
        Some(any_value::Value::StringValue(text)) => text,
        other => panic!("{other:?} is no string"),
    }
}
