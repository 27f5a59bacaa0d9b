//! A line for each view of counters, page faults, allocations and timed calls.

use crate::model::{Partial, Profile, StackView, add_to};
use crate::render::Table;
use hotwait_capture::sum;
use hotwait_text::percent;
use rustc_hash::FxHashMap;

/// A view in a line.
struct Highlight {
    total_ns: u64,
    /// The heaviest function, and its weight.
    top: Option<(String, u64)>,
}

fn highlight(profile: &Profile, view: StackView) -> Highlight {
    let mut sums = FxHashMap::<String, u64>::default();
    for ((_, stack, _), ns) in profile.weigh_paths(view, |event| event.ns) {
        let allocates = matches!(view, StackView::Alloc | StackView::Unfreed);
        let name = if allocates {
            profile.allocation_site(stack)
        } else {
            profile.leaf_function(stack).unwrap_or_default()
        };
        add_to(sums.entry(name).or_default(), ns);
    }
    let total_ns = sum(sums.values().copied());
    Highlight { total_ns, top: sums.into_iter().max_by(|a, b| (a.1, &b.0).cmp(&(b.1, &a.0))) }
}

pub fn highlights(profile: &Profile, views: &[StackView]) -> Table {
    let row = |view: &StackView| {
        let found = highlight(profile, *view);
        let (name, share) =
            found.top.map(|(name, ns)| (name, percent(ns, found.total_ns))).unwrap_or_default();
        let total = profile.unit(*view).show(found.total_ns);
        vec![
            view.name(),
            format!("{}{total}", Partial::mark(profile.partial(*view).as_ref())),
            share,
            name,
        ]
    };
    let mut table = Table::new(&["VIEW", ">TOTAL", ">SHARE", "MOSTLY IN"]);
    table.add_some(views.iter().map(row), usize::MAX);
    table
}
