//! What each stack view is made of: a thread, a stack, what ends it, a time and a weight.

use super::stacks::{By, StackView};
use super::waits::Waited;
use super::{Name, Profile, WaitKind, add_to, overlap, process_name, thread_name};
use hotwait_capture::schema::{Wait, Waker};
use rustc_hash::FxHashMap;
use std::ops::Range;

const SHORT_WAITS: &str = "[short waits]";
const RUNNING: &str = "[running]";
pub const NO_CONTAINER: &str = "[host]";
const UNKNOWN_CGROUP: &str = "[unknown cgroup]";
pub const WOKEN_BY: &str = "--";

/// What ends a path, after the thread's own frames.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Ending {
    Nothing,
    /// Time on the CPU where there is no clock.
    Running,
    ShortWaits,
    Wait(WaitKind),
    /// With whether the wait is still open.
    Waker(WaitKind, Option<Waker>, bool),
}

pub struct Event<'a> {
    pub thread: u32,
    pub stack: u32,
    pub ending: Ending,
    /// Inside the range. The weight is spread evenly over this.
    pub times: Range<u64>,
    pub ns: u64,
    /// What one sample of it stands for; 0 where it was measured exactly.
    pub grain_ns: u64,
    pub waited: Option<Waited<'a>>,
}

/// A thread, a stack and an ending.
pub type Path = (u32, u32, Ending);

impl Ending {
    pub fn with_waker(waited: &Waited) -> Self {
        Self::Waker(waited.site.kind, waited.wait.waker, waited.wait.is_open)
    }

    pub fn wait_kind(self) -> Option<WaitKind> {
        match self {
            Self::Wait(kind) | Self::Waker(kind, ..) => Some(kind),
            _ => None,
        }
    }
}

impl Profile {
    pub fn for_each_event<'a>(&'a self, view: StackView, mut take: impl FnMut(Event<'a>)) {
        let has_clock = matches!(view, StackView::Cpu | StackView::Wall);
        // Folded text is whichever view is asked of it.
        if has_clock || self.capture.parts.iter().any(|part| part.is_folded) {
            let samples = self.samples();
            samples
                .filter(|it| has_clock || self.capture.part_of(it.thread).is_folded)
                .for_each(&mut take);
        }
        if view == StackView::Cpu || view.is_measured() {
            return self.for_each_measured(view, take);
        }
        for waited in self.all_waits().filter(|waited| self.passes_unfocused(waited)) {
            let wait = waited.wait;
            let (ending, waker_stack) = match view {
                StackView::Wakers if wait.is_runnable => continue,
                StackView::Wakers => {
                    (Ending::with_waker(&waited), wait.waker.map_or(0, |it| it.stack))
                }
                _ => (Ending::Wait(waited.site.kind), 0),
            };
            if self.focus.keeps([wait.stack, waker_stack]) {
                take(Event {
                    thread: wait.thread,
                    stack: wait.stack,
                    ending,
                    times: overlap(waited.times(), &self.range),
                    ns: waited.weight_ns,
                    grain_ns: wait.grain_ns.unwrap_or(wait.sampled_weight_ns),
                    waited: Some(waited),
                });
            }
        }
        if view != StackView::Wakers && self.focus.keeps([0]) {
            self.time_without_stacks(view == StackView::Wall, take);
        }
    }

    fn time_without_stacks<'a>(&'a self, with_running: bool, mut take: impl FnMut(Event<'a>)) {
        let with_short = self.filter.wait_kinds.is_empty() && self.filter.min_wait_ns == 0;
        for series in self.thread_series() {
            let lacks_clock = self.capture.part_of(series.thread).recording.period_ns == 0;
            let with_running = with_running && lacks_clock;
            if !with_running && series.between(0..u64::MAX).discarded_ns == 0 {
                continue;
            }
            for (thread, stay) in &series.stays {
                for times in series.stretches().map(|it| overlap(overlap(it, stay), &self.range)) {
                    let used = series.between(times.clone());
                    for (is_shown, ending, ns) in [
                        (with_short, Ending::ShortWaits, used.discarded_ns),
                        (with_running, Ending::Running, used.running_ns),
                    ] {
                        if is_shown && ns > 0 {
                            let (thread, times) = (*thread, times.clone());
                            take(Event {
                                thread,
                                stack: 0,
                                ending,
                                times,
                                ns,
                                grain_ns: 0,
                                waited: None,
                            });
                        }
                    }
                }
            }
        }
    }

    /// Each distinct path with the sum of what `weigh` makes of its events. In this order, a
    /// stack's frames mostly lie next to the last one's in memory.
    pub fn weigh_paths(&self, view: StackView, weigh: impl Fn(&Event) -> u64) -> Vec<(Path, u64)> {
        let mut weights = FxHashMap::<Path, u64>::default();
        self.for_each_event(view, |it| {
            add_to(weights.entry((it.thread, it.stack, it.ending)).or_default(), weigh(&it))
        });
        let mut weights: Vec<_> = weights.into_iter().collect();
        weights.sort_unstable_by_key(|((thread, stack, _), _)| (*stack, *thread));
        weights
    }

    /// What stands before a thread's frames.
    pub fn roots(&self, thread: u32, by: &[By]) -> Vec<Name> {
        if self.capture.part_of(thread).is_folded {
            return Vec::new();
        }
        let who = self.thread(thread);
        let group = |by: &By| match by {
            By::Container if who.cgroup.is_none() && !who.is_interrupt() => {
                UNKNOWN_CGROUP.to_owned()
            }
            By::Container => self.container_of(who).unwrap_or_else(|| NO_CONTAINER.to_owned()),
            By::Cgroup => self.cgroup_of(who).unwrap_or_else(|| UNKNOWN_CGROUP.to_owned()),
            By::Pid => format!("pid {}", who.pid),
            By::Thread => format!("tid {} ({})", who.tid, thread_name(who)),
            By::ThreadName => thread_name(who),
        };
        by.iter().map(group).chain([process_name(who)]).map(Name::label).collect()
    }

    /// What stands after them.
    pub fn ending(&self, ending: Ending) -> Vec<Name> {
        match ending {
            Ending::Nothing => Vec::new(),
            Ending::Running => vec![Name::label(RUNNING)],
            Ending::ShortWaits => vec![Name::label(SHORT_WAITS)],
            Ending::Wait(kind) => vec![Name::label(kind.label())],
            Ending::Waker(kind, waker, is_open) => {
                let frames = self.frames(waker.map_or(0, |waker| waker.stack));
                let who = self.waker_name(&Wait { waker, is_open, ..Wait::default() });
                [Name::label(kind.label()), Name::label(WOKEN_BY)]
                    .into_iter()
                    .chain(frames.map(|id| self.names.table[id].clone()))
                    .chain([Name::label(who)])
                    .collect()
            }
        }
    }
}
