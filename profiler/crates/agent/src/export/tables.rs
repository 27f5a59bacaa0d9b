//! Copying the part of a pprof profile's tables that some samples need, each entry once.

use hotwait_report::formats::pprof::schema::{Function, Line, Location, Mapping, Profile};
use indexmap::IndexSet;
use rustc_hash::FxHashMap;

/// A table of strings, of which the first is empty.
pub struct Strings(IndexSet<String>);

impl Strings {
    /// Keeps the indexes of a table without repeats.
    pub fn new(table: &[String]) -> Self {
        Self([String::new()].iter().chain(table).cloned().collect())
    }

    pub fn index(&mut self, text: &str) -> i64 {
        self.0.get_index_of(text).unwrap_or_else(|| self.0.insert_full(text.to_owned()).0) as i64
    }

    pub fn into_table(self) -> Vec<String> {
        self.0.into_iter().collect()
    }
}

/// A mapping, an address, and functions with their lines.
type LocationKey = (u64, u64, Vec<(u64, i64)>);

pub struct TableCopier<'a> {
    source: &'a Profile,
    strings: Strings,
    /// By the source's ids.
    mappings: IndexSet<u64>,
    functions: IndexSet<u64>,
    locations: IndexSet<LocationKey>,
    /// The new id for each of the source's.
    location_ids: FxHashMap<u64, u64>,
}

impl<'a> TableCopier<'a> {
    pub fn new(source: &'a Profile) -> Self {
        let (mappings, functions, locations, location_ids) = Default::default();
        Self { source, strings: Strings::new(&[]), mappings, functions, locations, location_ids }
    }

    /// The new id of one of the source's locations.
    pub fn location(&mut self, id: u64) -> Option<u64> {
        if let Some(known) = self.location_ids.get(&id) {
            return Some(*known);
        }
        let location = entry(&self.source.locations, id)?;
        let mapping = match location.mapping {
            0 => 0,
            mapping => id_in(&mut self.mappings, mapping),
        };
        let lines =
            location.lines.iter().map(|it| (id_in(&mut self.functions, it.function), it.line));
        let new = id_in(&mut self.locations, (mapping, location.address, lines.collect()));
        self.location_ids.insert(id, new);
        Some(new)
    }

    pub fn into_tables(self) -> Profile {
        let Self { source, mut strings, mappings, functions, locations, .. } = self;
        let mut string =
            |index: i64| strings.index(source.strings.get(index as usize).map_or("", |text| text));
        let mappings = (1..).zip(mappings).map(|(id, old)| {
            let old = entry(&source.mappings, old).cloned().unwrap_or_default();
            Mapping { id, file: string(old.file), build_id: string(old.build_id), ..old }
        });
        let mappings = mappings.collect();
        let functions = (1..).zip(functions).map(|(id, old)| {
            let old = entry(&source.functions, old).cloned().unwrap_or_default();
            Function { id, name: string(old.name), file: string(old.file) }
        });
        let locations = (1..).zip(locations).map(|(id, (mapping, address, lines))| {
            let lines = lines.into_iter().map(|(function, line)| Line { function, line }).collect();
            Location { id, mapping, address, lines }
        });
        Profile {
            mappings,
            functions: functions.collect(),
            locations: locations.collect(),
            strings: strings.into_table(),
            start_unix_ns: source.start_unix_ns,
            duration_ns: source.duration_ns,
            period: source.period,
            ..Profile::default()
        }
    }
}

fn entry<T>(table: &[T], id: u64) -> Option<&T> {
    table.get(id.checked_sub(1)? as usize)
}

/// Counting from 1.
pub fn id_in<T: Eq + std::hash::Hash>(table: &mut IndexSet<T>, entry: T) -> u64 {
    table.insert_full(entry).0 as u64 + 1
}
