//! pprof's format: protocol buffers in gzip.

pub mod schema;

use super::format::Format;
use super::stacks::{check_events, profile_title};
use crate::model::{Name, Profile, Quantity, StackView, process_name, thread_name};
use crate::views::Request;
use flate2::Compression;
use flate2::write::GzEncoder;
use hotwait_capture::schema::LocationKind;
use hotwait_capture::{LocationId, ThreadId};
use hotwait_text::{decode, hex, printable};
use prost::Message;
use rustc_hash::FxHashMap;
use schema::{Function, Label, Line, Location, Mapping, OneSample, Sample, ValueType};
use std::io::{self, Write};

pub const FORMAT: Format = Format {
    extension: Some(".pb.gz"),
    is_binary: true,
    follows_recording: true,
    ..Format::new("pprof", write_stacks)
};

pub struct Builder<'a> {
    profile: &'a Profile,
    built: schema::Profile,
    strings: FxHashMap<String, i64>,
    functions: FxHashMap<(i64, i64), u64>,
    /// By file and build id.
    mappings: FxHashMap<(i64, i64), u64>,
    /// By the profile's locations; 0 until one is needed.
    locations: Vec<u64>,
    /// The locations of frames that are only a name.
    names: FxHashMap<Name, u64>,
}

fn write_stacks(request: &Request, view: StackView, out: &mut dyn Write) -> io::Result<()> {
    check_events(request, view);
    let (profile, by, title) = (request.profile, request.by, profile_title(request.profile));
    let mut builder = Builder::new(profile);
    let paths = profile.weigh_paths(view, |event| event.ns);
    let mut unit = profile.unit(view);
    let divisor = unit.divisor_for(paths.iter().map(|(_, ns)| *ns));
    unit.ns = (unit.ns / divisor).max(1);
    let name = match view {
        StackView::Cpu => "cpu".to_owned(),
        StackView::OffCpu => "off_cpu".to_owned(),
        StackView::Wakers => "blocked".to_owned(),
        StackView::Alloc => "alloc_space".to_owned(),
        StackView::Unfreed => "inuse_space".to_owned(),
        _ => view.name(),
    };
    let count = match unit.quantity {
        Quantity::Time => None,
        Quantity::Samples => Some(("samples", "count")),
        Quantity::Events => Some((&*name, "count")),
        Quantity::Bytes => Some((&*name, "bytes")),
    };
    let fraction = if divisor == 1 { String::new() } else { format!("/{divisor}") };
    let count = count.map(|(name, unit)| builder.value_type(&format!("{name}{fraction}"), unit));
    let time = unit.is_time().then(|| builder.value_type(&name, "nanoseconds"));

    let mut out = io::BufWriter::with_capacity(1 << 16, GzEncoder::new(out, Compression::fast()));
    let (mut of_threads, mut of_tails) = (FxHashMap::default(), FxHashMap::default());
    let mut carry = unit.rounder();
    for ((thread, stack, tail), ns) in paths {
        let (roots, labels) = of_threads.entry(thread).or_insert_with(|| {
            // The process's name is a label.
            let mut roots = profile.roots(thread, by);
            roots.pop();
            (builder.leaf_first(roots), builder.labels(thread))
        });
        let mut labels = labels.clone();
        labels.extend(tail.wait_kind().map(|kind| builder.label("wait", &kind.name())));
        let mut locations =
            of_tails.entry(tail).or_insert_with(|| builder.leaf_first(profile.tail(tail))).clone();
        locations.extend(profile.stack(stack).map(|location| builder.location(location)));
        locations.extend(&*roots);
        let values = [count.map(|_| unit.rounded(carry(ns))), time.map(|_| ns)]
            .into_iter()
            .flatten()
            .map(signed)
            .collect();
        out.write_all(&OneSample { sample: Sample { locations, values, labels } }.encode_to_vec())?;
    }

    let recording = &profile.capture.recording;
    let comments = [&*title].into_iter().chain(profile.capture.warnings.iter().map(String::as_str));
    let comments = comments.map(|text| builder.string(text)).collect();
    // pprof takes the first for the program.
    let schema::Profile { mappings, strings, .. } = &mut builder.built;
    mappings
        .sort_by_key(|it| [".so", "["].iter().any(|part| strings[it.file as usize].contains(part)));
    let built = schema::Profile {
        sample_types: count.into_iter().chain(time).collect(),
        start_unix_ns: signed(recording.start_unix_ns.saturating_add(profile.range.start)),
        duration_ns: signed(profile.range.end - profile.range.start),
        period_type: time.or(count),
        period: if view == StackView::Cpu && unit.is_time() {
            signed(profile.period_ns())
        } else {
            1
        },
        comments,
        ..builder.built
    };
    out.write_all(&built.encode_to_vec())?;
    out.into_inner().map_err(io::IntoInnerError::into_error)?.finish().map(drop)
}

pub fn signed(value: u64) -> i64 {
    value.try_into().unwrap_or(i64::MAX)
}

impl<'a> Builder<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        let (built, strings, functions, mappings, names) = Default::default();
        let locations = vec![0; profile.location_count()];
        let mut builder = Self { profile, built, strings, functions, mappings, locations, names };
        builder.string("");
        builder
    }

    /// A profile without samples, which defines every location that was asked for.
    pub fn into_tables(self) -> schema::Profile {
        self.built
    }

    /// pprof prints them as they are.
    fn string(&mut self, text: &str) -> i64 {
        *self.strings.entry(printable(text)).or_insert_with_key(|text| {
            self.built.strings.push(text.clone());
            self.built.strings.len() as i64 - 1
        })
    }

    fn value_type(&mut self, name: &str, unit: &str) -> ValueType {
        ValueType { name: self.string(name), unit: self.string(unit) }
    }

    fn label(&mut self, key: &str, text: &str) -> Label {
        Label { key: self.string(key), text: self.string(text) }
    }

    fn labels(&mut self, thread: ThreadId) -> Vec<Label> {
        if self.profile.folded_file(thread).is_some() {
            return Vec::new();
        }
        let info = self.profile.thread(thread);
        let labels = [
            ("pid", Some(info.pid.to_string())),
            ("tid", Some(info.tid.to_string())),
            ("comm", Some(process_name(info))),
            ("thread", Some(thread_name(info))),
            ("container", self.profile.container_of(info)),
        ];
        labels.into_iter().filter_map(|(key, text)| Some(self.label(key, &text?))).collect()
    }

    fn line(&mut self, name: &Name, file: &[u8], line: u32) -> Line {
        let (name, file) = (self.string(&name.of_function()), self.string(&decode(file)));
        let function = *self.functions.entry((name, file)).or_insert_with(|| {
            let id = self.built.functions.len() as u64 + 1;
            self.built.functions.push(Function { id, name, file });
            id
        });
        Line { function, line: line.into() }
    }

    fn add_location(&mut self, mapping: u64, address: u64, lines: Vec<Line>) -> u64 {
        let id = self.built.locations.len() as u64 + 1;
        self.built.locations.push(Location { id, mapping, address, lines });
        id
    }

    pub fn leaf_first(&mut self, root_first: Vec<Name>) -> Vec<u64> {
        let location = |name: Name| {
            self.names.get(&name).copied().unwrap_or_else(|| {
                let lines = vec![self.line(&name, b"", 0)];
                let id = self.add_location(0, 0, lines);
                *self.names.entry(name).or_insert(id)
            })
        };
        root_first.into_iter().rev().map(location).collect()
    }

    pub fn location(&mut self, number: LocationId) -> u64 {
        if self.locations[number.index()] == 0 {
            let profile = self.profile;
            let frames = profile.capture.symbol(number).map_or(&[][..], |symbol| &symbol.frames);
            let line = |(depth, id): (usize, &_)| {
                let (file, line) = frames.get(depth).map_or((&[][..], 0), |it| (&it.file, it.line));
                self.line(&profile.names()[*id], file, line)
            };
            let lines: Vec<Line> =
                profile.names_at(number).iter().enumerate().rev().map(line).collect();
            let (mapping, address) =
                self.mapping_and_address(number, lines.iter().any(|it| it.line != 0));
            self.locations[number.index()] = self.add_location(mapping, address, lines);
        }
        self.locations[number.index()]
    }

    /// A location's mapping and address. Addresses are the file's own, which a mapping of the whole
    /// address space says.
    fn mapping_and_address(&mut self, number: LocationId, has_lines: bool) -> (u64, u64) {
        let capture = &self.profile.capture;
        let Some(location) = self.profile.location(number) else { return (0, 0) };
        let (file, build_id, address) = match location.kind() {
            LocationKind::Native => {
                let module = &capture.modules[location.module as usize];
                (decode(&module.path).into_owned(), hex(&module.build_id), location.address)
            }
            LocationKind::Kernel if location.kernel_module.is_empty() => {
                ("[kernel]".to_owned(), String::new(), 0)
            }
            LocationKind::Kernel => (format!("[{}]", location.kernel_module), String::new(), 0),
            _ => return (0, 0),
        };
        let (file, build_id) = (self.string(&file), self.string(&build_id));
        let id = *self.mappings.entry((file, build_id)).or_insert_with(|| {
            let id = self.built.mappings.len() as u64 + 1;
            let mapping = Mapping {
                id,
                limit: u64::MAX,
                file,
                build_id,
                has_functions: true,
                ..Mapping::default()
            };
            self.built.mappings.push(mapping);
            id
        });
        if has_lines {
            let mapping = &mut self.built.mappings[id as usize - 1];
            (mapping.has_files, mapping.has_lines, mapping.has_inlined_frames) = (true, true, true);
        }
        (id, address)
    }
}
