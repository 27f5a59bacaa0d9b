//! The stack views of counters, page faults, allocations and timed calls.

use super::events::{Ending, Event};
use super::stacks::{CounterName, StackView};
use super::unit::ONE;
use super::{Profile, WaitKind, add_to};
use hotwait_capture::schema::{Allocation, Counter};
use hotwait_capture::sum;
use rustc_hash::FxHashMap;

/// With fewer samples of either counter, their ratio says little.
const SAMPLES_FOR_A_RATIO: u64 = 10;

/// A view in a line.
pub struct Highlight {
    pub total_ns: u64,
    /// The heaviest function, and its weight.
    pub top: Option<(String, u64)>,
}

fn view_of(counter: &Counter) -> Option<StackView> {
    // perf has that name for `page-faults`.
    if counter.name == "faults" {
        Some(StackView::Faults)
    } else {
        CounterName::from(&counter.name).ok().map(StackView::Counter)
    }
}

impl Profile {
    /// Those that were recorded.
    pub fn measured_views(&self) -> Vec<StackView> {
        let recording = &self.capture.recording;
        let allocates = recording.allocation_period > 0;
        let others = [
            (recording.fault_page_bytes > 0, StackView::Faults),
            (allocates, StackView::Alloc),
            (allocates, StackView::Unfreed),
            (recording.has_timers, StackView::Timers),
        ];
        let others = others.into_iter().filter(|(is_there, _)| *is_there).map(|(_, view)| view);
        recording.counters.iter().filter_map(view_of).chain(others).collect()
    }

    /// The first that has anything.
    pub fn usual_view(&self) -> StackView {
        let recording = &self.capture.recording;
        let measured = || self.measured_views().first().copied().filter(|_| !recording.has_waits);
        if recording.period_ns > 0 {
            StackView::Cpu
        } else {
            measured().unwrap_or(StackView::OffCpu)
        }
    }

    pub fn why_not_measured(&self, view: StackView) -> String {
        let measured = &self.capture.measured;
        let (flag, is_empty, none) = match view {
            StackView::Faults => {
                ("--faults".to_owned(), measured.faults.is_empty(), "the target had no page fault")
            }
            StackView::Alloc | StackView::Unfreed => (
                "--alloc".to_owned(),
                measured.allocations.is_empty(),
                "no allocation was sampled. Record for longer, or with --alloc=4KiB",
            ),
            StackView::Timers => (
                "--time-calls".to_owned(),
                measured.calls.is_empty(),
                "no timed function was called",
            ),
            _ => (
                format!("--counter {}", view.name()),
                measured.overflows.is_empty(),
                "the counter never overflowed in the target. Give it a shorter period",
            ),
        };
        if !self.measured_views().contains(&view) {
            format!("it was recorded without {flag}. Record again with it")
        } else if is_empty {
            none.to_owned()
        } else if view == StackView::Unfreed && self.selects_any() {
            "no sampled block that passes the filters was left unfreed".to_owned()
        } else {
            self.why_filtered()
        }
    }

    pub(super) fn is_shown(&self, thread: u32, stack: u32, time_ns: u64) -> bool {
        self.is_selected[thread as usize] && self.focus.keeps([stack]) && self.is_in_range(time_ns)
    }

    pub(super) fn is_in_range(&self, time_ns: u64) -> bool {
        self.range.start <= time_ns
            && (time_ns < self.range.end || self.range.end == self.capture.end_ns)
    }

    pub(super) fn for_each_measured<'a>(
        &'a self,
        view: StackView,
        mut take: impl FnMut(Event<'a>),
    ) {
        let mut give = |thread, stack, time_ns: u64, ns: u64, grain_ns| {
            if ns > 0 && self.is_shown(thread, stack, time_ns) {
                let time_ns = time_ns.min(self.range.end);
                take(Event {
                    thread,
                    stack,
                    ending: Ending::Nothing,
                    times: time_ns..time_ns,
                    ns,
                    grain_ns,
                    waited: None,
                });
            }
        };
        let measured = &self.capture.measured;
        if matches!(view, StackView::Counter(_) | StackView::Faults) {
            for it in &measured.overflows {
                let counter =
                    self.capture.part_of(it.thread).recording.counters.get(it.counter as usize);
                if counter.and_then(view_of) == Some(view) {
                    let grain =
                        if it.count == it.samples { 0 } else { it.count / it.samples.max(1) };
                    give(it.thread, it.stack, it.time_ns, it.count * ONE, grain * ONE);
                }
            }
        }
        let mut give_bytes = |it: &Allocation, bytes: u64| {
            let ns = bytes.saturating_mul(ONE);
            give(it.thread, it.stack, it.time_ns, ns, if it.is_sampled { ns } else { 0 });
        };
        match view {
            StackView::Alloc => {
                measured.allocations.iter().for_each(|it| give_bytes(it, it.weight))
            }
            StackView::Unfreed => measured
                .allocations
                .iter()
                .zip(self.unfreed_bytes())
                .for_each(|(it, left)| give_bytes(it, left)),
            StackView::Faults => measured
                .faults
                .iter()
                .for_each(|it| give(it.thread, it.stack, it.time_ns, it.pages * ONE, 0)),
            StackView::Timers => measured
                .calls
                .iter()
                .for_each(|it| give(it.thread, it.stack, it.time_ns, it.own_ns, 0)),
            _ => {}
        }
    }

    /// By allocation: what is left of it at the end of the range.
    pub(super) fn unfreed_bytes(&self) -> Vec<u64> {
        let measured = &self.capture.measured;
        let mut left: Vec<u64> = measured
            .allocations
            .iter()
            .map(|it| if it.is_unfollowed { 0 } else { it.weight })
            .collect();
        for release in measured.releases.iter().filter(|it| self.is_in_range(it.time_ns)) {
            let bytes = &mut left[release.allocation as usize];
            *bytes = bytes.saturating_sub(release.weight);
        }
        left
    }

    /// The program's own function that asked for a block.
    pub(super) fn allocation_site(&self, stack: u32) -> String {
        let callers = std::iter::successors(Some(self.capture.callers_of(stack)), |it| {
            Some(self.capture.callers_of(*it))
        });
        let is_allocator =
            |it: &u32| self.leaf_function(*it).is_some_and(|name| name.starts_with("operator new"));
        let caller = callers.into_iter().find(|it| !is_allocator(it)).filter(|it| *it != 0);
        self.place(caller.unwrap_or(stack), WaitKind::Other)
    }

    pub(super) fn leaf_function(&self, stack: u32) -> Option<String> {
        self.frames(stack).next().map(|id| self.names.table[id].of_function())
    }

    pub fn highlight(&self, view: StackView) -> Highlight {
        let mut sums = FxHashMap::<String, u64>::default();
        for ((_, stack, _), ns) in self.weigh_paths(view, |event| event.ns) {
            let allocates = matches!(view, StackView::Alloc | StackView::Unfreed);
            let name = if allocates {
                self.allocation_site(stack)
            } else {
                self.leaf_function(stack).unwrap_or_default()
            };
            add_to(sums.entry(name).or_default(), ns);
        }
        let total_ns = sum(sums.values().copied());
        Highlight { total_ns, top: sums.into_iter().max_by(|a, b| (a.1, &b.0).cmp(&(b.1, &a.0))) }
    }

    /// By function: in itself, and with its callees. Empty unless both counters were recorded.
    pub(super) fn instructions_per_cycle(&self) -> FxHashMap<String, [Option<f64>; 2]> {
        let counter = |event| self.capture.recording.counters.iter().find(|it| it.event == event);
        let counts = |counter: &Counter| -> Option<FxHashMap<String, [Option<u64>; 2]>> {
            let enough =
                |ns: u64| Some(ns).filter(|ns| ns / ONE / SAMPLES_FOR_A_RATIO >= counter.period);
            let stacks = self.stacks(view_of(counter)?, &[]);
            Some(
                stacks
                    .functions()
                    .into_iter()
                    .map(|it| (it.name.of_function(), [it.self_ns, it.total_ns].map(enough)))
                    .collect(),
            )
        };
        let both = counter("instructions")
            .zip(counter("cycles"))
            .and_then(|(first, second)| counts(first).zip(counts(second)));
        let (instructions, cycles) = both.unwrap_or_default();
        let ratios = |(name, instructions): (String, [Option<u64>; 2])| {
            let cycles = cycles.get(&name)?;
            Some((
                name,
                [0, 1].map(|at| {
                    Some(
                        (100.0 * instructions[at]? as f64 / cycles[at]?.max(1) as f64).round()
                            / 100.0,
                    )
                }),
            ))
        };
        instructions.into_iter().filter_map(ratios).collect()
    }
}
