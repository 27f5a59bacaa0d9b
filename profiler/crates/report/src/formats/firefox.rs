//! The Firefox Profiler's processed format: a track for each thread.
//!
//! Its weights are whole samples of one interval, so waits are counted in intervals too, and what
//! is left over is carried to the next event with the same stack.

use crate::model::events::{Event, Path};
use crate::model::stacks::{By, StackView};
use crate::model::timeline::State;
use crate::model::{Name, NameKind, Profile, process_name, thread_name};
use fxprof_processed_profile::{
    self as firefox, CategoryColor, CategoryHandle, CpuDelta, Frame, FrameFlags, FrameInfo,
    ProcessHandle, ReferenceTimestamp, SamplingInterval, StackHandle, ThreadHandle, Timestamp,
};
use hotwait_capture::scaled;
use hotwait_text::thousands;
use rustc_hash::FxHashMap;
use std::io::{self, Write};
use std::time::Duration;

const INTERVAL_WITHOUT_CLOCK_NS: u64 = 100_000;
/// An event is spread over this many samples at most, each with a part of its weight.
const MAX_SPREAD: u64 = 32;
const MAX_WEIGHT: u64 = i32::MAX as u64 * MAX_SPREAD;

struct Builder<'a> {
    profile: &'a Profile,
    by: &'a [By],
    interval_ns: u64,
    built: firefox::Profile,
    /// User, kernel, JIT, and everything that is not code.
    categories: [CategoryHandle; 4],
    /// By pid, and the start of the part that it is in.
    processes: FxHashMap<(u32, u64), ProcessHandle>,
    threads: FxHashMap<(u32, u64), ThreadHandle>,
    /// With the nanoseconds that are carried.
    stacks: FxHashMap<Path, (Option<StackHandle>, u64)>,
    samples: Vec<(u64, ThreadHandle, Option<StackHandle>, CpuDelta, i32)>,
}

pub fn write(
    profile: &Profile,
    view: StackView,
    by: &[By],
    title: &str,
    out: &mut dyn Write,
) -> io::Result<()> {
    let (recording, unit) = (&profile.capture.recording, profile.unit(view));
    let mut title = format!("{}: {title}", view.title());
    let mut interval_ns =
        if recording.period_ns == 0 { INTERVAL_WITHOUT_CLOCK_NS } else { recording.period_ns };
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
    super::json::write_compact(&built, out)
}

impl Builder<'_> {
    fn add(&mut self, event: &Event) {
        let (thread, path) = (self.thread(event.thread), (event.thread, event.stack, event.ending));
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
            let is_running = event.state() == State::Running && !event.times.is_empty();
            let cpu = CpuDelta::from_nanos(if is_running {
                part.saturating_mul(self.interval_ns)
            } else {
                0
            });
            self.samples.push((time_ns, thread, stack, cpu, part as i32));
        }
    }

    fn thread(&mut self, number: u32) -> ThreadHandle {
        let (who, part) = (self.profile.thread(number), self.profile.capture.part_of(number));
        let start = Timestamp::from_nanos_since_reference(part.times.start);
        let [process_name, thread_name] = if part.is_folded {
            [(); 2].map(|()| part.recording.target.clone())
        } else {
            [process_name(who), thread_name(who)]
        };
        let process = self.processes.entry((who.pid, part.times.start));
        let process =
            *process.or_insert_with(|| self.built.add_process(&process_name, who.pid, start));
        let thread = self.threads.entry(self.profile.identity_of(number));
        let thread = *thread
            .or_insert_with(|| self.built.add_thread(process, who.tid, start, who.pid == who.tid));
        self.built.set_thread_name(thread, &thread_name);
        thread
    }

    fn stack(
        &mut self,
        thread: ThreadHandle,
        (number, stack, ending): Path,
    ) -> Option<StackHandle> {
        let profile = self.profile;
        let (roots, ending) = (profile.roots(number, self.by), profile.ending(ending));
        let own: Vec<&Name> = profile.frames(stack).map(|id| &profile.names()[id]).collect();
        let frame = |name: &Name| {
            let [user, kernel, jit, other] = self.categories;
            let category = match name.kind {
                NameKind::Kernel => kernel,
                NameKind::Jit => jit,
                NameKind::Label if ending.contains(name) => other,
                _ => user,
            };
            let frame = Frame::Label(self.built.intern_string(&name.of_function()));
            FrameInfo { frame, category_pair: category.into(), flags: FrameFlags::empty() }
        };
        let frames: Vec<FrameInfo> =
            roots.iter().chain(own.into_iter().rev()).chain(&ending).map(frame).collect();
        self.built.intern_stack_frames(thread, frames.into_iter())
    }
}
