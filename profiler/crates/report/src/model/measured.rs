//! Counters, page faults, allocations and timed calls: which were recorded, and what their views share.

use super::profile::Profile;
use super::stack_view::{CounterName, StackView};
use super::wait_kind::WaitKind;
use hotwait_capture::StackId;
use hotwait_capture::schema::Counter;

pub fn view_of(counter: &Counter) -> Option<StackView> {
    // perf has that name for `page-faults`.
    if counter.name == "faults" {
        Some(StackView::Faults)
    } else {
        CounterName::from(&counter.name).ok().map(StackView::Counter)
    }
}

impl Profile {
    /// The views of these that were recorded.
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

    /// The first stack view that was recorded.
    pub fn usual_view(&self) -> StackView {
        let recording = &self.capture.recording;
        let measured = || self.measured_views().first().copied().filter(|_| !recording.has_waits);
        if self.period_ns() > 0 { StackView::Cpu } else { measured().unwrap_or(StackView::OffCpu) }
    }

    /// By allocation: what is left of it at the end of the range.
    pub(crate) fn unfreed_bytes(&self) -> Vec<u64> {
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
    pub(crate) fn allocation_site(&self, stack: StackId) -> String {
        let callers =
            std::iter::successors(Some(self.callers_of(stack)), |it| Some(self.callers_of(*it)));
        let is_allocator = |it: &StackId| {
            self.leaf_function(*it).is_some_and(|name| name.starts_with("operator new"))
        };
        let caller =
            callers.into_iter().find(|it| !is_allocator(it)).filter(|it| *it != StackId::EMPTY);
        self.call_site(caller.unwrap_or(stack), WaitKind::Other)
    }

    pub(crate) fn leaf_function(&self, stack: StackId) -> Option<String> {
        self.frames(stack).next().map(|id| self.names()[id].of_function())
    }
}
