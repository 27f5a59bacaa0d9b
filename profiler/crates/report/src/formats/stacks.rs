//! What the formats that write a stack view share: its title, and its warnings.

use crate::model::{Profile, StackView, Stacks};
use crate::views::Request;
use hotwait_text::duration;

pub fn profile_title(profile: &Profile) -> String {
    if profile.is_folded_only() {
        return profile.target();
    }
    let (host, range) = (&profile.capture.recording.host, &profile.range);
    format!("{} on {host}, {}", profile.target(), duration(range.end - range.start))
}

/// The view's distinct stacks, in the order of their names.
pub fn sorted_stacks(request: &Request, view: StackView) -> Stacks {
    warn_if_lacking(request, view);
    let stacks = request.profile.stacks(view, request.by).sorted();
    request.explain_if_empty(stacks.rows().next().is_none(), view);
    stacks
}

/// Gives the same warnings, for a format that reads the view's events itself.
pub fn check_events(request: &Request, view: StackView) {
    warn_if_lacking(request, view);
    let mut is_empty = true;
    request.profile.for_each_event(view, |_| is_empty = false);
    request.explain_if_empty(is_empty, view);
}

fn warn_if_lacking(request: &Request, view: StackView) {
    if matches!(view, StackView::Wall | StackView::Causes) {
        request.warn_if_no_waits();
    }
    request.warn_if_no_causes(view);
    if let Some(partial) = request.profile.partial(view) {
        request.warn(format_args!("these weights are partial: {}", partial.explanation));
    }
}
