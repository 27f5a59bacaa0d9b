//! The figures of `timeline`, which are also its JSON.

use super::spike::{Level, spike_at};
use crate::model::{
    NameId, Profile, Slicing, StackView, SumError, ThreadActivity, WaitKind, add_to, micros, noise,
};
use hotwait_capture::sum;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;
use std::hash::Hash;

#[derive(Serialize)]
pub struct Timeline {
    pub step_us: u64,
    pub timeline: Vec<Slice>,
    /// The slice with the most stalled time.
    pub worst: Option<Slice>,
    /// The slices around that one, if they stand out from the rest by more than the noise.
    pub spike: Option<Spike>,
    /// The slice with the most running time, if it stands out likewise.
    #[serde(skip)]
    pub peak: Option<Slice>,
    /// Of all slices, before each is rounded.
    #[serde(skip)]
    pub stalled_ns: u64,
    #[serde(skip)]
    pub idle_ns: u64,
}

#[derive(Serialize)]
pub struct Spike {
    pub from: String,
    pub to: String,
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
    /// How far that may be off, at 95%.
    pub margin_us: u64,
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
    running_error: SumError,
    stalled_error: SumError,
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
            for (index, ns) in profile.spread(&event, slicing) {
                let sums = &mut sums[index];
                add_to(&mut sums.ns[state as usize], ns);
                match &event.classified {
                    Some(_) if state == ThreadActivity::Idle => {}
                    Some(it) => {
                        sums.threads.insert(profile.identity_of(event.thread));
                        sums.longest_ns = sums.longest_ns.max(it.wait.max_length_ns());
                        sums.stalled_error.add(profile.sampling_in_stalled(it.wait), ns);
                        add_to(
                            sums.stalls
                                .entry((it.site.kind, it.site.call_site.clone()))
                                .or_default(),
                            ns,
                        );
                    }
                    None => {
                        sums.running_error.add(event.sampling, ns);
                        let leaf = profile.frames(event.stack).next();
                        leaf.into_iter()
                            .for_each(|it| add_to(sums.functions.entry(it).or_default(), ns));
                    }
                }
            }
        });
        let (mut stalled_error, totals) = (SumError::default(), profile.site_totals());
        sums.iter().for_each(|it| stalled_error.merge(&it.stalled_error));
        let levels = |(index, sums): (usize, &Sums)| {
            let ([running, runnable, blocked, _], times) = (sums.ns, slicing.slice(index));
            let length_ns = (times.end - times.start).max(1) as f64;
            let level = |ns: u64, variance, longest_ns| Level {
                threads: ns as f64 / length_ns,
                noise: noise(variance) / length_ns,
                longest_ns,
            };
            let variance = sums.stalled_error.variance_within(&stalled_error, totals);
            (
                level(running, sums.running_error.variance(totals), 0),
                level(runnable.saturating_add(blocked), variance, sums.longest_ns),
            )
        };
        let (running, stalled): (Vec<_>, Vec<_>) = sums.iter().enumerate().map(levels).unzip();
        let [_, runnable_ns, blocked_ns, idle_ns] =
            [0, 1, 2, 3].map(|state| sum(sums.iter().map(|it| it.ns[state])));
        let stalled_ns = runnable_ns.saturating_add(blocked_ns);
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
                margin_us: micros(sums.stalled_error.margin_within_ns(&stalled_error, totals)),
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
        let highest = |us: fn(&Slice) -> u64| {
            (0..timeline.len())
                .rev()
                .max_by_key(|at| us(&timeline[*at]))
                .filter(|at| us(&timeline[*at]) > 0)
        };
        let (busiest, worst) =
            (highest(|it| it.running_us), highest(|it| it.stalled_us.unwrap_or(0)));
        let spike = worst.and_then(|at| spike_at(&stalled, at)).map(|slices| Spike {
            from: timeline[slices.start].from.clone(),
            to: timeline[slices.end - 1].to.clone(),
        });
        let peak = busiest.filter(|at| spike_at(&running, *at).is_some());
        let [worst, peak] = [worst, peak].map(|at| at.map(|at| timeline[at].clone()));
        Timeline {
            step_us: micros(slicing.step_ns),
            timeline,
            worst,
            spike,
            peak,
            stalled_ns,
            idle_ns,
        }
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
