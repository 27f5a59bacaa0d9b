//! Pyroscope's `push.v1.PusherService`, as a unary call of the Connect protocol.

use super::batch::{Batch, Pair, Series, gzip};
use super::message::Body;
use super::tables::Strings;
use hotwait_report::formats::pprof::schema::{Label, OneSample, Profile, Sample, ValueType};
use prost::Message;

pub const PATH: &str = "/push.v1.PusherService/Push";
pub const HEADERS: &[(&str, &str)] =
    &[("content-type", "application/proto"), ("connect-protocol-version", "1")];

#[derive(Clone, PartialEq, Message)]
struct PushRequest {
    #[prost(message, repeated, tag = "1")]
    series: Vec<RawProfileSeries>,
}

#[derive(Clone, PartialEq, Message)]
struct RawProfileSeries {
    #[prost(message, repeated, tag = "1")]
    labels: Vec<Pair>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<RawSample>,
}

#[derive(Clone, PartialEq, Message)]
struct RawSample {
    /// pprof's format, in gzip.
    #[prost(bytes, tag = "1")]
    raw_profile: Vec<u8>,
}

pub fn encode(batch: &Batch) -> Body {
    let mut plain_bytes = 0;
    let series = batch.series.iter().map(|series| {
        let name = if series.is_off_cpu { "off_cpu" } else { "process_cpu" };
        let labels = [&[Pair::new("__name__", name)], &series.labels[..]].concat();
        let pprof = pprof_of(&batch.tables, series);
        plain_bytes += pprof.len() + labels.iter().map(Message::encoded_len).sum::<usize>();
        RawProfileSeries { labels, samples: vec![RawSample { raw_profile: gzip(&pprof) }] }
    });
    let bytes = PushRequest { series: series.collect() }.encode_to_vec();
    Body { bytes, plain_bytes }
}

fn pprof_of(tables: &Profile, series: &Series) -> Vec<u8> {
    let Batch { tables, series: alone } = Batch::of(tables, [(series, &series.samples[..])]);
    let (mut strings, mut bytes) = (Strings::new(&tables.strings), Vec::new());
    for sample in alone.iter().flat_map(|series| &series.samples) {
        let label = |(key, text)| Label { key: strings.index(key), text: strings.index(text) };
        let labels = sample.labels().map(label).collect();
        let sample =
            Sample { locations: sample.locations.clone(), values: vec![sample.ns], labels };
        bytes.extend(OneSample { sample }.encode_to_vec());
    }
    let (name, period) = if series.is_off_cpu { ("off_cpu", 1) } else { ("cpu", tables.period) };
    let time = ValueType { name: strings.index(name), unit: strings.index("nanoseconds") };
    let rest = Profile {
        sample_types: vec![time],
        period_type: Some(time),
        period,
        start_unix_ns: series.start_unix_ns(&tables),
        strings: strings.into_table(),
        ..tables
    };
    bytes.extend(rest.encode_to_vec());
    bytes
}

/// Connect's errors are JSON, whatever the request was.
pub fn error_message(answer: &[u8]) -> Option<String> {
    let error: serde_json::Value = serde_json::from_slice(answer).ok()?;
    Some(error.get("message")?.as_str()?.to_owned())
}
