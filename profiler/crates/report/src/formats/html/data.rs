//! The HTML report's data, as `web/data.d.ts` describes it. It is no public interface.

use super::estimates::{Estimates, Origin, WeightedSampling};
use crate::model::{
    Event, GroupBy, NO_CONTAINER, Name, NameId, NameKind, NameTable, Partial, Profile, Quantity,
    Sampling, Slicing, StackTail, StackView, ThreadActivity, add_to, process_name,
};
use crate::views::address_space::AddressSpace;
use crate::views::heading::{data_quality, missing_causes, missing_peers, recording_title};
use crate::views::lifetimes::Lifetimes;
use crate::views::locks::Locks;
use crate::views::stalls::{OTHER_PLACES, StallGroup, Stalls};
use crate::views::summary::Summary;
use crate::views::timers::Timers;
use hotwait_capture::{StackId, sum};
use hotwait_text::{printable, thousands};
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::cmp::Reverse;

const MAX_SLICES: usize = 240;
/// Beyond this many, the lightest lose their frames.
const MAX_ROWS: usize = 250_000;
const LIGHT_STACKS: &str = "[light stacks]";
const NONE: i32 = -1;
/// The blocked rows of `causes` are apart from the other views'. The idle ones have the next state.
const CAUSE_STATE: u8 = ThreadActivity::Idle as u8 + 1;
/// That of the first measured view's rows.
const MEASURED_STATE: u8 = CAUSE_STATE + 2;
const MAX_MEASURED: usize = 64;
const MAX_SEGMENTS: usize = 2000;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HtmlData {
    title: String,
    quality: Vec<String>,
    warnings: Vec<String>,
    views: Vec<StackView>,
    /// The views of neither the clock nor the waits, in the order of their rows' states.
    measured: Vec<MeasuredView>,
    address_space: Option<AddressSpace>,
    lifetimes: Option<Lifetimes>,
    timers: Option<Timers>,
    first_view: StackView,
    first_table: Option<&'static str>,
    is_folded: bool,
    shows_idle: bool,
    splits_sites: bool,
    /// In a sample; 0 where weights are times.
    sample_ns: u64,
    start_ns: u64,
    end_ns: u64,
    step_ns: u64,
    slices: usize,
    /// In a history: where each slice begins, and where the last one ends.
    dates: Vec<String>,
    names: Vec<(String, NameKind)>,
    tree: Tree,
    processes: Vec<Process>,
    stalls: Vec<StallGroup>,
    #[serde(flatten)]
    locks: Locks,
    rows: Rows,
    estimates: Estimates,
}

#[derive(Serialize)]
struct MeasuredView {
    view: StackView,
    title: String,
    quantity: Quantity,
    partial: Option<Partial>,
}

/// Paths that share their beginnings. Nodes count from 1.
#[derive(Default, Serialize)]
struct Tree {
    /// How many nodes earlier each one's parent is.
    back: Vec<u32>,
    name: Vec<NameId>,
    #[serde(skip)]
    nodes: FxHashMap<(u32, NameId), u32>,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
struct Process {
    pid: u32,
    comm: String,
    container: String,
    #[serde(skip)]
    roots: Vec<Name>,
}

/// In columns. Each row has `runs` runs of slices, each a first slice, a count and their weight.
#[derive(Default, Serialize)]
struct Rows {
    process: Vec<u32>,
    state: Vec<u8>,
    path: Vec<u32>,
    /// The frames from `--` on.
    waker: Vec<u32>,
    stall: Vec<i32>,
    lock: Vec<i32>,
    runs: Vec<u32>,
    weights: Vec<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    process: u32,
    state: u8,
    /// `None` for light stacks.
    stack: Option<StackId>,
    tail: StackTail,
    stall: i32,
    lock: i32,
    origin: Origin,
}

#[derive(Default)]
struct Weights {
    by_slice: Vec<(usize, u64)>,
    sampling: WeightedSampling,
}

impl Tree {
    fn add(&mut self, path: impl Iterator<Item = NameId>) -> u32 {
        path.fold(0, |parent, name| {
            *self.nodes.entry((parent, name)).or_insert_with(|| {
                self.name.push(name);
                self.back.push(self.name.len() as u32 - parent);
                self.name.len() as u32
            })
        })
    }
}

impl HtmlData {
    pub fn of(
        profile: &Profile,
        by: &[GroupBy],
        first_view: Option<StackView>,
        first_table: Option<&'static str>,
    ) -> Self {
        let (capture, summary) = (&profile.capture, Summary::of(profile));
        let (recording, is_folded) = (&capture.recording, profile.is_folded_only());
        let mut measured = profile.measured_views();
        measured.truncate(MAX_MEASURED);
        let mut views = match (profile.period_ns() > 0, recording.has_waits) {
            _ if is_folded => vec![first_view.unwrap_or(StackView::Cpu)],
            (false, false) if !measured.is_empty() => Vec::new(),
            (_, false) => vec![StackView::Cpu],
            (false, true) => vec![StackView::OffCpu, StackView::Wall, StackView::Wakers],
            (true, true) => {
                vec![StackView::Cpu, StackView::OffCpu, StackView::Wall, StackView::Wakers]
            }
        };
        views.extend(
            (recording.has_waits && recording.has_causes
                || first_view == Some(StackView::Causes) && !is_folded)
                .then_some(StackView::Causes),
        );
        views.extend(&measured);
        let address_space = measured.contains(&StackView::Faults).then(|| {
            let mut space = AddressSpace::of(profile);
            space.segments.truncate(MAX_SEGMENTS);
            space.segments.iter_mut().for_each(|it| it.pages.clear());
            space
        });
        let described = views.iter().filter(|view| view.is_measured());
        let described = described.map(|view| MeasuredView {
            view: *view,
            title: view.title(),
            quantity: profile.unit(*view).quantity,
            partial: profile.partial(*view),
        });
        let first_view = first_view.filter(|view| views.contains(view)).unwrap_or(views[0]);
        let (slicing, stalls) =
            (Slicing::at_most(MAX_SLICES, profile.range.clone()), Stalls::of(profile));
        let (locks, lock_waits) = Locks::with_waits(profile);
        let mut data = Self {
            title: recording_title(profile, &summary),
            quality: data_quality(&summary)
                .into_iter()
                .chain(missing_peers(profile))
                .chain(missing_causes(profile))
                .collect(),
            warnings: capture.warnings.iter().map(|it| printable(it)).collect(),
            measured: described.collect(),
            address_space,
            lifetimes: measured.contains(&StackView::Alloc).then(|| Lifetimes::of(profile)),
            timers: measured.contains(&StackView::Timers).then(|| Timers::of(profile)),
            views,
            first_view,
            first_table,
            is_folded,
            shows_idle: profile.shows_idle(),
            splits_sites: profile.splits_sites(),
            sample_ns: if is_folded && first_view != StackView::Cpu {
                0
            } else {
                profile.period_ns()
            },
            start_ns: slicing.range.start,
            end_ns: slicing.range.end,
            step_ns: slicing.step_ns,
            slices: slicing.count(),
            dates: Vec::from_iter(
                (0..=slicing.count() as u64).filter(|_| recording.is_summed).map(|nth| {
                    profile.format_time(
                        (slicing.range.start + nth * slicing.step_ns).min(slicing.range.end),
                    )
                }),
            ),
            names: Vec::new(),
            tree: Tree::default(),
            processes: Vec::new(),
            stalls: stalls.stalls.into_iter().chain(stalls.idle).collect(),
            locks,
            rows: Rows::default(),
            estimates: Estimates::default(),
        };
        let in_locks = (0..).zip(&lock_waits).flat_map(|(lock, waits)| {
            waits.iter().map(move |it| (std::ptr::from_ref(it.wait).addr(), lock))
        });
        let rows = data.gather(profile, by, &slicing, &in_locks.collect());
        let rows = data.without_the_lightest(rows);
        data.add_rows(profile, rows);
        data
    }

    /// `locks` are by the address of each wait.
    fn gather(
        &mut self,
        profile: &Profile,
        by: &[GroupBy],
        slicing: &Slicing,
        locks: &FxHashMap<usize, i32>,
    ) -> Vec<(Key, Weights)> {
        let (mut of_threads, mut processes) = (FxHashMap::default(), FxHashMap::default());
        let (mut of_sites, mut rows) = (FxHashMap::default(), FxHashMap::<Key, Weights>::default());
        let stalls = self.stalls.iter().enumerate();
        let stalls: FxHashMap<_, i32> = stalls
            .map(|(at, it)| {
                let (comm, kind, place) = (it.comm.clone(), it.kind.clone(), it.place.clone());
                ((comm, kind, place, it.peer.clone(), it.is_idle), at as i32)
            })
            .collect();
        let measured: Vec<StackView> =
            self.measured.iter().map(|it| it.view).filter(|_| !self.is_folded).collect();
        let has_causes = self.views.contains(&StackView::Causes);
        let mut take = |state: u8, event: Event| {
            let info = profile.thread(event.thread);
            let process = *of_threads.entry(event.thread).or_insert_with(|| {
                let file = profile.folded_file(event.thread);
                let comm = file.map_or_else(|| process_name(info), str::to_owned);
                let container = profile.container_of(info).unwrap_or(NO_CONTAINER.to_owned());
                let process = Process {
                    pid: info.pid,
                    comm,
                    container,
                    roots: profile.roots(event.thread, by),
                };
                *processes.entry(process).or_insert_with_key(|process| {
                    self.processes.push(process.clone());
                    self.processes.len() as u32 - 1
                })
            });
            let stack = Some(event.stack);
            let mut key = Key {
                process,
                state,
                stack,
                tail: event.tail,
                stall: NONE,
                lock: NONE,
                origin: Origin::default(),
            };
            if let Some(classified) = &event.classified {
                let site = &classified.site;
                key.origin = Origin::of(event.sampling);
                // Sites live as long as this pass, and each is of one process's name.
                key.stall = *of_sites.entry(std::rc::Rc::as_ptr(site)).or_insert_with(|| {
                    let at = |place: &str| {
                        let (comm, kind) = (process_name(info), site.kind.name());
                        stalls.get(&(comm, kind, place.to_owned(), site.peer.clone(), site.is_idle))
                    };
                    at(&site.call_site).or_else(|| at(OTHER_PLACES)).copied().unwrap_or(NONE)
                });
                key.lock =
                    locks.get(&std::ptr::from_ref(classified.wait).addr()).copied().unwrap_or(NONE);
                key.tail = if classified.wait.is_runnable || state >= CAUSE_STATE {
                    key.tail
                } else {
                    StackTail::with_waker(classified)
                };
            }
            let weights = rows.entry(key).or_default();
            weights.sampling.add(event.sampling, event.ns);
            for (slice, ns) in profile.spread(&event, slicing) {
                match weights.by_slice.last_mut() {
                    Some((last, sum_ns)) if *last == slice => add_to(sum_ns, ns),
                    _ => weights.by_slice.push((slice, ns)),
                }
            }
            if weights.by_slice.len() > 4 * MAX_SLICES {
                sum_by_slice(&mut weights.by_slice);
            }
        };
        profile.for_each_event(StackView::Wall, |event| take(event.activity() as u8, event));
        if has_causes {
            profile.for_each_event(StackView::Causes, |event| {
                // The other rows have each site's whole weight.
                let Sampling { sample_weight_ns, borrowed, .. } = event.sampling;
                let sampling =
                    Sampling::of_samples(sample_weight_ns.max(borrowed.map_or(0, |it| it.1)));
                if let StackTail::Cause(..) = event.tail {
                    take(
                        CAUSE_STATE + u8::from(event.activity() == ThreadActivity::Idle),
                        Event { sampling, ..event },
                    );
                }
            });
        }
        for (state, view) in (MEASURED_STATE..).zip(measured) {
            profile.for_each_event(view, |event| take(state, event));
        }
        rows.into_iter().collect()
    }

    fn without_the_lightest(&mut self, mut rows: Vec<(Key, Weights)>) -> Vec<(Key, Weights)> {
        if rows.len() > MAX_ROWS {
            // Each view has a unit of its own, so a row counts by its share.
            let weight = |weights: &Weights| sum(weights.by_slice.iter().map(|it| it.1));
            let (view_of, mut totals) = (
                |key: &Key| key.state.max(CAUSE_STATE - 1) - u8::from(key.state == CAUSE_STATE + 1),
                FxHashMap::<u8, f64>::default(),
            );
            rows.iter().for_each(|(key, weights)| {
                *totals.entry(view_of(key)).or_default() += weight(weights) as f64
            });
            rows.sort_by_cached_key(|(key, weights)| {
                Reverse((weight(weights) as f64 / totals[&view_of(key)]).to_bits())
            });
            self.warnings.push(format!(
                "The {} lightest stacks are summed under {LIGHT_STACKS}. A filter, such as --pid or --from, leaves fewer.",
                thousands((rows.len() - MAX_ROWS) as u64)
            ));
            let mut light = FxHashMap::<Key, Weights>::default();
            for (key, weights) in rows.split_off(MAX_ROWS) {
                let tail = match key.tail {
                    StackTail::Waker(kind, ..) => StackTail::Waker(kind, None, false),
                    StackTail::Cause(kind, _) => StackTail::Wait(kind),
                    other => other,
                };
                let light = light.entry(Key { stack: None, tail, ..key }).or_default();
                light.by_slice.extend(weights.by_slice);
                light.sampling.merge(weights.sampling);
            }
            rows.extend(light);
        }
        rows.sort_by_key(|(key, _)| (key.stack, key.process));
        rows
    }

    fn add_rows(&mut self, profile: &Profile, rows: Vec<(Key, Weights)>) {
        // Only the names that are used get a number.
        let (mut names, mut renumbered) =
            (NameTable::default(), vec![None; profile.names().all().len()]);
        let mut tails = FxHashMap::default();
        for (key, Weights { by_slice: mut weights, sampling }) in rows {
            let mut path: Vec<NameId> = match key.stack {
                Some(stack) => profile
                    .frames(stack)
                    .map(|id| {
                        *renumbered[id.index()]
                            .get_or_insert_with(|| names.id(profile.names()[id].clone()))
                    })
                    .collect(),
                None => vec![names.id(Name::label(LIGHT_STACKS))],
            };
            path.extend(
                self.processes[key.process as usize]
                    .roots
                    .iter()
                    .rev()
                    .map(|it| names.id(it.clone())),
            );
            let (label, waker) = *tails.entry(key.tail).or_insert_with(|| {
                let mut tail = profile.tail(key.tail).into_iter().map(|it| names.id(it));
                (tail.next(), self.tree.add(tail))
            });
            let rows = &mut self.rows;
            self.estimates.add(profile, rows.process.len(), key.origin, sampling);
            rows.process.push(key.process);
            rows.state.push(key.state);
            rows.path.push(self.tree.add(path.into_iter().rev().chain(label)));
            rows.waker.push(waker);
            rows.stall.push(key.stall);
            rows.lock.push(key.lock);
            sum_by_slice(&mut weights);
            let runs = weights.chunk_by(|first, next| (first.0 + 1, first.1) == *next);
            rows.runs.push(runs.clone().count() as u32);
            rows.weights.extend(runs.flat_map(|run| [run[0].0 as u64, run.len() as u64, run[0].1]));
        }
        self.names = names.all().iter().map(|name| (printable(&name.text), name.kind)).collect();
    }
}

fn sum_by_slice(weights: &mut Vec<(usize, u64)>) {
    weights.sort_unstable();
    weights.dedup_by(|next, kept| {
        kept.1 = kept.1.saturating_add(if next.0 == kept.0 { next.1 } else { 0 });
        next.0 == kept.0
    });
}
