//! The `timeline` view: how many threads ran and stalled in each slice of time, and on what.

mod figures;
mod spike;
mod text;

pub use figures::{Slice, Timeline};
pub use text::describe_worst;

use super::request::Request;
use super::view::{TableData, TableView, ViewFlag};
use crate::model::Slicing;

const USUAL_SLICES: usize = 40;
/// Older recorders counted their samples over this long.
const UNTIMED_BATCH_NS: u64 = 250_000_000;

pub const VIEW: TableView = TableView {
    flags: &[ViewFlag::Step],
    html_table: Some("threads"),
    ..TableView::new(
        "timeline",
        "How many threads ran and stalled in each slice of time, and on what",
        build,
    )
};

fn build(request: &Request) -> Box<dyn TableData> {
    let (profile, range) = (request.profile, request.profile.range.clone());
    // An agent's slices are named by their second.
    let seconds = ((range.end - range.start).div_ceil(1_000_000_000) as usize).max(1);
    let usual =
        if profile.capture.recording.is_summed { USUAL_SLICES.min(seconds) } else { USUAL_SLICES };
    let slicing = match request.step_ns {
        Some(step_ns) => Slicing { range, step_ns },
        None => Slicing::at_most(usual, range),
    };
    request.explain_if_no_threads();
    // Coarser slices than the samples' times lose little by cutting them.
    if slicing.step_ns < UNTIMED_BATCH_NS {
        let cuts: Vec<u64> = (1..slicing.count()).map(|at| slicing.slice(at).start).collect();
        let warning = profile.untimed_samples_warning(&cuts);
        warning
            .filter(|it| !profile.capture.warnings.contains(it))
            .into_iter()
            .for_each(|it| request.warn(it));
    }
    Box::new(Timeline::of(profile, &slicing))
}
