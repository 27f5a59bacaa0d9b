//! What each stack view is made of: a thread, a stack, its tail, a time and a weight.

use super::arithmetic::{add_to, overlap};
use super::causes::ChainId;
use super::margin::Sampling;
use super::measured::view_of;
use super::names::{Name, process_name, thread_name};
use super::profile::Profile;
use super::slicing::Slicing;
use super::stack_view::{GroupBy, StackView};
use super::unit::ONE;
use super::wait_kind::WaitKind;
use super::waits::ClassifiedWait;
use hotwait_capture::schema::{Allocation, Wait, Waker};
use hotwait_capture::{StackId, ThreadId};
use rustc_hash::FxHashMap;
use std::ops::Range;

const SHORT_WAITS: &str = "[short waits]";
pub const RUNNING: &str = "[running]";
pub const NO_CONTAINER: &str = "[host]";
const UNKNOWN_CGROUP: &str = "[unknown cgroup]";
pub const WOKEN_BY: &str = "--";

/// The frames that a view adds after the thread's own.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum StackTail {
    Nothing,
    /// Time on the CPU where there is no clock.
    Running,
    ShortWaits,
    Wait(WaitKind),
    /// With whether the wait is still open.
    Waker(WaitKind, Option<Waker>, bool),
    Cause(WaitKind, ChainId),
}

pub struct Event<'a> {
    pub thread: ThreadId,
    pub stack: StackId,
    pub tail: StackTail,
    /// Inside the range. The weight is spread over this.
    pub times: Range<u64>,
    pub ns: u64,
    pub(crate) sampling: Sampling,
    pub classified: Option<ClassifiedWait<'a>>,
}

/// What tells the stacks of a view apart.
pub type StackKey = (ThreadId, StackId, StackTail);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum ThreadActivity {
    Running,
    Runnable,
    Blocked,
    Idle,
}

impl Event<'_> {
    /// One that is no wait, and has nothing after its frames. It is exact if `sample_weight_ns` is 0.
    fn plain(
        thread: ThreadId,
        stack: StackId,
        times: Range<u64>,
        ns: u64,
        sample_weight_ns: u64,
    ) -> Self {
        Self {
            thread,
            stack,
            tail: StackTail::Nothing,
            times,
            ns,
            sampling: Sampling::of_samples(sample_weight_ns),
            classified: None,
        }
    }

    pub fn activity(&self) -> ThreadActivity {
        match &self.classified {
            Some(classified) if classified.site.is_idle => ThreadActivity::Idle,
            Some(classified) if classified.wait.is_runnable => ThreadActivity::Runnable,
            Some(_) => ThreadActivity::Blocked,
            None if self.tail == StackTail::ShortWaits => ThreadActivity::Blocked,
            None => ThreadActivity::Running,
        }
    }
}

impl StackTail {
    pub fn with_waker(classified: &ClassifiedWait) -> Self {
        Self::Waker(classified.site.kind, classified.wait.waker, classified.wait.is_open)
    }

    pub fn wait_kind(self) -> Option<WaitKind> {
        match self {
            Self::Wait(kind) | Self::Waker(kind, ..) | Self::Cause(kind, _) => Some(kind),
            _ => None,
        }
    }
}

impl Profile {
    /// The events of a stack view that pass the filters.
    pub fn for_each_event<'a>(&'a self, view: StackView, mut take: impl FnMut(Event<'a>)) {
        if view.has_clock() {
            self.cpu_samples().for_each(&mut take);
        }
        // Folded text is whichever view is asked of it.
        self.folded_lines().for_each(&mut take);
        match view {
            StackView::Cpu => {}
            StackView::OffCpu
            | StackView::Wall
            | StackView::Wakers
            | StackView::Causes
            | StackView::Tasks => self.for_each_wait(view, take),
            StackView::Faults
            | StackView::Alloc
            | StackView::Unfreed
            | StackView::Timers
            | StackView::Counter(_) => self.for_each_measured(view, take),
        }
    }

    /// The slices that an event covers, with its part in each.
    pub(crate) fn spread(
        &self,
        event: &Event,
        slicing: &Slicing,
    ) -> impl Iterator<Item = (usize, u64)> {
        let placement = event.classified.as_ref().map(|it| self.placement_of(it.wait));
        slicing.spread(&event.times, event.ns, placement.unwrap_or_default())
    }

    /// The selected threads' CPU samples, whatever `--focus` and `--exclude` say.
    pub(crate) fn unfocused_samples(&self) -> impl Iterator<Item = Event<'_>> {
        let Range { start, end } = self.range;
        let batches = self.capture.samples.iter();
        batches.filter(move |it| start <= it.end_ns && it.start_ns <= end).flat_map(move |batch| {
            let first = batch.rows().next().map(|(thread, ..)| self.capture.span_of(thread));
            let period_ns = first.map_or(0, |span| span.recording.period_ns);
            let sample_weight_ns = period_ns.saturating_mul(batch.sample_weight.max(1));
            batch.rows().zip(batch.times()).filter_map(move |((thread, stack, count), times)| {
                // A point is its nanosecond, so that a weight can be spread over it.
                let point_ns = times.start.min(self.capture.end_ns.saturating_sub(1));
                let times = if times.is_empty() { point_ns..point_ns + 1 } else { times };
                let ns = self.share_in_range(count * period_ns, times.clone());
                let times = overlap(times, &self.range);
                (self.is_selected(thread) && ns > 0)
                    .then(|| Event::plain(thread, stack, times, ns, sample_weight_ns))
            })
        })
    }

    /// Those that pass the filters.
    pub(crate) fn cpu_samples(&self) -> impl Iterator<Item = Event<'_>> {
        self.unfocused_samples().filter(|sample| self.focus.keeps([sample.stack]))
    }

    pub(crate) fn folded_lines(&self) -> impl Iterator<Item = Event<'_>> {
        let lines = self.folded.lines.iter();
        lines
            .filter(|it| it.ns > 0 && self.is_selected(it.thread) && self.focus.keeps([it.stack]))
            .map(|it| Event::plain(it.thread, it.stack, 0..0, it.ns, self.folded.unit_ns))
    }

    fn for_each_wait<'a>(&'a self, view: StackView, mut take: impl FnMut(Event<'a>)) {
        let mut blocked = Vec::new();
        let is_in_view = |it: &ClassifiedWait| match view {
            StackView::Tasks => it.wait.is_of_tasks(),
            _ => !it.wait.is_of_tasks() || view == StackView::Causes && it.is_tasks_request(),
        };
        for classified in
            self.waits_in_range(|_| true).filter(|it| is_in_view(it) && self.passes_unfocused(it))
        {
            let wait = classified.wait;
            let (tail, waker_stack) = match view {
                StackView::Wakers if wait.is_runnable => continue,
                StackView::Causes if !wait.is_runnable => {
                    blocked.extend(self.focus.keeps([wait.stack_id()]).then_some(classified));
                    continue;
                }
                StackView::Wakers => (StackTail::with_waker(&classified), wait.waker_stack()),
                _ => (StackTail::Wait(classified.site.kind), StackId::EMPTY),
            };
            if self.focus.keeps([wait.stack_id(), waker_stack]) {
                take(Event {
                    thread: wait.thread_id(),
                    stack: wait.stack_id(),
                    tail,
                    times: overlap(classified.times(), &self.range),
                    ns: classified.weight_ns,
                    sampling: self.sampling_of(wait),
                    classified: Some(classified),
                });
            }
        }
        self.split_by_cause(&blocked, |classified, part| {
            let (wait, sampling) = (classified.wait, self.sampling_of(classified.wait));
            let sample_weight_ns = sampling.sample_weight_ns.max(part.sample_weight_ns);
            take(Event {
                thread: wait.thread_id(),
                stack: wait.stack_id(),
                tail: StackTail::Cause(classified.site.kind, self.chain_like(part.chain)),
                times: part.times,
                ns: part.ns,
                // A part of a sum is not cut out of it by time.
                sampling: Sampling { sample_weight_ns, sum: None, ..sampling },
                classified: Some(classified.clone()),
            });
        });
        if !matches!(view, StackView::Wakers | StackView::Tasks) {
            self.time_without_stacks(view.has_clock(), take);
        }
    }

    /// One of no length, if it passes the filters.
    pub(crate) fn point(
        &self,
        (thread, stack, time_ns): (ThreadId, StackId, u64),
        ns: u64,
        sample_weight_ns: u64,
    ) -> Option<Event<'_>> {
        let shown_ns = time_ns.min(self.range.end);
        self.is_shown(thread, stack, time_ns)
            .then(|| Event::plain(thread, stack, shown_ns..shown_ns, ns, sample_weight_ns))
    }

    /// The samples of the counter that a view is of.
    pub(crate) fn overflows(&self, view: StackView) -> impl Iterator<Item = Event<'_>> {
        self.capture.measured.overflows.iter().filter_map(move |it| {
            let counters = &self.capture.span_of(it.thread_id()).recording.counters;
            counters.get(it.counter as usize).and_then(view_of).filter(|its| *its == view)?;
            let period = if it.count == it.samples { 0 } else { it.count / it.samples.max(1) };
            let at = (it.thread_id(), it.stack_id(), it.time_ns);
            self.point(at, it.count * ONE, period * ONE).filter(|it| it.ns > 0)
        })
    }

    fn for_each_measured<'a>(&'a self, view: StackView, mut take: impl FnMut(Event<'a>)) {
        self.overflows(view).for_each(&mut take);
        let mut give = |thread, stack, time_ns: u64, ns: u64, sample_weight_ns| {
            let event = self.point((thread, stack, time_ns), ns, sample_weight_ns);
            event.into_iter().filter(|it| it.ns > 0).for_each(&mut take)
        };
        let measured = &self.capture.measured;
        let mut give_bytes = |it: &Allocation, bytes: u64| {
            let ns = bytes.saturating_mul(ONE);
            give(it.thread_id(), it.stack_id(), it.time_ns, ns, if it.is_sampled { ns } else { 0 });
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
                .for_each(|it| give(it.thread_id(), it.stack_id(), it.time_ns, it.pages * ONE, 0)),
            StackView::Timers => measured
                .calls
                .iter()
                .for_each(|it| give(it.thread_id(), it.stack_id(), it.time_ns, it.own_ns, 0)),
            _ => {}
        }
    }

    /// The waits that were too short to keep, and the time on the CPU where there is no clock.
    pub(crate) fn time_without_stacks<'a>(
        &'a self,
        with_running: bool,
        mut take: impl FnMut(Event<'a>),
    ) {
        if !self.focus.keeps([StackId::EMPTY]) {
            return;
        }
        let with_short = self.filter.wait_kinds.is_empty() && self.filter.min_wait_ns == 0;
        for series in self.thread_series() {
            let lacks_clock = self.capture.span_of(series.thread).recording.period_ns == 0;
            let with_running = with_running && lacks_clock;
            if !with_running && series.between(0..u64::MAX).discarded_ns == 0 {
                continue;
            }
            for (thread, span) in &series.cgroup_spans {
                for times in series.intervals().map(|it| overlap(overlap(it, span), &self.range)) {
                    let used = series.between(times.clone());
                    for (is_shown, tail, ns) in [
                        (with_short, StackTail::ShortWaits, used.discarded_ns),
                        (with_running, StackTail::Running, used.running_ns),
                    ] {
                        if is_shown && ns > 0 {
                            let plain = Event::plain(*thread, StackId::EMPTY, times.clone(), ns, 0);
                            take(Event { tail, ..plain });
                        }
                    }
                }
            }
        }
    }

    /// Each distinct path with the sum of what `weigh` makes of its events. In this order, a
    /// stack's frames mostly lie next to the last one's in memory.
    pub fn weigh_paths(
        &self,
        view: StackView,
        weigh: impl Fn(&Event) -> u64,
    ) -> Vec<(StackKey, u64)> {
        let mut weights = FxHashMap::<StackKey, u64>::default();
        self.for_each_event(view, |it| {
            add_to(weights.entry((it.thread, it.stack, it.tail)).or_default(), weigh(&it))
        });
        let mut weights: Vec<_> = weights.into_iter().collect();
        weights.sort_unstable_by_key(|((thread, stack, _), _)| (*stack, *thread));
        weights
    }

    /// What stands before a thread's frames.
    pub fn roots(&self, thread: ThreadId, by: &[GroupBy]) -> Vec<Name> {
        if self.folded_file(thread).is_some() {
            return Vec::new();
        }
        let info = self.thread(thread);
        let group = |by: &GroupBy| match by {
            GroupBy::Container if info.cgroup.is_none() && !info.is_interrupt() => {
                UNKNOWN_CGROUP.to_owned()
            }
            GroupBy::Container => {
                self.container_of(info).unwrap_or_else(|| NO_CONTAINER.to_owned())
            }
            GroupBy::Cgroup => self.cgroup_of(info).unwrap_or_else(|| UNKNOWN_CGROUP.to_owned()),
            GroupBy::Pid => format!("pid {}", info.pid),
            GroupBy::Thread => format!("tid {} ({})", info.tid, thread_name(info)),
            GroupBy::ThreadName => thread_name(info),
        };
        by.iter().map(group).chain([process_name(info)]).map(Name::label).collect()
    }

    /// What stands after them.
    pub fn tail(&self, tail: StackTail) -> Vec<Name> {
        match tail {
            StackTail::Nothing => Vec::new(),
            StackTail::Running => vec![Name::label(RUNNING)],
            StackTail::ShortWaits => vec![Name::label(SHORT_WAITS)],
            StackTail::Wait(kind) => vec![Name::label(kind.label())],
            StackTail::Cause(kind, chain) => {
                [Name::label(kind.label())].into_iter().chain(self.chain_frames(chain)).collect()
            }
            StackTail::Waker(kind, waker, is_open) => {
                let frames = self.frames(waker.map_or(StackId::EMPTY, |it| it.stack_id()));
                let name = self.waker_name(&Wait { waker, is_open, ..Wait::default() });
                [Name::label(kind.label()), Name::label(WOKEN_BY)]
                    .into_iter()
                    .chain(frames.map(|id| self.names()[id].clone()))
                    .chain([Name::label(name)])
                    .collect()
            }
        }
    }
}
