//! From a profile to batches: whose time each stack is, and under which labels.

use super::batch::{Batch, MAX_SAMPLES, Pair, Sample, Series};
use super::label;
use super::label::Label;
use hotwait_capture::schema::Thread;
use hotwait_capture::{StackId, ThreadId};
use hotwait_report::formats::pprof::{Builder, schema, signed};
use hotwait_report::model::{Profile, StackTail, StackView, process_name};
use hotwait_text::printable;
use indexmap::IndexSet;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

const UNIT_RUNTIME: &str = "systemd";
/// The kind of the waits that `--discard-short-waits` left without a stack.
const SHORT_WAITS: &str = "short";

/// What makes a sample. Threads with the same labels are merged.
#[derive(PartialEq, Eq, Hash)]
struct Key {
    /// The index of its labels.
    origin: usize,
    is_off_cpu: bool,
    stack: StackId,
    tail: StackTail,
    is_idle: bool,
}

pub fn for_each_batch(profile: &Profile, labels: &[Label], mut take: impl FnMut(Batch)) {
    let (mut origins, mut of_threads) = (IndexSet::new(), FxHashMap::default());
    let mut weights = FxHashMap::<Key, (ThreadId, u64)>::default();
    for (view, is_off_cpu) in [(StackView::Cpu, false), (StackView::OffCpu, true)] {
        profile.for_each_event(view, |event| {
            let origin = *of_threads.entry(event.thread).or_insert_with(|| {
                origins.insert_full(labels_of(profile, profile.thread(event.thread), labels)).0
            });
            let is_idle = event.classified.is_some_and(|classified| classified.site.is_idle);
            let key = Key { origin, is_off_cpu, stack: event.stack, tail: event.tail, is_idle };
            let (_, ns) = weights.entry(key).or_insert((event.thread, 0));
            *ns = ns.saturating_add(event.ns);
        });
    }
    let mut rows: Vec<Row> = weights.into_iter().filter(|(_, (_, ns))| *ns > 0).collect();
    rows.sort_unstable_by_key(|(key, _)| (key.origin, key.is_off_cpu, key.stack));
    let mut rest = &rows[..];
    while !rest.is_empty() {
        // Only `Batch::halves` may cut a series, as it numbers the parts.
        let mut end = 0;
        for series in rest.chunk_by(share_series) {
            if end > 0 && end + series.len() > MAX_SAMPLES {
                break;
            }
            end += series.len();
        }
        take(batch_of(profile, &origins, &rest[..end]));
        rest = &rest[end..];
    }
}

fn share_series((one, _): &Row, (other, _): &Row) -> bool {
    (one.origin, one.is_off_cpu) == (other.origin, other.is_off_cpu)
}

/// With one of its threads, and its nanoseconds.
type Row = (Key, (ThreadId, u64));

fn batch_of(profile: &Profile, origins: &IndexSet<Vec<Pair>>, rows: &[Row]) -> Batch {
    let mut builder = Builder::new(profile);
    let series: Vec<Series> = rows
        .chunk_by(share_series)
        .map(|rows| Series {
            is_off_cpu: rows[0].0.is_off_cpu,
            labels: origins[rows[0].0.origin].clone(),
            samples: rows.iter().map(|row| sample_of(profile, &mut builder, row)).collect(),
            ..Series::default()
        })
        .collect();
    let recording = &profile.capture.recording;
    let tables = schema::Profile {
        start_unix_ns: signed(recording.start_unix_ns.saturating_add(profile.range.start)),
        duration_ns: signed(profile.range.end - profile.range.start),
        period: signed(recording.period_ns),
        ..builder.into_tables()
    };
    Batch::of(&tables, series.iter().map(|series| (series, &series.samples[..])))
}

fn sample_of(profile: &Profile, builder: &mut Builder, (key, (thread, ns)): &Row) -> Sample {
    let mut locations = builder.leaf_first(profile.tail(key.tail));
    locations.extend(profile.stack(key.stack).map(|location| builder.location(location)));
    if locations.is_empty() {
        // Time without a frame would vanish from a store's flame graph.
        locations = builder.leaf_first(profile.roots(*thread, &[]));
    }
    let wait = match key.tail {
        StackTail::ShortWaits => SHORT_WAITS.to_owned(),
        tail => tail.wait_kind().map(|kind| kind.name()).unwrap_or_default(),
    };
    Sample { locations, ns: signed(*ns), wait, is_idle: key.is_idle }
}

/// In the order of their names. No pid is among them: a store keeps a series for each set.
fn labels_of(profile: &Profile, thread: &Thread, users: &[Label]) -> Vec<Pair> {
    let cgroup = profile.capture.cgroup_of(thread).into_iter();
    let inner_first = cgroup.flat_map(|it| it.container.iter().chain(it.enclosing.iter().rev()));
    let (units, containers): (Vec<_>, Vec<_>) =
        inner_first.partition(|it| it.runtime == UNIT_RUNTIME);
    let unit = units.first().map_or("", |unit| &unit.name);
    let (name, id, pod) = containers.first().map_or(("", "", ""), |it| (&it.name, &it.id, &it.pod));
    let (namespace, pod) = pod.split_once('/').unwrap_or(("", pod));
    let process = process_name(thread);
    // A scope's name is new for each session or run, so it names no service.
    let services = [name, unit.strip_suffix(".service").unwrap_or(""), &process];
    let own = [
        (label::SERVICE, services.into_iter().find(|it| !it.is_empty()).unwrap_or("")),
        (label::HOST, &profile.capture.recording.host),
        (label::PROCESS, &process),
        (label::CONTAINER, name),
        (label::CONTAINER_ID, id),
        (label::NAMESPACE, namespace),
        (label::POD, pod),
        (label::UNIT, unit),
    ];
    let mut labels = BTreeMap::from(own);
    labels.extend(users.iter().map(|it| (it.name.as_str(), it.value.as_str())));
    labels.retain(|_, value| !value.is_empty());
    let fitted =
        |value: &str| printable(&value[..value.floor_char_boundary(label::MAX_VALUE_BYTES)]);
    labels.into_iter().map(|(name, value)| Pair::new(name, &fitted(value))).collect()
}
