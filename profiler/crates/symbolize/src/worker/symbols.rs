//! The symbols of one module's addresses: DWARF's, corrected by what the module exports.

use super::dwarf::DebugInfo;
use super::module::Module;
use super::plt::Stubs;
use super::tables::SymbolTables;
use crate::bounds::FunctionBounds;
use crate::job::Query;
use crate::protocol::{DWARF, Frame, MAX_FRAMES, Progress, Resolved, Symbols};
use std::ops::Range;

pub fn resolve<'a>(module: &'a Module<'a>, queries: &[Query], has_offsets: bool) -> Symbols {
    let program = module.program();
    let bounds = program.map(FunctionBounds::of).unwrap_or_default();
    let (mut tables, mut debug) = read_files(module);
    tables.finish(program, &bounds);
    let stubs = program.map(|program| Stubs::of(program, &tables));
    let runtime_table = program.and_then(hotwait_runtimes::code_table);

    let mut used_runtime_table = false;
    let resolve_one = |query: &Query| {
        let address = if has_offsets {
            program?.image.address_of_mapping(query.address..query.address.saturating_add(1))?
        } else {
            module.files.first().and(Some(query.address))?
        };
        if query.is_variable {
            return Some(named(tables.variable_at(address), None));
        }
        if let Some((start, frames)) = runtime_table.as_ref().and_then(|it| it.frames_at(address)) {
            used_runtime_table = true;
            let frames = frames.into_iter().take(MAX_FRAMES);
            let frames = frames.map(|it| Frame { name: it.name, file: it.file, line: it.line });
            return Some(Resolved { frames: frames.collect(), ..named(None, Some(start)) });
        }
        let start = bounds.start_of(address).or(query.function_start);
        let mut resolved = match stubs.as_ref().and_then(|stubs| stubs.at(address)) {
            Some((start, name)) => named(Some(name), Some(start)),
            None => Resolved {
                frames: with_public_name(
                    debug.as_mut().map(|it| it.frames(address)).unwrap_or_default(),
                    tables.function_at(address, start),
                    || tables.private_name_at(address, start),
                ),
                function_start: start,
                entered_through: start.and_then(|it| tables.entry_to(it)).unwrap_or_default(),
                extent: None,
            },
        };
        if !module.reads_dwarf && resolved.function_start == start {
            resolved.extent = extent(address, &tables, &bounds, !resolved.frames.is_empty());
        }
        Some(resolved)
    };
    Symbols {
        all: queries.iter().map(resolve_one).collect(),
        has_dwarf: debug.is_some(),
        dwarf_problem: debug.and_then(DebugInfo::problem),
        used_runtime_table,
    }
}

/// Debug information that is broken doesn't cost the symbol table's names, nor the other way round.
fn read_files<'a>(module: &'a Module<'a>) -> (SymbolTables<'a>, Option<DebugInfo<'a>>) {
    let (mut tables, mut debug) = (SymbolTables::default(), None);
    for (id, elf) in module.files {
        let mut found = vec![tables.add(elf)];
        if module.reads_dwarf && debug.is_none() && elf.has_dwarf() {
            found.push(DebugInfo::open(module, *id, elf).map(|opened| {
                debug = Some(opened);
                Some(DWARF)
            }));
        }
        let used: Vec<&str> = found.iter().flatten().flatten().copied().collect();
        let failure = found.into_iter().find_map(Result::err);
        if !used.is_empty() || failure.is_none() {
            let detail = if used.is_empty() { "no symbols".to_owned() } else { used.join(", ") };
            module.parent.tell(&Progress::Used(*id, detail));
        }
        if let Some(error) = failure {
            module.parent.tell(&Progress::Refused(*id, format!("{error:#}")));
        }
    }
    (tables, debug)
}

fn named(name: Option<String>, function_start: Option<u64>) -> Resolved {
    let frames = Vec::from_iter(name.map(|name| Frame { name, ..Frame::default() }));
    Resolved { frames, function_start, ..Resolved::default() }
}

fn extent(
    address: u64,
    tables: &SymbolTables,
    bounds: &FunctionBounds,
    has_name: bool,
) -> Option<Range<u64>> {
    match (tables.extent_at(address), bounds.extent_at(address)) {
        (Some(named), Some(unwound)) => {
            Some(named.start.max(unwound.start)..named.end.min(unwound.end))
        }
        (named, unwound) => named.or(unwound.filter(|_| !has_name)),
    }
}

/// `exported` holds the function's most public names.
fn with_public_name(
    in_dwarf: Vec<Frame>,
    exported: Vec<String>,
    private: impl FnOnce() -> Option<String>,
) -> Vec<Frame> {
    let mut in_dwarf = in_dwarf.into_iter();
    let mut function = in_dwarf.next().unwrap_or_default();
    let own = function.name.clone();
    // Among equals, the name in the source wins.
    if !exported.contains(&own) {
        let Some(name) =
            exported.into_iter().next().or((!own.is_empty()).then(|| own.clone())).or_else(private)
        else {
            return Vec::new();
        };
        function.name = name;
    }
    // A function that was split has its rest inlined into it, under the alias that has just gone.
    let is_renamed = own != function.name;
    let inlined = in_dwarf.filter(|it| !(it.name.is_empty() || is_renamed && it.name == own));
    let as_in_source = |frame: Frame| Frame {
        name: hotwait_runtimes::demangle(&frame.name, &frame.file).unwrap_or(frame.name),
        ..frame
    };
    [function].into_iter().chain(inlined).take(MAX_FRAMES).map(as_in_source).collect()
}
