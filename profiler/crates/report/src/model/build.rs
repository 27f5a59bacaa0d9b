//! Making a profile of what was read.

use super::arithmetic::overlap;
use super::call_sites::FrameCache;
use super::filter::Filter;
use super::focus::{ByState, Focus};
use super::folded::{FoldedFile, FoldedStacks};
use super::names::Names;
use super::placement::TakenTimes;
use super::profile::Profile;
use super::rules::Rules;
use super::step_function::StepFunction;
use hotwait_capture::schema::LocationKind;
use hotwait_capture::{Capture, StackId, ThreadId};
use hotwait_text::duration;
use rustc_hash::FxHashMap;
use std::cell::OnceCell;
use std::ops::Range;

/// Captures that have been merged into one, and folded text.
pub struct ProfileInput {
    pub capture: Capture,
    pub folded: Vec<FoldedFile>,
}

impl From<Capture> for ProfileInput {
    fn from(capture: Capture) -> Self {
        Self { capture, folded: Vec::new() }
    }
}

impl Profile {
    pub fn new(
        input: impl Into<ProfileInput>,
        filter: Filter,
        rules: Rules,
    ) -> anyhow::Result<Self> {
        let ProfileInput { capture, folded } = input.into();
        let folded = FoldedStacks::beside(&capture, folded);
        let range = filter.range(&capture)?;
        let is_selected =
            filter.selection(&capture, capture.threads.iter().chain(folded.threads()))?;
        let names = Names::of(&capture, &folded.frames);
        let stacks = capture.stack_nodes().chain(folded.stacks.iter().copied());
        let focus = Focus::new(&filter, stacks, &names);
        let mut profile = Self {
            capture,
            range,
            folded,
            filter,
            rules,
            names,
            is_selected,
            focus,
            frame_cache: FrameCache::default(),
            taken_times: TakenTimes::default(),
            sites: OnceCell::new(),
            causes: OnceCell::new(),
            site_totals: OnceCell::new(),
        };
        profile.calibrate_short_waits();
        profile.narrow_totals();
        Ok(profile)
    }

    /// The ways in which merging unlike inputs has blurred the figures.
    pub fn merge_warnings(&self) -> Vec<String> {
        let (period_ns, has_waits) = (self.period_ns(), self.capture.recording.has_waits);
        let recordings = || self.capture.spans.iter().map(|span| &span.recording);
        let mut warnings = Vec::new();
        if self.has_folded() && !self.is_folded_only() {
            warnings.push("folded text doesn't say what its weights are, so they count as the captures' do in this view".to_owned());
        }
        if recordings().any(|it| ![0, period_ns].contains(&it.period_ns)) {
            warnings.push(format!(
                "the captures differ in -F, the clock's rate, so samples are weighed by time: each counts for {}",
                duration(period_ns)
            ));
        }
        if recordings().any(|it| it.has_waits != has_waits || it.period_ns < period_ns) {
            warnings.push("some of the captures were recorded with --no-clock or --no-waits, so a view may show only the others".to_owned());
        }
        warnings
    }

    /// Sums, for each thread, the time of the stacks that `--focus` and `--exclude` pick out.
    fn narrow_totals(&mut self) {
        if !self.focus.has_patterns() {
            return;
        }
        let mut pieces = FxHashMap::<_, ByState<Vec<(Range<u64>, f64)>>>::default();
        let mut add =
            |thread: ThreadId, stack: StackId, which: usize, times: Range<u64>, ns: u64| {
                if self.focus.picks_out(stack) && !times.is_empty() {
                    let height = ns as f64 / (times.end - times.start) as f64;
                    pieces.entry(self.identity_of(thread)).or_default()[which]
                        .push((times, height));
                }
            };
        for it in self.unfocused_samples() {
            let leaf = self.stack(it.stack).next();
            let kind = leaf.map(|leaf| self.capture.location(leaf).kind());
            add(
                it.thread,
                it.stack,
                usize::from(kind == Some(LocationKind::Kernel)),
                it.times,
                it.ns,
            );
        }
        for it in self.all_waits().filter(|it| self.is_selected(it.wait.thread_id())) {
            let which = if it.wait.is_runnable { 2 } else { 3 };
            add(
                it.wait.thread_id(),
                it.wait.stack_id(),
                which,
                overlap(it.times(), &self.range),
                it.weight_ns,
            );
        }
        let summed = |(thread, pieces): (_, ByState<Vec<_>>)| {
            (thread, pieces.map(|it| StepFunction::of(it.into_iter())))
        };
        self.focus.times = pieces.into_iter().map(summed).collect();
    }
}
