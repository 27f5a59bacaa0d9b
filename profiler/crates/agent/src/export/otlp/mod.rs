//! OpenTelemetry's profiles, over HTTP in binary protocol buffers.

mod schema;

use super::batch::{Batch, Pair, Series};
use super::label;
use super::message::{Body, Feedback};
use super::tables::{Strings, id_in};
use hotwait_report::formats::pprof::schema as pprof;
use indexmap::{IndexMap, IndexSet};
use prost::Message;
use schema::*;

pub const PATH: &str = "/v1development/profiles";
pub const HEADERS: &[(&str, &str)] = &[("content-type", "application/x-protobuf")];

/// The labels that go by another name here.
const ATTRIBUTES: [(&str, &str); 8] = [
    (label::SERVICE, "service.name"),
    (label::HOST, "host.name"),
    (label::PROCESS, "process.executable.name"),
    (label::CONTAINER, "container.name"),
    (label::CONTAINER_ID, "container.id"),
    (label::NAMESPACE, "k8s.namespace.name"),
    (label::POD, "k8s.pod.name"),
    (label::UNIT, "systemd.unit"),
];
const BUILD_ID: &str = "process.executable.build_id.gnu";

/// `shared` are attributes for each resource, which replace the labels of the same meaning.
pub fn encode(batch: &Batch, shared: &[Pair]) -> Body {
    let (tables, (attributes, stacks)) = (&batch.tables, Default::default());
    let mut builder =
        Builder { tables, strings: Strings::new(&tables.strings), attributes, stacks };
    let resources = batch.series.chunk_by(|one, next| one.labels == next.labels).map(|series| {
        let scope = Scope { name: "hotwait".into(), version: env!("CARGO_PKG_VERSION").into() };
        let profiles = series.iter().map(|series| builder.profile(series)).collect();
        ResourceProfiles {
            resource: resource(&series[0].labels, shared),
            scopes: vec![ScopeProfiles { scope, profiles }],
        }
    });
    let resources = resources.collect();
    let bytes = Request { resources, dictionary: builder.into_dictionary() }.encode_to_vec();
    Body { plain_bytes: bytes.len(), bytes }
}

pub fn partial_success(answer: &[u8]) -> Option<Feedback> {
    let partial = Response::decode(answer).ok()?.partial_success?;
    let rejected_profiles = partial.rejected_profiles.try_into().unwrap_or(0);
    Some(Feedback { rejected_profiles, message: partial.error_message })
}

pub fn error_message(answer: &[u8]) -> Option<String> {
    Some(Status::decode(answer).ok()?.message).filter(|message| !message.is_empty())
}

pub fn attribute_key(label: &str) -> &str {
    ATTRIBUTES.iter().find(|(name, _)| *name == label).map_or(label, |(_, key)| key)
}

fn resource(labels: &[Pair], shared: &[Pair]) -> Resource {
    let own = labels.iter().map(|it| (attribute_key(&it.name), &it.value));
    let all: IndexMap<_, _> = own.chain(shared.iter().map(|it| (&*it.name, &it.value))).collect();
    let attributes = all.into_iter().map(|(key, text)| KeyValue {
        key: key.to_owned(),
        value: AnyValue { text: Some(text.clone()) },
    });
    Resource { attributes: attributes.collect() }
}

/// The sampling period, or the longest fraction of it that divides every sample's time. A time range
/// that cuts through samples leaves fractions, and a count times the period must still be the time.
fn common_period(period: i64, series: &Series) -> i64 {
    let greatest_divisor = |mut one: i64, mut other: i64| {
        while other > 0 {
            (one, other) = (other, one % other);
        }
        one
    };
    series.samples.iter().map(|sample| sample.ns).fold(period, greatest_divisor).max(1)
}

/// pprof's ids count from 1, so they serve as indexes behind each table's empty entry.
struct Builder<'a> {
    tables: &'a pprof::Profile,
    strings: Strings,
    attributes: IndexSet<(&'static str, &'a str)>,
    stacks: IndexSet<&'a [u64]>,
}

impl<'a> Builder<'a> {
    /// In the forms of OpenTelemetry's own profiler, which are the only ones that Pyroscope files
    /// under `process_cpu` and `off_cpu`.
    fn profile(&mut self, series: &'a Series) -> Profile {
        let (sample_type, period_type, period) = if series.is_off_cpu {
            (self.value_type("off_cpu", "nanoseconds"), None, 0)
        } else {
            let period = common_period(self.tables.period, series);
            (
                self.value_type("samples", "count"),
                Some(self.value_type("cpu", "nanoseconds")),
                period,
            )
        };
        let samples = series.samples.iter().map(|sample| Sample {
            stack: id_in(&mut self.stacks, &sample.locations) as i32,
            attributes: sample.labels().map(|it| id_in(&mut self.attributes, it) as i32).collect(),
            values: vec![if series.is_off_cpu { sample.ns } else { sample.ns / period }],
        });
        Profile {
            sample_type,
            samples: samples.collect(),
            start_unix_ns: series.start_unix_ns(self.tables) as u64,
            duration_ns: self.tables.duration_ns as u64,
            period_type,
            period,
            id: series.id.clone(),
        }
    }

    fn value_type(&mut self, name: &str, unit: &str) -> ValueType {
        ValueType { name: self.strings.index(name) as i32, unit: self.strings.index(unit) as i32 }
    }

    fn into_dictionary(self) -> Dictionary {
        let Self { tables, mut strings, mut attributes, stacks } = self;
        let mappings = table(&tables.mappings, |mapping| {
            let build_id =
                tables.strings.get(mapping.build_id as usize).filter(|it| !it.is_empty());
            let build_id = build_id.map(|it| id_in(&mut attributes, (BUILD_ID, it)) as i32);
            let (limit, file) = (mapping.limit, mapping.file as i32);
            Mapping { limit, file, attributes: build_id.into_iter().collect() }
        });
        let line = |it: &pprof::Line| Line { function: it.function as i32, line: it.line };
        Dictionary {
            mappings,
            locations: table(&tables.locations, |it| Location {
                mapping: it.mapping as i32,
                address: it.address,
                lines: it.lines.iter().map(line).collect(),
            }),
            functions: table(&tables.functions, |it| Function {
                name: it.name as i32,
                file: it.file as i32,
            }),
            links: vec![Link { trace_id: vec![0; 16], span_id: vec![0; 8] }],
            attributes: table(attributes, |(key, text)| Attribute {
                key: strings.index(key) as i32,
                value: Some(AnyValue { text: Some(text.to_owned()) }),
            }),
            stacks: table(stacks, |ids| Stack {
                locations: ids.iter().map(|id| *id as i32).collect(),
            }),
            strings: strings.into_table(),
        }
    }
}

fn table<T, U: Default>(
    entries: impl IntoIterator<Item = T>,
    convert: impl FnMut(T) -> U,
) -> Vec<U> {
    [U::default()].into_iter().chain(entries.into_iter().map(convert)).collect()
}
