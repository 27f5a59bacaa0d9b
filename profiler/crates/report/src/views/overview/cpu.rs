//! The functions that used the CPUs, and the way to the names of those that have none.

use crate::model::{ANONYMOUS_CODE, NameKind, Profile, StackView, add_to};
use crate::render::Table;
use crate::views::functions::Functions;
use hotwait_capture::schema::LocationKind;
use hotwait_capture::{LocationId, StackId, sum};
use hotwait_text::{percent, printable};
use rustc_hash::FxHashMap;

/// Fewer unnamed samples than one in this many are usual, as in a stripped C library.
const PARTS_OF_NOTE: u64 = 10;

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

/// In sentences, if many samples are in code without names.
pub fn missing_names(cpu: &Functions) -> Vec<String> {
    let mut files = FxHashMap::<&str, u64>::default();
    for it in &cpu.functions {
        let file = it.name.rsplit_once('+').filter(|_| it.kind == NameKind::Address);
        let file =
            file.map(|(file, _)| file).or(Some(&*it.name).filter(|it| *it == ANONYMOUS_CODE));
        file.into_iter().for_each(|file| add_to(files.entry(file).or_default(), it.exact_ns[0]));
    }
    let (unnamed_ns, total_ns) = (sum(files.values().copied()), cpu.exact.1);
    let top = files.into_iter().map(|(file, ns)| (ns, file)).max();
    let Some((_, file)) = top.filter(|_| unnamed_ns > total_ns / PARTS_OF_NOTE) else {
        return Vec::new();
    };
    let (place, cure) = if file == ANONYMOUS_CODE {
        ("JIT code", "`hotwait doctor -p PID` says which settings its runtime needs.")
    } else {
        (file, "Install its debug symbols, give --symbol-dir, or set DEBUGINFOD_URLS.")
    };
    let share = percent(unnamed_ns, total_ns);
    vec![format!("{share} of samples have no name, most in {}.", printable(place)), cure.to_owned()]
}
