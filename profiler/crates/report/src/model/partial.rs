//! Whether the figures of allocations, of timed calls and of tasks cover all that happened.

use super::names::process_name;
use super::profile::Profile;
use super::stack_view::StackView;
use hotwait_capture::schema::{Gap, GapCause};
use hotwait_capture::{merged_name, sum};
use hotwait_text::{counted, duration, printable, thousands};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

/// Less of the tasks' time than one part in this many is well within any margin.
const PARTS_LOST_OF_NOTE: u64 = 1000;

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
            StackView::Tasks => return self.partial_tasks(),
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
        let lost_events =
            sum(losses.filter(|it| lossy_views.contains(&&*it.cause)).map(|it| it.amount));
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

    /// The selected processes whose tasks could not be read, by the reason.
    pub(crate) fn unread_tasks(&self) -> BTreeMap<&str, BTreeSet<(u32, String)>> {
        let mut all = BTreeMap::<&str, BTreeSet<_>>::new();
        for (thread, reason) in
            self.capture.unread_tasks.iter().filter(|it| self.is_selected(*it.0))
        {
            all.entry(reason)
                .or_default()
                .insert((self.thread(*thread).pid, process_name(self.thread(*thread))));
        }
        all
    }

    /// A clause for each reason.
    pub(crate) fn unseen_tasks(&self) -> Vec<String> {
        let clause = |(reason, processes): (&str, BTreeSet<(u32, String)>)| {
            let names = merged_name(processes.iter().map(|it| &*it.1));
            printable(&format!("the waits of the tasks in {names} can't be seen: {reason}"))
        };
        self.unread_tasks().into_iter().map(clause).collect()
    }

    /// Of all processes, and of the whole capture.
    pub(crate) fn lost_task_ns(&self) -> u64 {
        sum(self.capture.health().lost_task_ns.iter().map(|it| it.amount))
    }

    fn partial_tasks(&self) -> Option<Partial> {
        let (processes, lost_ns) =
            (self.unread_tasks().values().map(|it| it.len() as u64).sum(), self.lost_task_ns());
        let all_ns =
            sum(self.capture.waits.iter().filter(|it| it.is_of_tasks()).map(|it| it.weight_ns()));
        let lost = (lost_ns > all_ns / PARTS_LOST_OF_NOTE).then(|| {
            format!(
                "{} of tasks' time was lost, as they changed while they were read",
                duration(lost_ns)
            )
        });
        let causes = [(processes > 0, "unread"), (lost.is_some(), "changing")];
        let causes =
            Vec::from_iter(causes.into_iter().filter_map(|(holds, cause)| holds.then_some(cause)));
        let explanation = Vec::from_iter(self.unseen_tasks().into_iter().chain(lost)).join("; ");
        (!causes.is_empty()).then_some(Partial { processes, causes, lost_events: 0, explanation })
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
