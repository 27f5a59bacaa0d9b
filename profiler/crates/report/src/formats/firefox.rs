//! The Firefox Profiler's processed format: a track for each thread, with its waits as markers.
//!
//! Its weights are whole samples of one interval, so waits are counted in intervals too, and what
//! is left over is carried to the next event with the same stack.

use super::format::Format;
use super::stacks::{check_events, profile_title};
use crate::model::{
    ClassifiedWait, Event, GroupBy, Name, NameKind, Profile, StackKey, StackTail, StackView,
    ThreadActivity, has_known_times, overlap, process_name, thread_name,
};
use crate::render::write_compact_json;
use crate::views::Request;
use fxprof_processed_profile::{
    self as firefox, CategoryColor, CategoryHandle, CpuDelta, Frame, FrameFlags, FrameInfo,
    MarkerFieldFlags, MarkerFieldFormat, MarkerTiming, ProcessHandle, ReferenceTimestamp,
    SamplingInterval, StackHandle, StaticSchemaMarker, StaticSchemaMarkerField, StringHandle,
    ThreadHandle, Timestamp,
};
use hotwait_capture::{ThreadId, scaled};
use hotwait_text::thousands;
use rustc_hash::FxHashMap;
use std::io::{self, Write};
use std::time::Duration;

pub const FORMAT: Format = Format::new("firefox", write_stacks);

const INTERVAL_WITHOUT_CLOCK_NS: u64 = 100_000;
/// An event is spread over this many samples at most, each with a part of its weight.
const MAX_SPREAD: u64 = 32;
const MAX_WEIGHT: u64 = i32::MAX as u64 * MAX_SPREAD;

struct Builder<'a> {
    profile: &'a Profile,
    by: &'a [GroupBy],
    interval_ns: u64,
    built: firefox::Profile,
    /// User, kernel, JIT, and everything that is not code.
    categories: [CategoryHandle; 4],
    /// By pid, and the start of the recording that it is in.
    processes: FxHashMap<(u32, u64), ProcessHandle>,
    threads: FxHashMap<(u32, u64), ThreadHandle>,
    /// With the nanoseconds that are carried.
    stacks: FxHashMap<StackKey, (Option<StackHandle>, u64)>,
    samples: Vec<(u64, ThreadHandle, Option<StackHandle>, CpuDelta, i32)>,
}

struct WaitMarker {
    name: StringHandle,
    category: CategoryHandle,
    /// Its call site, and what ended it.
    texts: [StringHandle; 2],
    weight_ns: u64,
}

const fn field(
    key: &'static str,
    label: &'static str,
    format: MarkerFieldFormat,
) -> StaticSchemaMarkerField {
    StaticSchemaMarkerField { key, label, format, flags: MarkerFieldFlags::SEARCHABLE }
}

impl StaticSchemaMarker for WaitMarker {
    const UNIQUE_MARKER_TYPE_NAME: &'static str = "Wait";
    const CHART_LABEL: Option<&'static str> = Some("{marker.data.place}");
    const TABLE_LABEL: Option<&'static str> = Some("{marker.data.place}");
    const FIELDS: &'static [StaticSchemaMarkerField] = &[
        field("place", "Where", MarkerFieldFormat::String),
        field("endedBy", "Ended by", MarkerFieldFormat::String),
        field("weight", "Stands for", MarkerFieldFormat::Duration),
    ];

    fn name(&self, _: &mut firefox::Profile) -> StringHandle {
        self.name
    }

    fn category(&self, _: &mut firefox::Profile) -> CategoryHandle {
        self.category
    }

    fn string_field_value(&self, index: u32) -> StringHandle {
        self.texts[index as usize]
    }

    fn number_field_value(&self, _: u32) -> f64 {
        self.weight_ns as f64 / 1e6
    }
}

fn write_stacks(request: &Request, view: StackView, out: &mut dyn Write) -> io::Result<()> {
    check_events(request, view);
    let (profile, by, title) = (request.profile, request.by, profile_title(request.profile));
    let (recording, unit) = (&profile.capture.recording, profile.unit(view));
    let mut title = format!("{}: {title}", view.title());
    let mut interval_ns =
        if profile.period_ns() == 0 { INTERVAL_WITHOUT_CLOCK_NS } else { profile.period_ns() };
    let mut shown_interval_ns = interval_ns;
    if unit.is_of_folded_text || !unit.is_time() {
        let weights: Vec<u64> =
            profile.weigh_paths(view, |it| it.ns).into_iter().map(|it| it.1).collect();
        let divisor = unit.divisor_for(weights.iter().copied());
        interval_ns = (unit.ns / divisor).max(1);
        if weights.iter().any(|ns| ns / interval_ns > MAX_WEIGHT) {
            return Err(io::Error::other(
                "a weight is too large for the Firefox Profiler\n  Use --format speedscope.",
            ));
        }
        shown_interval_ns = if unit.is_time() { interval_ns } else { 1_000_000 };
        title.extend((divisor > 1).then(|| format!(", weights times {}", thousands(divisor))));
    }
    let started = ReferenceTimestamp::from_duration_since_unix_epoch(Duration::from_nanos(
        recording.start_unix_ns,
    ));
    let mut built =
        firefox::Profile::new(&title, started, SamplingInterval::from_nanos(shown_interval_ns));
    built.set_symbolicated(true);
    let categories = [
        ("User", CategoryColor::Yellow),
        ("Kernel", CategoryColor::Orange),
        ("JIT", CategoryColor::Green),
        ("Waiting", CategoryColor::Blue),
    ];
    let categories = categories.map(|(name, colour)| built.add_category(name, colour));
    let (processes, threads, stacks, samples) = Default::default();
    let mut builder = Builder {
        profile,
        by,
        interval_ns,
        built,
        categories,
        processes,
        threads,
        stacks,
        samples,
    };
    profile.for_each_event(view, |event| builder.add(&event));
    profile.waits().for_each(|wait| builder.mark(&wait));

    let Builder { mut built, mut samples, .. } = builder;
    samples.sort_by_key(|(time_ns, ..)| *time_ns);
    for (time_ns, thread, stack, cpu, weight) in samples {
        built.add_sample(
            thread,
            Timestamp::from_nanos_since_reference(time_ns),
            stack,
            cpu,
            weight,
        );
    }
    write_compact_json(&built, out)
}

impl Builder<'_> {
    fn add(&mut self, event: &Event) {
        let (thread, path) = (self.thread(event.thread), (event.thread, event.stack, event.tail));
        let (stack, carried_ns) = match self.stacks.get(&path) {
            Some(known) => *known,
            // Starts that are spread evenly round up as much as down, over many light stacks.
            None => {
                let spread = (self.stacks.len() as u64 + 1).reverse_bits();
                (
                    self.stack(thread, path),
                    scaled(self.interval_ns, spread, u64::MAX).min(self.interval_ns - 1),
                )
            }
        };
        let ns = carried_ns.saturating_add(event.ns);
        self.stacks.insert(path, (stack, ns % self.interval_ns));
        let weight = (ns / self.interval_ns).min(MAX_WEIGHT);
        let samples = weight.min(MAX_SPREAD);
        for nth in 0..samples {
            let part = scaled(weight, nth + 1, samples) - scaled(weight, nth, samples);
            let time_ns = event.times.start
                + scaled(event.times.end - event.times.start, 2 * nth + 1, 2 * samples);
            let is_running = event.activity() == ThreadActivity::Running && !event.times.is_empty();
            let cpu = CpuDelta::from_nanos(if is_running {
                part.saturating_mul(self.interval_ns)
            } else {
                0
            });
            self.samples.push((time_ns, thread, stack, cpu, part as i32));
        }
    }

    fn mark(&mut self, ClassifiedWait { wait, site, weight_ns, .. }: &ClassifiedWait) {
        let (profile, thread) = (self.profile, self.thread(wait.thread_id()));
        let path = (wait.thread_id(), wait.stack_id(), StackTail::Wait(site.kind));
        let stack = match self.stacks.get(&path) {
            Some((known, _)) => *known,
            None => self.stack(thread, path),
        };
        self.stacks.insert(path, (stack, 0));
        // A sum's marker spans the time in which its waits lie.
        let notes = [(site.is_idle, ", idle"), (!has_known_times(wait), ", summed")];
        let notes = notes.into_iter().filter_map(|(applies, note)| applies.then_some(note));
        let ended_by = if wait.is_runnable { String::new() } else { profile.ended_by(wait) };
        let marker = WaitMarker {
            name: self.built.intern_string(&(site.kind.name() + &String::from_iter(notes))),
            category: self.categories[3],
            texts: [&site.call_site, &ended_by].map(|it| self.built.intern_string(it)),
            weight_ns: *weight_ns,
        };
        let times = overlap(wait.times(), &profile.range);
        let [start, end] = [times.start, times.end].map(Timestamp::from_nanos_since_reference);
        let marker = self.built.add_marker(thread, MarkerTiming::Interval(start, end), marker);
        self.built.set_marker_stack(thread, marker, stack);
    }

    fn thread(&mut self, id: ThreadId) -> ThreadHandle {
        let info = self.profile.thread(id);
        let (start_ns, process_name, thread_name) = match self.profile.folded_file(id) {
            Some(file) => (0, file.to_owned(), file.to_owned()),
            None => (
                self.profile.capture.span_of(id).times.start,
                process_name(info),
                thread_name(info),
            ),
        };
        let start = Timestamp::from_nanos_since_reference(start_ns);
        let process = self.processes.entry((info.pid, start_ns));
        let process =
            *process.or_insert_with(|| self.built.add_process(&process_name, info.pid, start));
        let thread = self.threads.entry(self.profile.identity_of(id));
        let thread = *thread.or_insert_with(|| {
            self.built.add_thread(process, info.tid, start, info.pid == info.tid)
        });
        self.built.set_thread_name(thread, &thread_name);
        thread
    }

    fn stack(&mut self, thread: ThreadHandle, (id, stack, tail): StackKey) -> Option<StackHandle> {
        let profile = self.profile;
        let (roots, tail) = (profile.roots(id, self.by), profile.tail(tail));
        let own: Vec<&Name> = profile.frames(stack).map(|name| &profile.names()[name]).collect();
        let frame = |name: &Name| {
            let [user, kernel, jit, other] = self.categories;
            let category = match name.kind {
                NameKind::Kernel => kernel,
                NameKind::Jit => jit,
                NameKind::Label if tail.contains(name) => other,
                _ => user,
            };
            let frame = Frame::Label(self.built.intern_string(&name.of_function()));
            FrameInfo { frame, category_pair: category.into(), flags: FrameFlags::empty() }
        };
        let frames: Vec<FrameInfo> =
            roots.iter().chain(own.into_iter().rev()).chain(&tail).map(frame).collect();
        self.built.intern_stack_frames(thread, frames.into_iter())
    }
}
