//! Whether the figures of allocations and of timed calls cover all that happened.

use super::profile::Profile;
use super::stack_view::StackView;
use hotwait_capture::schema::{Gap, GapCause};
use hotwait_text::{counted, thousands};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;
use std::collections::BTreeSet;

/// Its view's figures are lower bounds.
#[derive(Serialize)]
pub struct Partial {
    /// Those that lacked their probes for some time.
    pub processes: u64,
    pub causes: Vec<&'static str>,
    pub lost_events: u64,
    pub explanation: String,
}

impl Partial {
    /// What stands before each total that may be too low.
    pub fn mark(partial: Option<&Self>) -> &'static str {
        if partial.is_some() { "≥" } else { "" }
    }

    pub fn sentence(&self) -> String {
        format!("Partial figures: {}.", self.explanation)
    }
}

impl Profile {
    /// `None` where nothing is known to be missing.
    pub fn partial(&self, view: StackView) -> Option<Partial> {
        let (what, lossy_views, lacks): (_, &[&str], fn(&Gap) -> bool) = match view {
            StackView::Alloc => ("allocations", &["alloc"], |it| it.lacks_allocations),
            StackView::Unfreed => {
                ("allocations and releases", &["alloc", "unfreed"], |it| it.lacks_allocations)
            }
            StackView::Timers => ("calls", &["timers"], |it| it.lacks_calls),
            _ => return None,
        };
        let mut is_selected = FxHashMap::<u32, bool>::default();
        for (thread, passes) in self.capture.threads.iter().zip(&self.is_selected) {
            *is_selected.entry(thread.pid).or_default() |= passes;
        }
        let gaps = self.capture.measured.gaps.iter().filter(|it| {
            lacks(it)
                && it.start_ns < self.range.end
                && self.range.start < it.end_ns
                && is_selected.get(&it.pid) != Some(&false)
        });
        let (pids, causes): (FxHashSet<u32>, BTreeSet<GapCause>) =
            gaps.map(|it| (it.pid, it.cause())).unzip();
        let losses = self.capture.health().lost_events.into_iter();
        let lost_events = hotwait_capture::sum(
            losses.filter(|it| lossy_views.contains(&&*it.cause)).map(|it| it.amount),
        );
        let processes = pids.len() as u64;
        let (causes, phrases): (Vec<_>, Vec<_>) = causes.into_iter().map(describe).unzip();
        let reasons = [
            (processes > 0).then(|| {
                let processes = counted(processes, "process");
                format!("{processes} ran without probes for a time ({})", phrases.join("; "))
            }),
            (lost_events > 0).then(|| format!("{} events were lost", thousands(lost_events))),
        ];
        let reasons = Vec::from_iter(reasons.into_iter().flatten()).join(", and ");
        let explanation = format!("{reasons}, so {what} may be missing");
        (!reasons.is_empty()).then_some(Partial { processes, causes, lost_events, explanation })
    }
}

/// In JSON, and in a sentence.
fn describe(cause: GapCause) -> (&'static str, &'static str) {
    match cause {
        GapCause::Late => ("late", "just after starting, or loading a file"),
        GapCause::Traced => ("traced", "under a debugger or tracer"),
        GapCause::Paused => ("paused", "while another was under a debugger or tracer"),
        GapCause::LeaderEnded => ("main-thread-ended", "after the main thread's end"),
        GapCause::Refused => ("refused", "as the kernel refused them"),
    }
}
