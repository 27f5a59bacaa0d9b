//! Pyroscope's two handlers, after its `pkg/distributor` with connect-go, and `pkg/ingester/otlp`.

use super::distributor::{Failure, Limits, Series};
use super::{Labels, OTLP_ROUTE, plain_error, text};
use crate::export::tests::mock::{Mock, Reply, Request, gunzip, reply};
use hotwait_report::formats::pprof::schema as pprof;
use opentelemetry_proto::tonic::collector::profiles::v1development::ExportProfilesServiceRequest;
use opentelemetry_proto::tonic::profiles::v1development as otlp;
use prost::Message;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

/// `push.v1.PushRequest`, apart from the exporter's own definition.
#[derive(Message)]
struct Push {
    #[prost(message, repeated, tag = "1")]
    series: Vec<PushedSeries>,
}

#[derive(Message)]
pub struct PushedSeries {
    /// A map's entries are encoded as a `LabelPair` is.
    #[prost(btree_map = "string, string", tag = "1")]
    pub labels: Labels,
    #[prost(message, required, tag = "2")]
    pub sample: PushedSample,
}

#[derive(Message)]
pub struct PushedSample {
    #[prost(bytes, tag = "1")]
    pub pprof: Vec<u8>,
}

#[derive(Message)]
struct AllSamples {
    #[prost(message, repeated, tag = "2")]
    samples: Vec<pprof::Sample>,
}

pub fn pushed(requests: &[Request]) -> Vec<PushedSeries> {
    requests.iter().flat_map(|it| Push::decode(&it.body[..]).unwrap().series).collect()
}

pub struct Pyroscope {
    pub mock: Mock,
    stored: Arc<Mutex<Vec<Series>>>,
}

impl Pyroscope {
    pub fn listen(limits: Limits) -> Self {
        let stored = Arc::new(Mutex::new(Vec::new()));
        let shared = Arc::clone(&stored);
        let mock = Mock::new(move |number, request| {
            let push = |series| limits.push(number, series, &mut shared.lock().unwrap());
            let most = limits.body_bytes.unwrap_or(256 << 20);
            match (request.route(), request.header("content-type")) {
                ("POST /push.v1.PusherService/Push", "application/proto") => {
                    answer_push(request, most, push)
                }
                (OTLP_ROUTE, "application/x-protobuf") => answer_otlp(request, most, push),
                ("POST /push.v1.PusherService/Push" | OTLP_ROUTE, other) => {
                    plain_error(415, &format!("Unsupported Content-Type: {other}"))
                }
                _ => plain_error(404, "404 page not found"),
            }
        });
        Self { mock, stored }
    }

    /// Without the copies, which compaction removes.
    pub fn series(&self) -> Vec<Series> {
        let (mut all, mut seen) = (self.stored.lock().unwrap().clone(), BTreeSet::new());
        all.retain(|it| seen.insert((it.labels.clone(), it.start_unix_ns / 1_000_000)));
        all
    }

    /// What a query would sum up, by profile type and service.
    pub fn totals(&self) -> BTreeMap<(String, String), u64> {
        let mut totals = BTreeMap::new();
        for series in self.series() {
            let key = (series.profile_type(), series.labels["service_name"].clone());
            *totals.entry(key).or_default() +=
                series.samples.iter().map(|it| it.1 as u64).sum::<u64>();
        }
        totals
    }
}

type Failures = Vec<(usize, Failure)>;

/// Connect passes on only the first failure, without its index.
fn answer_push(request: &Request, most: usize, push: impl Fn(Vec<Series>) -> Failures) -> Reply {
    let (bytes, all) = (request.body.len(), pushed(std::slice::from_ref(request)));
    let failure = if bytes > most {
        Failure::exhausted(format!("message size {bytes} is larger than configured max {most}"))
    } else if all.iter().map(|it| gunzip(&it.sample.pprof).len()).sum::<usize>() > most {
        Failure::invalid(format!(
            "uncompressed batched profile payload size exceeds limit of {most} B"
        ))
    } else if all.is_empty() {
        Failure::invalid("no profiles received")
    } else if let Some((_, first)) =
        push(all.into_iter().map(from_pprof).collect()).into_iter().next()
    {
        first
    } else {
        return reply(200, &["Content-Type: application/proto"], b"");
    };
    let body = serde_json::json!({ "code": failure.code, "message": failure.message });
    reply(failure.status(), &["Content-Type: application/json"], body.to_string().as_bytes())
}

fn from_pprof(PushedSeries { labels, sample }: PushedSeries) -> Series {
    let bytes = gunzip(&sample.pprof);
    let profile = pprof::Profile::decode(&bytes[..]).unwrap();
    let string = |index: i64| profile.strings[index as usize].clone();
    let types = [profile.sample_types[0], profile.period_type.unwrap()];
    let samples = AllSamples::decode(&bytes[..]).unwrap().samples.into_iter().map(|it| {
        (it.labels.iter().map(|it| (string(it.key), string(it.text))).collect(), it.values[0])
    });
    Series {
        labels,
        value_types: types.map(|it| format!("{}:{}", string(it.name), string(it.unit))).join(":"),
        start_unix_ns: profile.start_unix_ns,
        samples: samples.collect(),
    }
}

/// Its errors are plain text, list every failure, and have no status for "unavailable".
fn answer_otlp(request: &Request, most: usize, push: impl Fn(Vec<Series>) -> Failures) -> Reply {
    if request.body.len() > most {
        return plain_error(
            413,
            &format!("uncompressed profile payload size exceeds limit of {most} B"),
        );
    }
    let Ok(export) = ExportProfilesServiceRequest::decode(&request.body[..]) else {
        return plain_error(400, "Failed to parse protobuf request");
    };
    let (tables, mut all) = (export.dictionary.unwrap(), Vec::new());
    for resource in export.resource_profiles {
        let attributes = resource.resource.unwrap().attributes.into_iter();
        let labels: Labels = attributes.map(|it| (it.key, text(&it.value))).collect();
        let profiles = resource.scope_profiles.iter().flat_map(|scope| &scope.profiles);
        all.extend(profiles.map(|profile| from_otlp(profile, &tables, labels.clone())));
    }
    let failures = push(all);
    let status = match failures.first().map(|(_, first)| first.status()) {
        None => return reply(200, &["Content-Type: application/x-protobuf"], b""),
        _ if failures.iter().any(|(_, failure)| failure.status() == 400) => 400,
        Some(429) => 429,
        Some(_) => 500,
    };
    let count =
        if failures.len() > 1 { format!("{} errors: ", failures.len()) } else { String::new() };
    let list = failures.iter().map(|(index, Failure { code, message })| {
        let id = format!("734fd599-6865-419e-9475-{index:012}");
        format!("push series with index {index} and id {id} failed: {code}: {message}")
    });
    let list = list.collect::<Vec<_>>().join("; ");
    plain_error(status, &format!("failed to make a GRPC request: {count}{list}"))
}

fn from_otlp(
    profile: &otlp::Profile,
    tables: &otlp::ProfilesDictionary,
    mut labels: Labels,
) -> Series {
    let string = |index: i32| tables.string_table[index as usize].clone();
    let [sample_type, period_type] = [profile.sample_type, profile.period_type].map(|it| {
        it.map_or_else(Default::default, |it| [it.type_strindex, it.unit_strindex].map(string))
    });
    let sent = format!("{}:{}", sample_type.join(":"), period_type.join(":"));
    let (name, value_types, factor) = match &*sent {
        "samples:count:cpu:nanoseconds" => {
            ("process_cpu", "cpu:nanoseconds:cpu:nanoseconds", profile.period)
        }
        "off_cpu:nanoseconds::" => ("off_cpu", &*sent, 1),
        _ => (&*period_type[0], &*sent, 1),
    };
    let service = labels.get("service.name").map_or("unknown_service", String::as_str).to_owned();
    let added = [
        ("__name__", name),
        ("__delta__", "false"),
        ("__otel__", "true"),
        ("service_name", &service),
    ];
    labels.extend(added.map(|(name, value)| (name.to_owned(), value.to_owned())));
    let samples = profile.samples.iter().map(|sample| {
        let own = sample.attribute_indices.iter().map(|it| &tables.attribute_table[*it as usize]);
        (
            own.map(|it| (string(it.key_strindex), text(&it.value))).collect(),
            sample.values[0] * factor,
        )
    });
    Series {
        labels,
        value_types: value_types.to_owned(),
        start_unix_ns: profile.time_unix_nano as i64,
        samples: samples.collect(),
    }
}
