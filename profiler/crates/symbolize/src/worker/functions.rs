//! The functions that `--time-calls` and `--alloc` look for.

use super::dwarf::DebugInfo;
use super::fallback::Fallback;
use super::inlined;
use super::module::Module;
use super::tables::SymbolTables;
use crate::bounds::FunctionBounds;
use crate::links::path_from;
use crate::pattern::Pattern;
use crate::protocol::{Functions, InlinedFunction, Match};
use std::collections::BTreeSet;

pub fn list<'a>(module: &'a Module<'a>, patterns: &[String], path: &[u8]) -> Functions<'a> {
    let (tables, mut debug, mut matches) = (tables_of(module), None, Vec::new());
    for (number, pattern) in parsed(patterns).iter().enumerate() {
        for function in tables.functions() {
            let Some(name) = pattern.name_of(function.name) else { continue };
            let mut is_in_source_file = || {
                let debug = debug.get_or_insert_with(|| DebugInfo::of(module)).as_mut();
                let frames = debug.map(|it| it.frames(function.addresses.start));
                let source = frames.and_then(|it| it.into_iter().next());
                source.is_some_and(|it| pattern.allows(path_from(&it.file)))
            };
            if pattern.allows(path_from(path)) || pattern.names_source() && is_in_source_file() {
                matches.push(Match { pattern: number, function: function.clone(), name });
            }
        }
    }
    Functions { global: tables.functions, local: tables.local_functions, matches }
}

pub fn inlined(module: &Module, patterns: &[String]) -> Vec<InlinedFunction> {
    let (tables, patterns) = (tables_of(module), parsed(patterns));
    let name_of = |symbol: &[u8]| patterns.iter().find_map(|it| it.name_of(symbol));
    let has_code: BTreeSet<String> = tables.functions().filter_map(|it| name_of(it.name)).collect();
    // blazesym can't list inlined functions.
    let read = |(id, elf): &(_, _)| Fallback::read(*id, elf, module.sections, module.parent).ok();
    let Some(mut debug) = module.files_with_dwarf().find_map(read) else { return Vec::new() };
    let found = inlined::call_sites(&debug.dwarf, &|symbol| name_of(symbol).is_some());
    let describe = |(name, sites): (String, Vec<u64>)| {
        let callers = sites.into_iter().filter_map(|it| debug.frames(it).into_iter().next());
        // What it is inlined into may be its own recursion, or its own outlined part.
        let callers: BTreeSet<String> =
            callers.map(|it| it.name).filter(|it| *it != name).collect();
        let inlined_into = callers.into_iter().collect();
        InlinedFunction { has_own_code: has_code.contains(&name), name, inlined_into }
    };
    found.into_iter().map(describe).collect()
}

/// hotwait has parsed them once already.
fn parsed(patterns: &[String]) -> Vec<Pattern> {
    patterns.iter().flat_map(|text| text.parse()).collect()
}

fn tables_of<'a>(module: &Module<'a>) -> SymbolTables<'a> {
    let mut tables = SymbolTables::default();
    // A file whose table is broken has no functions to find.
    module.files.iter().for_each(|(_, elf)| _ = tables.add(elf));
    tables.finish(None, &FunctionBounds::default());
    tables
}
