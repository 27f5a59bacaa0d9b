//! What DWARF says of functions that have no code of their own, or not only that.

use super::fallback::Bytes;
use crate::demangle::demangle;
use gimli::{AttributeValue, DebuggingInformationEntry, Dwarf, UnitOffset, UnitRef};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// A definition leads to its declaration in fewer steps, unless the file is broken.
const MAX_REFERENCES: usize = 4;
/// Of each function.
const MAX_CALL_SITES: usize = 64;

/// The wanted functions that the source defines, each with addresses at which it is inlined.
pub fn call_sites(
    dwarf: &Dwarf<Bytes>,
    is_wanted: &dyn Fn(&[u8]) -> bool,
) -> BTreeMap<String, Vec<u64>> {
    let mut found = BTreeMap::new();
    let mut headers = dwarf.units();
    while let Ok(Some(header)) = headers.next() {
        if let Ok(unit) = dwarf.unit(header) {
            // A broken unit has given what it could.
            let _ = search(unit.unit_ref(dwarf), is_wanted, &mut found);
        }
    }
    found
}

fn search<'a>(
    unit: UnitRef<Bytes<'a>>,
    is_wanted: &dyn Fn(&[u8]) -> bool,
    found: &mut BTreeMap<String, Vec<u64>>,
) -> gimli::Result<()> {
    let mut origins = FxHashMap::<(bool, usize), Option<String>>::default();
    let wanted = |entry: &DebuggingInformationEntry<Bytes<'a>>| {
        let name = name_of(unit, entry, MAX_REFERENCES).filter(|name| is_wanted(name))?;
        Some(demangle(name))
    };
    let mut entries = unit.entries();
    while let Some(entry) = entries.next_dfs()? {
        if entry.tag() == gimli::DW_TAG_subprogram && !entry.has_attr(gimli::DW_AT_declaration) {
            wanted(entry).into_iter().for_each(|name| _ = found.entry(name).or_default());
        } else if entry.tag() == gimli::DW_TAG_inlined_subroutine {
            let origin = match entry.attr_value(gimli::DW_AT_abstract_origin) {
                Some(AttributeValue::UnitRef(offset)) => (false, offset.0),
                Some(AttributeValue::DebugInfoRef(offset)) => (true, offset.0),
                _ => continue,
            };
            let Some(name) = origins.entry(origin).or_insert_with(|| wanted(entry)) else {
                continue;
            };
            let sites = found.entry(name.clone()).or_default();
            let start = unit.die_ranges(entry)?.next()?.map(|range| range.begin);
            sites.extend(start.filter(|_| sites.len() < MAX_CALL_SITES));
        }
    }
    Ok(())
}

/// Mangled, where the language does that.
fn name_of<'a>(
    unit: UnitRef<Bytes<'a>>,
    entry: &DebuggingInformationEntry<Bytes<'a>>,
    steps: usize,
) -> Option<&'a [u8]> {
    let text = |attribute| Some(unit.attr_string(entry.attr_value(attribute)?).ok()?.slice());
    let referred = || {
        let reference = entry
            .attr_value(gimli::DW_AT_abstract_origin)
            .or(entry.attr_value(gimli::DW_AT_specification))?;
        let follow = |unit: UnitRef<Bytes<'a>>, offset: UnitOffset| {
            name_of(unit, &unit.entry(offset).ok()?, steps.checked_sub(1)?)
        };
        match reference {
            AttributeValue::UnitRef(offset) => follow(unit, offset),
            AttributeValue::DebugInfoRef(offset) => {
                let mut headers = unit.dwarf.units();
                let (inside, header) = std::iter::from_fn(|| headers.next().ok()?)
                    .find_map(|header| Some((offset.to_unit_offset(&header)?, header)))?;
                follow(unit.dwarf.unit(header).ok()?.unit_ref(unit.dwarf), inside)
            }
            _ => None,
        }
    };
    text(gimli::DW_AT_linkage_name).or_else(referred).or_else(|| text(gimli::DW_AT_name))
}
