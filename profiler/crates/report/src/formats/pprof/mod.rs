//! pprof's format: protocol buffers in gzip.

pub mod schema;

use crate::model::events::Path;
use crate::model::stacks::{By, StackView};
use crate::model::{Name, Profile, Quantity, process_name, thread_name};
use flate2::Compression;
use flate2::write::GzEncoder;
use hotwait_capture::schema::LocationKind;
use hotwait_text::{hex, printable};
use prost::Message;
use rustc_hash::FxHashMap;
use schema::{Function, Label, Line, Location, Mapping, OneSample, Sample, ValueType};
use std::io::{self, Write};

pub struct Builder<'a> {
    profile: &'a Profile,
    built: schema::Profile,
    strings: FxHashMap<String, i64>,
    functions: FxHashMap<(i64, i64), u64>,
    /// By file and build id.
    mappings: FxHashMap<(i64, i64), u64>,
    /// By the capture's locations; 0 until one is needed.
    locations: Vec<u64>,
    /// The locations of frames that are only a name.
    names: FxHashMap<Name, u64>,
}

pub fn write(
    profile: &Profile,
    view: StackView,
    by: &[By],
    title: &str,
    out: &mut dyn Write,
) -> io::Result<()> {
    let (built, strings, functions, mappings, names) = Default::default();
    let locations = vec![0; profile.capture.locations.len()];
    let mut builder = Builder { profile, built, strings, functions, mappings, locations, names };
    builder.string("");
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
    let (mut of_threads, mut of_endings) = (FxHashMap::default(), FxHashMap::default());
    let mut carry = unit.carrier();
    for (path @ (thread, stack, ending), ns) in paths {
        let (roots, labels) = of_threads.entry(thread).or_insert_with(|| {
            // The process's name is a label.
            let mut roots = profile.roots(thread, by);
            roots.pop();
            (builder.leaf_first(roots), builder.labels(path))
        });
        let mut labels = labels.clone();
        labels.extend(ending.wait_kind().map(|kind| builder.label("wait", &kind.name())));
        let mut locations = of_endings
            .entry(ending)
            .or_insert_with(|| builder.leaf_first(profile.ending(ending)))
            .clone();
        locations.extend(profile.capture.stack(stack).map(|location| builder.location(location)));
        locations.extend(&*roots);
        let values = [count.map(|_| unit.rounded(carry(ns))), time.map(|_| ns)]
            .into_iter()
            .flatten()
            .map(signed)
            .collect();
        out.write_all(&OneSample { sample: Sample { locations, values, labels } }.encode_to_vec())?;
    }

    let recording = &profile.capture.recording;
    let comments = [title].into_iter().chain(profile.capture.warnings.iter().map(String::as_str));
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
            signed(recording.period_ns)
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
        let locations = vec![0; profile.capture.locations.len()];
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

    fn labels(&mut self, (thread, ..): Path) -> Vec<Label> {
        if self.profile.capture.part_of(thread).is_folded {
            return Vec::new();
        }
        let who = self.profile.thread(thread);
        let labels = [
            ("pid", Some(who.pid.to_string())),
            ("tid", Some(who.tid.to_string())),
            ("comm", Some(process_name(who))),
            ("thread", Some(thread_name(who))),
            ("container", self.profile.container_of(who)),
        ];
        labels.into_iter().filter_map(|(key, text)| Some(self.label(key, &text?))).collect()
    }

    fn line(&mut self, name: &Name, file: &[u8], line: u32) -> Line {
        let (name, file) =
            (self.string(&name.of_function()), self.string(&String::from_utf8_lossy(file)));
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

    pub fn location(&mut self, number: u32) -> u64 {
        if self.locations[number as usize] == 0 {
            let profile = self.profile;
            let frames =
                profile.capture.symbols.get(&number).map_or(&[][..], |symbol| &symbol.frames);
            let line = |(depth, id): (usize, &_)| {
                let (file, line) = frames.get(depth).map_or((&[][..], 0), |it| (&it.file, it.line));
                self.line(&profile.names()[*id], file, line)
            };
            let lines: Vec<Line> =
                profile.names_at(number).iter().enumerate().rev().map(line).collect();
            let (mapping, address) = self.place(number, lines.iter().any(|it| it.line != 0));
            self.locations[number as usize] = self.add_location(mapping, address, lines);
        }
        self.locations[number as usize]
    }

    /// A location's mapping and address. Addresses are the file's own, which a mapping of the whole
    /// address space says.
    fn place(&mut self, number: u32, has_lines: bool) -> (u64, u64) {
        let capture = &self.profile.capture;
        let location = &capture.locations[number as usize];
        let (file, build_id, address) = match location.kind() {
            LocationKind::Native => {
                let module = &capture.modules[location.module as usize];
                (
                    String::from_utf8_lossy(&module.path).into_owned(),
                    hex(&module.build_id),
                    location.address,
                )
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
