//! What arrives, as the protocols' own decoders read it.

use super::mock::{Mock, Request, status};
use super::servers::{Collector, Labels, Limits, PushedSeries, Pyroscope, pushed, text};
use super::{capture, dropped, export, finished, profile, profile_of, settings};
use crate::export::sender::MAX_REQUEST_BYTES;
use crate::export::{Exporter, Settings, series};
use hotwait_capture::Capture;
use hotwait_capture::schema::{Cgroup, Chunk, Container, Location, LocationKind, Samples, Thread};
use hotwait_report::model::{Profile, StackView, process_name};
use opentelemetry_proto::tonic::collector::profiles::v1development::ExportProfilesServiceRequest;
use prost::Message;
use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

/// Nanoseconds, by `TYPE PROCESS WAIT IDLE LEAF;…;ROOT`.
type Totals = BTreeMap<String, u64>;

fn add(totals: &mut Totals, kind: &str, process: &str, own: &Labels, frames: &[String], ns: u64) {
    let [wait, idle] = ["wait", "idle"].map(|name| own.get(name).map_or("-", String::as_str));
    *totals.entry(format!("{kind} {process} {wait} {idle} {}", frames.join(";"))).or_default() +=
        ns;
}

pub fn expected(profile: &Profile) -> Totals {
    let mut totals = Totals::new();
    for (view, kind) in [(StackView::Cpu, "cpu"), (StackView::OffCpu, "off_cpu")] {
        profile.for_each_event(view, |event| {
            let stack = profile.frames(event.stack).map(|id| profile.names()[id].clone());
            let names = profile.tail(event.tail).into_iter().chain(stack);
            let frames: Vec<_> = names.map(|name| name.of_function()).collect();
            let own = event.classified.iter().flat_map(|it| {
                [("wait".into(), it.site.kind.name()), ("idle".into(), it.site.is_idle.to_string())]
            });
            let process = process_name(profile.thread(event.thread));
            add(&mut totals, kind, &process, &own.collect(), &frames, event.ns);
        });
    }
    totals.retain(|_, ns| *ns > 0);
    totals
}

pub fn decode_otlp(request: &Request) -> ExportProfilesServiceRequest {
    ExportProfilesServiceRequest::decode(&request.body[..]).unwrap()
}

/// With the attributes of each resource.
pub fn read_otlp(requests: &[Request]) -> (Totals, Vec<Labels>) {
    let (mut totals, mut resources) = (Totals::new(), Vec::new());
    for request in requests.iter().map(decode_otlp) {
        let tables = request.dictionary.unwrap();
        let string = |index: i32| tables.string_table[index as usize].clone();
        for resource in request.resource_profiles {
            let attributes = resource.resource.unwrap().attributes;
            let labels: Labels =
                attributes.iter().map(|it| (it.key.clone(), text(&it.value))).collect();
            for profile in &resource.scope_profiles[0].profiles {
                let types = profile.sample_type.iter().chain(&profile.period_type);
                let types = types.flat_map(|it| [it.type_strindex, it.unit_strindex]).map(string);
                let (kind, unit_ns) = match &*types.collect::<Vec<_>>().join(" ") {
                    "samples count cpu nanoseconds" => ("cpu", profile.period),
                    "off_cpu nanoseconds" => ("off_cpu", 1),
                    other => panic!("{other} is no known type"),
                };
                for sample in &profile.samples {
                    let own = sample
                        .attribute_indices
                        .iter()
                        .map(|it| &tables.attribute_table[*it as usize]);
                    let own = own.map(|it| (string(it.key_strindex), text(&it.value))).collect();
                    let stack = &tables.stack_table[sample.stack_index as usize].location_indices;
                    let lines =
                        stack.iter().flat_map(|it| &tables.location_table[*it as usize].lines);
                    let functions =
                        lines.map(|it| tables.function_table[it.function_index as usize]);
                    let frames: Vec<_> = functions.map(|it| string(it.name_strindex)).collect();
                    let (process, ns) =
                        (&labels["process.executable.name"], (sample.values[0] * unit_ns) as u64);
                    add(&mut totals, kind, process, &own, &frames, ns);
                }
            }
            resources.push(labels);
        }
    }
    (totals, resources)
}

fn read_with_pprof(series: &PushedSeries, totals: &mut Totals) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("sent.pb.gz"), &series.sample.pprof).unwrap();
    let output = Command::new("go")
        .args("tool pprof -symbolize=none -unit=ns -traces sent.pb.gz".split(' '))
        .current_dir(folder.path())
        .env("HOME", folder.path())
        .output()
        .expect("these tests need Go");
    assert!(output.status.success(), "{}", hotwait_text::decode(&output.stderr));
    let printed = String::from_utf8(output.stdout).unwrap();
    let kind = printed.lines().find_map(|line| line.strip_prefix("Type: ")).unwrap();
    assert_eq!(series.labels["__name__"], if kind == "cpu" { "process_cpu" } else { kind });
    for trace in printed.split("-----------+").skip(1) {
        let lines = trace.lines().skip(1).map(|line| line.trim().trim_end_matches(" (inline)"));
        let (own, frames): (Vec<_>, Vec<_>) = lines.partition(|line| line.contains(":  "));
        let Some((ns, leaf)) = frames.first().and_then(|line| line.split_once("ns   ")) else {
            continue;
        };
        let frames: Vec<_> = [leaf].iter().chain(&frames[1..]).map(|it| it.to_string()).collect();
        let own = own.iter().filter_map(|line| line.split_once(":  "));
        let own = own.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        add(totals, kind, &series.labels["process"], &own, &frames, ns.parse().unwrap());
    }
}

fn labels(text: &str) -> Labels {
    let pairs = text.split_whitespace().map(|pair| pair.split_once('=').unwrap());
    pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}

#[test]
fn otlp_carries_every_stack_of_the_range() {
    let mut profile = profile();
    profile.range = 100_000_000..profile.range.end;
    let mock = Collector::default().listen();
    assert_eq!(export("otlp", &mock.url, &profile).sent, 1);
    let requests = mock.requests();
    assert_eq!(requests[0].line, "POST /v1development/profiles");
    assert_eq!(requests[0].headers["content-type"], "application/x-protobuf");
    let (totals, _) = read_otlp(&requests);
    assert_eq!(totals, expected(&profile));
    for start in ["off_cpu idle mutex false [wait:mutex];", " true [wait:"] {
        assert!(totals.keys().any(|key| key.contains(start)), "no {start} in {totals:#?}");
    }
    let start_ns = profile.capture.recording.start_unix_ns + profile.range.start;
    for resource in decode_otlp(&requests[0]).resource_profiles {
        for sent in &resource.scope_profiles[0].profiles {
            assert_eq!(sent.time_unix_nano, start_ns);
            assert_eq!(sent.duration_nano, profile.range.end - profile.range.start);
            assert_eq!(sent.profile_id.len(), 16);
        }
    }
}

#[test]
fn otlp_tables_start_empty_and_repeat_nothing() {
    fn check<T: Message>(table: &[T]) {
        assert_eq!(table[0].encoded_len(), 0);
        assert_eq!(table.iter().map(T::encode_to_vec).collect::<BTreeSet<_>>().len(), table.len());
    }
    let (mock, profile) = (Collector::default().listen(), profile());
    export("otlp", &mock.url, &profile);
    assert_eq!(read_otlp(&mock.requests()).0, expected(&profile));
    let tables = decode_otlp(&mock.requests()[0]).dictionary.unwrap();
    check(&tables.mapping_table);
    check(&tables.location_table);
    check(&tables.function_table);
    let links = tables.link_table.iter().map(|it| (&it.trace_id[..], &it.span_id[..]));
    assert_eq!(links.collect::<Vec<_>>(), [(&[0; 16][..], &[0; 8][..])]);
    check(&tables.string_table);
    check(&tables.attribute_table);
    check(&tables.stack_table);
    let build_ids: Vec<_> =
        profile.capture.modules.iter().map(|it| hotwait_text::hex(&it.build_id)).collect();
    let attribute =
        tables.mapping_table.iter().find_map(|it| it.attribute_indices.first()).unwrap();
    assert!(build_ids.contains(&text(&tables.attribute_table[*attribute as usize].value)));
}

#[test]
fn pyroscope_gets_every_stack_as_pprof_reads_it() {
    let (mock, profile) = (Mock::scripted(Vec::new()), profile());
    assert_eq!(export("pyroscope", &format!("{}/prefix/", mock.url), &profile).sent, 1);
    let requests = mock.requests();
    assert_eq!(requests[0].line, "POST /prefix/push.v1.PusherService/Push");
    assert_eq!(requests[0].headers["content-type"], "application/proto");
    let mut totals = Totals::new();
    pushed(&requests).iter().for_each(|series| read_with_pprof(series, &mut totals));
    assert_eq!(totals, expected(&profile));
}

#[test]
fn both_receivers_get_containers_pods_units_and_the_users_labels() {
    let container = |runtime: &str, id: &str, name: &str, pod: &str| Container {
        runtime: runtime.into(),
        id: id.into(),
        name: name.into(),
        pod: pod.into(),
    };
    let mut capture = capture();
    capture.cgroups = vec![
        Cgroup {
            container: Some(container("systemd", "", "stock.service", "")),
            ..Cgroup::default()
        },
        Cgroup {
            container: Some(container("containerd", "c0ffee", "till", "shop/web-0")),
            enclosing: vec![container("systemd", "", "k3s.service", "")],
            ..Cgroup::default()
        },
    ];
    capture.threads.iter_mut().for_each(|it| it.cgroup = Some((it.process_name == b"idle").into()));
    let (otlp, pyroscope) =
        (Collector::default().listen(), Pyroscope::listen(Limits::default()).mock);
    let folder = tempfile::tempdir().unwrap();
    let exporter = Exporter::start(Settings {
        pyroscope: pyroscope.url.parse().ok(),
        labels: vec!["zone=b=1".parse().unwrap()],
        ..settings("otlp", &otlp.url, folder.path())
    })
    .unwrap();
    exporter.send(&profile_of(capture));
    finished(&exporter);

    let resources = read_otlp(&otlp.requests()).1;
    for wanted in [
        "service.name=stock process.executable.name=supplier systemd.unit=stock.service",
        "service.name=till process.executable.name=idle systemd.unit=k3s.service container.name=till \
         container.id=c0ffee k8s.namespace.name=shop k8s.pod.name=web-0",
    ] {
        let wanted = labels(&format!("{wanted} host.name=example zone=b=1"));
        assert!(resources.contains(&wanted), "no {wanted:?} in {resources:#?}");
    }
    let series: Vec<_> = pushed(&pyroscope.requests()).into_iter().map(|it| it.labels).collect();
    for wanted in [
        "service_name=stock process=supplier unit=stock.service",
        "service_name=till process=idle unit=k3s.service container=till container_id=c0ffee \
         namespace=shop pod=web-0",
    ] {
        let wanted = labels(&format!("{wanted} __name__=off_cpu host=example zone=b=1"));
        assert!(series.contains(&wanted), "no {wanted:?} in {series:#?}");
    }
}

#[test]
fn status_413_halves_a_request_until_it_fits() {
    const LIMIT: usize = 4500;
    let profile = profile();
    let mock = Mock::new(|_, request| status(if request.body.len() > LIMIT { 413 } else { 200 }));
    let counts = export("otlp", &mock.url, &profile);
    let (taken, refused): (Vec<_>, Vec<_>) =
        mock.requests().into_iter().partition(|it| it.body.len() <= LIMIT);
    assert!(!refused.is_empty());
    assert_eq!((counts.sent, dropped(&counts)), (taken.len() as u64, vec![]));
    assert_eq!(read_otlp(&taken).0, expected(&profile));
}

/// One thread's samples in this many kernel functions, whose names have this length.
pub fn wide_profile(functions: u32, name_bytes: usize) -> Profile {
    sampled_every(capture().recording.period_ns, functions, name_bytes)
}

pub fn sampled_every(period_ns: u64, functions: u32, name_bytes: usize) -> Profile {
    let chunk = Chunk {
        end_ns: 1_000_000_000,
        threads: vec![Thread { pid: 7, tid: 7, serial: 1, ..Default::default() }],
        locations: (0..functions)
            .map(|number| Location {
                kind: LocationKind::Kernel.into(),
                name: format!("{number:x>name_bytes$}"),
                ..Location::default()
            })
            .collect(),
        stack_parents_back: (1..=functions).collect(),
        stack_locations: (0..functions).collect(),
        samples: vec![Samples {
            start_ns: 0,
            end_ns: 1_000_000_000,
            threads: vec![0; functions as usize],
            stacks: (1..=functions).collect(),
            counts: vec![1; functions as usize],
            ..Samples::default()
        }],
        ..Default::default()
    };
    let mut recording = capture().recording;
    recording.period_ns = period_ns;
    let mut wide = Capture::new(recording);
    wide.advance(chunk, u64::MAX).unwrap();
    profile_of(wide)
}

#[test]
fn no_request_is_over_the_limit_of_bytes() {
    let (mock, profile) = (Collector::default().listen(), wide_profile(600, 2000));
    assert_eq!(export("otlp", &mock.url, &profile).sent, 2);
    assert!(mock.requests().iter().all(|it| it.body.len() <= MAX_REQUEST_BYTES));
    assert_eq!(read_otlp(&mock.requests()).0, expected(&profile));
}

#[test]
fn otlp_counts_cpu_samples_at_each_profiles_own_period() {
    for period_ns in [10_101_010, 52_631_578] {
        let (mock, profile) = (Collector::default().listen(), sampled_every(period_ns, 3, 5));
        export("otlp", &mock.url, &profile);
        let request = decode_otlp(&mock.requests()[0]);
        let sent = &request.resource_profiles[0].scope_profiles[0].profiles[0];
        let counts: Vec<_> = sent.samples.iter().flat_map(|it| it.values.clone()).collect();
        assert_eq!((sent.period as u64, counts), (period_ns, vec![1; 3]));
    }
}

#[test]
fn no_two_parts_of_a_series_share_a_number() {
    let mut parts = Vec::new();
    series::for_each_batch(&wide_profile(11, 5), &[], |batch| parts.push(batch));
    let mut numbers = BTreeSet::new();
    while let Some(part) = parts.pop() {
        match part.halves() {
            Some(halves) => parts.extend(halves),
            None => assert!(numbers.insert(part.series[0].part)),
        }
    }
    assert_eq!(numbers.len(), 11);
}
