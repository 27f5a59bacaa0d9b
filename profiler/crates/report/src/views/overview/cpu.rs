//! The functions that used the CPUs.

use crate::model::{NameKind, Profile, StackView};
use crate::render::Table;
use crate::views::functions::Functions;
use hotwait_capture::schema::LocationKind;
use hotwait_capture::{LocationId, StackId};
use hotwait_text::percent;

/// What an interpreter or a JIT's runtime does counts for the function that it does it for.
pub fn program_functions(profile: &Profile) -> Functions {
    let is_managed = |location: LocationId| match profile.location(location) {
        Some(location) => location.kind() == LocationKind::Jit,
        None => profile
            .names_at(location)
            .iter()
            .any(|id| matches!(profile.names()[*id].kind, NameKind::Interpreted | NameKind::Jit)),
    };
    let ends_in_managed = |stack: &StackId| profile.stack(*stack).next().is_some_and(is_managed);
    let has_managed = (0..profile.location_count() as u32).map(LocationId).any(is_managed);
    let paths = profile.weigh_paths(StackView::Cpu, |event| event.ns).into_iter();
    let paths = paths.map(|((thread, stack, tail), ns)| {
        let callers = std::iter::successors(Some(stack), |it| Some(profile.callers_of(*it)));
        let own =
            callers.take_while(|it| has_managed && *it != StackId::EMPTY).find(ends_in_managed);
        ((thread, own.unwrap_or(stack), tail), ns)
    });
    let mut view = Functions::of(profile, &profile.stacks_of(StackView::Cpu, &[], paths));
    // Those that only call others would be the runtime's own again.
    view.functions.retain(|it| it.exact_ns[0] > 0);
    view
}

pub fn cpu_table(cpu: &Functions, most: usize) -> Table {
    let mut table = Table::new(&[">CPU SELF", ">TOTAL", "FUNCTION"]);
    let rows = cpu.functions.iter().map(|it| {
        let [own, total] = it.exact_ns.map(|ns| percent(ns, cpu.exact.1));
        vec![own, total, it.name.clone()]
    });
    table.add_some(rows, most);
    table
}
