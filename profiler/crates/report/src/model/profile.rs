//! The model: what was read, with a name for each location, and the part of it that the filters show.

use super::call_sites::FrameCache;
use super::causes::CauseModel;
use super::filter::Filter;
use super::focus::Focus;
use super::folded::FoldedStacks;
use super::margin::SumError;
use super::names::{NameId, NameTable, Names};
use super::placement::TakenTimes;
use super::rules::Rules;
use super::stack_view::StackView;
use super::unit::{ONE, Quantity, Unit};
use super::waits::WaitSite;
use hotwait_capture::schema::{Location, Thread};
use hotwait_capture::{Capture, LocationId, StackId, ThreadId, merged_name};
use hotwait_text::decode;
use std::cell::OnceCell;
use std::ops::Range;
use std::rc::Rc;

pub struct Profile {
    /// Empty where only folded text was read.
    pub capture: Capture,
    /// The time range that is shown.
    pub range: Range<u64>,
    pub(super) folded: FoldedStacks,
    pub(crate) filter: Filter,
    pub(super) rules: Rules,
    pub(super) names: Names,
    /// By thread: whether the filter lets it through.
    pub(super) is_selected: Vec<bool>,
    pub(crate) focus: Focus,
    pub(super) frame_cache: FrameCache,
    pub(super) taken_times: TakenTimes,
    /// By wait.
    pub(super) sites: OnceCell<Vec<Rc<WaitSite>>>,
    pub(super) causes: OnceCell<CauseModel>,
    pub(super) site_totals: OnceCell<SumError>,
}

impl Profile {
    /// What was recorded, or the names of the folded files.
    pub fn target(&self) -> String {
        match (&self.capture.spans[..], &self.folded.files[..]) {
            (_, []) => self.capture.recording.target.clone(),
            (spans, files) => {
                let targets = spans.iter().map(|it| &it.recording.target);
                merged_name(targets.chain(files).map(String::as_str))
            }
        }
    }

    /// The time that one CPU sample stands for; 0 without the clock.
    pub fn period_ns(&self) -> u64 {
        self.folded.period_beside(&self.capture)
    }

    pub(crate) fn as_samples(&self, ns: u64) -> u64 {
        let period_ns = self.period_ns().max(1);
        ns.saturating_add(period_ns / 2) / period_ns
    }

    pub fn unit(&self, view: StackView) -> Unit {
        let (quantity, ns) = match view {
            StackView::Cpu => (Quantity::Samples, self.period_ns().max(1)),
            StackView::Faults | StackView::Counter(_) => (Quantity::Events, ONE),
            StackView::Alloc | StackView::Unfreed => (Quantity::Bytes, ONE),
            StackView::OffCpu
            | StackView::Wall
            | StackView::Wakers
            | StackView::Causes
            | StackView::Tasks
            | StackView::Timers => (Quantity::Time, ONE),
        };
        Unit { ns, quantity, is_of_folded_text: self.is_folded_only() }
    }

    pub(super) fn has_folded(&self) -> bool {
        !self.folded.files.is_empty()
    }

    /// Whether there are only stacks: no times, threads or waits.
    pub fn is_folded_only(&self) -> bool {
        self.capture.spans.is_empty()
    }

    /// The name of the file, for a process that is the first frame of folded stacks.
    pub fn folded_file(&self, thread: ThreadId) -> Option<&str> {
        self.folded.process(thread).map(|it| self.folded.files[it.file].as_str())
    }

    pub fn thread(&self, thread: ThreadId) -> &Thread {
        self.folded.process(thread).map_or_else(|| self.capture.thread(thread), |it| &it.thread)
    }

    /// A thread's tid and serial number, which stay the same under other names and cgroups.
    pub fn identity_of(&self, thread: ThreadId) -> (u32, u64) {
        (self.thread(thread).tid, self.thread(thread).serial)
    }

    /// `None` for a frame of folded text, which has only a name.
    pub fn location(&self, location: LocationId) -> Option<&Location> {
        self.capture.locations.get(location.index())
    }

    pub(crate) fn location_count(&self) -> usize {
        self.names.location_count()
    }

    fn split_leaf(&self, stack: StackId) -> Option<(StackId, LocationId)> {
        self.capture.split_leaf(stack).or_else(|| self.folded.split_leaf(stack))
    }

    /// A stack's locations, leaf first.
    pub fn stack(&self, stack: StackId) -> impl Iterator<Item = LocationId> {
        std::iter::successors(self.split_leaf(stack), |(callers, _)| self.split_leaf(*callers))
            .map(|(_, leaf)| leaf)
    }

    /// The stack without its leaf.
    pub fn callers_of(&self, stack: StackId) -> StackId {
        self.split_leaf(stack).map_or(StackId::EMPTY, |(callers, _)| callers)
    }

    /// A stack's frames, leaf first, with the inlined ones.
    pub fn frames(&self, stack: StackId) -> impl Iterator<Item = NameId> {
        self.stack(stack).flat_map(|location| self.names.at(location).iter().rev().copied())
    }

    /// Whether the filters let a thread through.
    pub fn is_selected(&self, thread: ThreadId) -> bool {
        self.is_selected[thread.index()]
    }

    /// Lets these threads through, whatever the filters say of threads.
    pub fn select(&mut self, is_wanted: impl Fn(&Self, &Thread) -> bool) {
        let threads = self.capture.threads.iter().chain(self.folded.threads());
        self.is_selected = threads.map(|it| is_wanted(self, it)).collect();
        self.site_totals.take();
    }

    pub(crate) fn is_shown(&self, thread: ThreadId, stack: StackId, time_ns: u64) -> bool {
        self.is_selected(thread) && self.focus.keeps([stack]) && self.is_in_range(time_ns)
    }

    pub(crate) fn is_in_range(&self, time_ns: u64) -> bool {
        self.range.start <= time_ns
            && (time_ns < self.range.end || self.range.end == self.capture.end_ns)
    }

    /// The names of all locations.
    pub fn names(&self) -> &NameTable {
        &self.names.table
    }

    /// The function, then those inlined into it.
    pub fn names_at(&self, location: LocationId) -> &[NameId] {
        self.names.at(location)
    }

    /// The label of a thread's container or unit.
    pub fn container_of(&self, thread: &Thread) -> Option<String> {
        Some(self.capture.cgroup_of(thread)?.container.as_ref()?.label())
    }

    pub fn cgroup_of(&self, thread: &Thread) -> Option<String> {
        Some(decode(&self.capture.cgroup_of(thread)?.path).into_owned())
    }

    /// Whether the user asked for idle waits.
    pub fn shows_idle(&self) -> bool {
        self.filter.shows_idle == Some(true)
    }

    /// Whether the filters keep only some of a thread's waits, by their kind, length or time.
    pub fn picks_waits(&self) -> bool {
        !self.filter.wait_kinds.is_empty()
            || self.filter.min_wait_ns > 0
            || self.range.start > 0
            || self.range.end < self.capture.end_ns
    }

    pub fn has_focus(&self) -> bool {
        !self.filter.focus.is_empty()
    }

    pub fn selects_any(&self) -> bool {
        self.is_selected.contains(&true)
    }
}
