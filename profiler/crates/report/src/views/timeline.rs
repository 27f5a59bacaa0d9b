//! The `timeline` view: how many threads ran and stalled in each slice of time, and on what.

use super::request::Request;
use super::view::{TableData, TableView, ViewFlag};
use crate::model::{NameId, Profile, Slicing, StackView, ThreadActivity, WaitKind, add_to, micros};
use crate::render::{Screen, Table, duration_us};
use hotwait_text::counted;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;
use std::hash::Hash;
use std::io::{self, Write};

const USUAL_SLICES: usize = 40;

pub const VIEW: TableView = TableView {
    flags: &[ViewFlag::Step],
    html_table: Some("functions"),
    ..TableView::new(
        "timeline",
        "How many threads ran and stalled in each slice of time, and on what",
        build,
    )
};

fn build(request: &Request) -> Box<dyn TableData> {
    let (profile, range) = (request.profile, request.profile.range.clone());
    // An agent's slices are named by their second.
    let seconds = ((range.end - range.start).div_ceil(1_000_000_000) as usize).max(1);
    let usual =
        if profile.capture.recording.is_summed { USUAL_SLICES.min(seconds) } else { USUAL_SLICES };
    let slicing = match request.step_ns {
        Some(step_ns) => Slicing { range, step_ns },
        None => Slicing::at_most(usual, range),
    };
    request.explain_if_no_threads();
    Box::new(Timeline::of(profile, &slicing))
}

#[derive(Serialize)]
pub struct Timeline {
    pub step_us: u64,
    pub timeline: Vec<Slice>,
    /// The slice with the most stalled time.
    pub worst: Option<Slice>,
}

/// The last three times are null under `--no-waits`.
#[derive(Clone, Serialize)]
pub struct Slice {
    pub start_us: u64,
    pub end_us: u64,
    /// The same, as `--from` and `--to` take them.
    pub from: String,
    pub to: String,
    pub running_us: u64,
    pub stalled_us: Option<u64>,
    /// A part of `stalled_us`.
    pub runnable_us: Option<u64>,
    pub idle_us: Option<u64>,
    pub stalled_threads: usize,
    /// The whole length of the longest stall that reaches into it.
    pub longest_stall_us: u64,
    pub top_function: Option<String>,
    pub top_stall: Option<String>,
}

impl Slice {
    /// Its start, without a date.
    pub fn label(&self) -> &str {
        self.from.rsplit('T').next().unwrap_or_default()
    }

    /// The mean number of threads that some time of its stands for.
    pub fn threads(&self, us: u64) -> f64 {
        us as f64 / (self.end_us - self.start_us).max(1) as f64
    }
}

#[derive(Default)]
struct Sums {
    /// By [`ThreadActivity`].
    ns: [u64; 4],
    threads: FxHashSet<(u32, u64)>,
    longest_ns: u64,
    functions: FxHashMap<NameId, u64>,
    stalls: FxHashMap<(WaitKind, String), u64>,
}

impl Timeline {
    pub fn of(profile: &Profile, slicing: &Slicing) -> Self {
        let mut sums: Vec<Sums> = (0..slicing.count()).map(|_| Sums::default()).collect();
        profile.for_each_event(StackView::Wall, |event| {
            if profile.folded_file(event.thread).is_some() {
                return;
            }
            let state = event.activity();
            for (index, ns) in slicing.spread(&event.times, event.ns) {
                let sums = &mut sums[index];
                add_to(&mut sums.ns[state as usize], ns);
                match &event.classified {
                    Some(_) if state == ThreadActivity::Idle => {}
                    Some(it) => {
                        sums.threads.insert(profile.identity_of(event.thread));
                        sums.longest_ns = sums.longest_ns.max(it.wait.length_ns);
                        add_to(
                            sums.stalls
                                .entry((it.site.kind, it.site.call_site.clone()))
                                .or_default(),
                            ns,
                        );
                    }
                    None => {
                        let leaf = profile.frames(event.stack).next();
                        leaf.into_iter()
                            .for_each(|it| add_to(sums.functions.entry(it).or_default(), ns));
                    }
                }
            }
        });
        let waited = |ns| profile.capture.recording.has_waits.then(|| micros(ns));
        let slice = |(index, sums): (usize, Sums)| {
            let ([running, runnable, blocked, idle], times) = (sums.ns, slicing.slice(index));
            Slice {
                start_us: micros(times.start),
                end_us: micros(times.end),
                from: profile.format_time(times.start),
                to: profile.format_time(times.end),
                running_us: micros(running),
                stalled_us: waited(runnable.saturating_add(blocked)),
                runnable_us: waited(runnable),
                idle_us: waited(idle),
                stalled_threads: sums.threads.len(),
                longest_stall_us: micros(sums.longest_ns),
                top_function: top(by_function(profile, sums.functions)),
                top_stall: top(sums.stalls)
                    .map(|(kind, place)| format!("{} in {place}", kind.name())),
            }
        };
        let timeline: Vec<Slice> = sums.into_iter().enumerate().map(slice).collect();
        let stalled = timeline.iter().rev().filter(|it| it.stalled_us > Some(0));
        let worst = stalled.max_by_key(|it| it.stalled_us).cloned();
        Timeline { step_us: micros(slicing.step_ns), timeline, worst }
    }
}

fn by_function(profile: &Profile, by_name: FxHashMap<NameId, u64>) -> FxHashMap<String, u64> {
    let mut sums = FxHashMap::default();
    for (id, ns) in by_name {
        add_to(sums.entry(profile.names()[id].of_function()).or_default(), ns);
    }
    sums
}

fn top<K: Ord + Hash>(sums: FxHashMap<K, u64>) -> Option<K> {
    sums.into_iter().map(|(key, ns)| (ns, key)).max().map(|(_, key)| key)
}

/// "worst at 41s: 64 threads, longest 1.9 s"
pub fn describe_worst(slice: &Slice) -> String {
    let threads = counted(slice.stalled_threads as u64, "thread");
    let stalls = if slice.stalled_threads == 0 {
        "short waits".to_owned()
    } else {
        format!("{threads}, longest {}", duration_us(slice.longest_stall_us))
    };
    format!("worst at {}: {stalls}", slice.label())
}

impl TableData for Timeline {
    fn write_text(&self, screen: Screen, out: &mut dyn Write) -> io::Result<()> {
        let mut table = Table::new(&[
            ">FROM",
            ">RUNNING",
            ">STALLED",
            ">RUNNABLE?",
            ">IDLE?",
            ">LONGEST?",
            "TOP FUNCTION",
            "TOP STALL",
        ]);
        let row = |it: &Slice| {
            let threads = [Some(it.running_us), it.stalled_us, it.runnable_us, it.idle_us];
            let threads =
                threads.map(|us| us.map_or("-".to_owned(), |us| format!("{:.2}", it.threads(us))));
            let longest = if it.longest_stall_us == 0 {
                String::new()
            } else {
                duration_us(it.longest_stall_us)
            };
            let tops =
                [&it.top_function, &it.top_stall].map(|name| name.clone().unwrap_or_default());
            [it.from.clone()].into_iter().chain(threads).chain([longest]).chain(tops).collect()
        };
        table.add_some(self.timeline.iter().map(row), usize::MAX);
        table.write_on(
            screen,
            &format!("Average number of threads in each state, per {}", duration_us(self.step_us)),
            out,
        )?;
        self.worst
            .iter()
            .try_for_each(|slice| writeln!(out, "\nStalls were {}", describe_worst(slice)))
    }
}
