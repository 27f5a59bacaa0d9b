//! The other way round: from a function's name to its code.

use crate::dwarf::{DebugInfo, Sections};
pub use crate::native::plain;
use crate::native::{Functions, sources};
use crate::search::{Search, Source};
pub use crate::tables::Entry;
use crate::tables::SymbolTables;
use crate::{Job, SearchPaths, inlined};
use hotwait_binary::elf::{Elf, Reader};
use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// One module's files. Its unwind data and its DWARF are read only if they are asked about.
pub struct Lookup<'a> {
    pub program: &'a Elf<'a>,
    tables: SymbolTables<'a>,
    bounds: OnceCell<Functions>,
    job: &'a Job,
    files: &'a [(&'a Source, Elf<'a>)],
    sections: &'a Sections,
    debug: RefCell<(Option<Option<DebugInfo<'a>>>, Search<'a>)>,
}

/// `None` if the program is broken.
pub fn with<T>(job: &Job, places: &SearchPaths, work: impl FnOnce(&Lookup) -> T) -> Option<T> {
    let (sources, search) = sources(job, places);
    let readers: Vec<Reader> = sources.iter().map(|source| Reader::cached(&source.file)).collect();
    let parsed = sources
        .iter()
        .zip(&readers)
        .filter_map(|(source, data)| Some((source, Elf::parse(data).ok()?)));
    let (files, sections): (Vec<_>, _) = (parsed.collect(), Sections::default());
    let mut tables = SymbolTables::default();
    // A file whose table is broken has no functions to find.
    files.iter().for_each(|(_, elf)| _ = tables.add(elf));
    tables.finish(None, &Functions::default());
    let lookup = Lookup {
        program: &files.first()?.1,
        tables,
        bounds: OnceCell::new(),
        job,
        files: &files,
        sections: &sections,
        debug: RefCell::new((None, search)),
    };
    Some(work(&lookup))
}

impl<'a> Lookup<'a> {
    pub fn functions(&self) -> impl Iterator<Item = &Entry<'a>> {
        self.tables.functions()
    }

    /// That of the function, or the part of one, which holds the address.
    pub fn extent_at(&self, address: u64) -> Option<Range<u64>> {
        let by_unwind_data =
            || self.bounds.get_or_init(|| Functions::of(self.program)).extent_at(address);
        self.tables.extent_at(address).or_else(by_unwind_data)
    }

    pub fn source_file_at(&self, address: u64) -> Option<Vec<u8>> {
        self.with_debug(|debug, search| {
            Some(debug.frames(address, search).into_iter().next()?.file)
        })?
    }

    /// The functions with these symbols that the source defines, each with those that it is inlined into.
    pub fn inlined(
        &self,
        is_wanted: &dyn Fn(&[u8]) -> bool,
    ) -> Option<BTreeMap<String, BTreeSet<String>>> {
        self.with_debug(|debug, search| {
            let found = inlined::inlined_places(&debug.dwarf, is_wanted);
            let mut host = |address| Some(debug.frames(address, search).into_iter().next()?.name);
            found
                .into_iter()
                .map(|(name, places)| (name, places.into_iter().filter_map(&mut host).collect()))
                .collect()
        })
    }

    fn with_debug<T>(&self, work: impl FnOnce(&mut DebugInfo<'a>, &mut Search) -> T) -> Option<T> {
        let (debug, search) = &mut *self.debug.borrow_mut();
        let debug = debug.get_or_insert_with(|| {
            let mut with_dwarf = self.files.iter().filter(|(_, elf)| elf.has_dwarf());
            with_dwarf.find_map(|(source, elf)| {
                DebugInfo::read(source, elf, &self.job.path, self.sections, search).ok()
            })
        });
        Some(work(debug.as_mut()?, search))
    }
}
