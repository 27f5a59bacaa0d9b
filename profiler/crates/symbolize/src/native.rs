//! The names of one module's addresses: DWARF's, corrected by what the module exports.

use crate::dwarf::{DebugInfo, Sections};
use crate::plt::Stubs;
use crate::search::{Origin, Search, SearchPaths, Source};
use crate::tables::SymbolTables;
use crate::{Job, Named, Query};
use hotwait_binary::elf::{Elf, Reader};
use hotwait_binary::unwind::analysis;
use hotwait_binary::unwind::eh_frame::CallFrames;
use hotwait_capture::schema;
use hotwait_capture::schema::{SourceFrame, Symbol, Verdict};
use hotwait_common::table::Rule;
use hotwait_text::quoted;
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;

/// The bounds of functions, by their unwind data.
#[derive(Default)]
pub struct Functions(Vec<Range<u64>>);

impl Functions {
    pub(super) fn of(elf: &Elf) -> Self {
        let mut ranges =
            CallFrames::of(elf).map(|frames| frames.function_ranges()).unwrap_or_default();
        ranges.sort_by_key(|range| range.start);
        let mut analysed = if hotwait_runtimes::is_go(elf) {
            Vec::new()
        } else {
            analysis::undescribed_functions(elf, &ranges)
        };
        analysed
            .retain(|function| function.rules.iter().any(|(_, rule)| *rule != Rule::UNSUPPORTED));
        ranges.extend(analysed.into_iter().map(|function| function.addresses));
        ranges.sort_by_key(|range| range.start);
        Self(ranges)
    }

    pub fn extent_at(&self, address: u64) -> Option<Range<u64>> {
        let before = &self.0[..self.0.partition_point(|range| range.start <= address)];
        before.last().filter(|range| range.contains(&address)).cloned()
    }

    pub fn start_of(&self, address: u64) -> Option<u64> {
        Some(self.extent_at(address)?.start)
    }
}

/// Finds the module's files.
pub(super) fn sources<'a>(job: &'a Job, places: &'a SearchPaths) -> (Vec<Source>, Search<'a>) {
    let mut search = Search {
        places,
        architecture: job.architecture,
        root: job.root.as_deref(),
        looks_on_host: job.looks_on_host,
        asks_servers: job.asks_servers,
        candidates: Vec::new(),
    };
    let mapped = job.file.clone().map(|file| Source {
        file,
        origin: Origin::Mapped,
        place: job.path.clone(),
    });
    let mut sources: Vec<Source> = mapped.into_iter().collect();
    search.find_debug_files(&job.path, &job.build_id, &mut sources);
    sources.extend(mini_debug_info(&sources, &mut search));
    (sources, search)
}

pub fn name(job: &Job, places: &SearchPaths) -> Named {
    let (sources, mut search) = sources(job, places);

    let readers: Vec<Reader> = sources.iter().map(|source| Reader::cached(&source.file)).collect();
    let files: Vec<(&Source, Elf)> = sources
        .iter()
        .zip(&readers)
        .filter_map(|(source, data)| Some((source, Elf::parse(data).ok()?)))
        .collect();
    let program = files.iter().map(|(_, elf)| elf).find(|elf| !elf.is_debug_only());
    let sections = Sections::default();
    let mut names =
        Names { bounds: program.map(Functions::of).unwrap_or_default(), ..Names::default() };
    for (source, elf) in &files {
        names.add(source, elf, job, &sections, &mut search);
    }
    names.tables.finish(program, &names.bounds);

    log::debug!("naming {} addresses of {}", job.locations.len(), quoted(&job.path));
    let stubs = program.map(|program| Stubs::of(program, &names.tables));
    let own_table = program.and_then(hotwait_runtimes::code_table);
    let (mut symbols, mut functions, mut is_own_table_used) = (Vec::new(), Vec::new(), false);
    for query in &job.locations {
        let address = if job.has_offsets {
            program.and_then(|it| {
                it.image.address_of_mapping(query.address..query.address.saturating_add(1))
            })
        } else {
            Some(query.address)
        };
        let Some(address) = address.filter(|_| !files.is_empty()) else { continue };
        if let Some((start, frames)) =
            own_table.as_ref().filter(|_| !query.is_variable).and_then(|it| it.frames_at(address))
        {
            let (location, function_start) = (query.location, Some(start));
            let frames = frames.into_iter().map(crate::stored).collect();
            symbols.push(Symbol { location, frames, function_start, ..Symbol::default() });
            is_own_table_used = true;
            continue;
        }
        let query = Query {
            address,
            function_start: names.bounds.start_of(address).or(query.function_start),
            ..*query
        };
        let in_dwarf =
            || names.debug.as_mut().map(|it| it.frames(address, &mut search)).unwrap_or_default();
        let symbol = symbol(&query, &names.tables, stubs.as_ref(), in_dwarf);
        if !job.reads_dwarf && !query.is_variable && symbol.function_start == query.function_start {
            let extent = match (names.tables.extent_at(address), names.bounds.extent_at(address)) {
                (Some(named), Some(unwound)) => {
                    Some(named.start.max(unwound.start)..named.end.min(unwound.end))
                }
                (named, unwound) => named.or(unwound.filter(|_| symbol.frames.is_empty())),
            };
            functions.extend(extent.map(|it| (it, symbol.clone())));
        }
        symbols.push(symbol);
    }
    if is_own_table_used {
        search.note(Origin::Mapped, &job.path, Verdict::Used, "its language's own table");
    }
    let trouble = names.debug.as_ref().map(|debug| debug.trouble.clone());
    let warning = warning(job, trouble, &search.candidates);
    Named {
        symbols,
        functions,
        search: schema::Search { module: job.module, candidates: search.candidates },
        warning,
    }
}

#[derive(Default)]
struct Names<'a> {
    bounds: Functions,
    tables: SymbolTables<'a>,
    debug: Option<DebugInfo<'a>>,
}

impl<'a> Names<'a> {
    /// Debug information that is broken doesn't cost the symbol table's names.
    fn add(
        &mut self,
        source: &Source,
        elf: &Elf<'a>,
        job: &Job,
        sections: &'a Sections,
        search: &mut Search,
    ) {
        let mut found = vec![self.tables.add(elf)];
        if job.reads_dwarf && self.debug.is_none() && elf.has_dwarf() {
            let read = DebugInfo::read(source, elf, &job.path, sections, search);
            found.push(read.map(|debug| {
                self.debug = Some(debug);
                Some(DWARF)
            }));
        }
        let used: Vec<&str> = found.iter().flatten().flatten().copied().collect();
        let failure = found.into_iter().find_map(Result::err);
        if !used.is_empty() || failure.is_none() {
            let detail = if used.is_empty() { "no symbols".to_owned() } else { used.join(", ") };
            search.note(source.origin, &source.place, Verdict::Used, detail);
        }
        if let Some(error) = failure {
            search.note(source.origin, &source.place, Verdict::Refused, format_args!("{error:#}"));
        }
    }
}

pub const DWARF: &str = "DWARF";

/// Only where the program has no debug file.
fn mini_debug_info(sources: &[Source], search: &mut Search) -> Option<Source> {
    let [program] = sources else { return None };
    let place = crate::search::suffixed(program.place.as_os_str(), " (MiniDebugInfo)").into();
    match Elf::parse(&Reader::cached(&program.file))
        .ok()?
        .mini_debug_info()?
        .and_then(|it| hotwait_sys::files::in_memory(&it))
    {
        Ok(file) => Some(Source { file: file.into(), place, origin: program.origin }),
        Err(error) => {
            search.note(
                program.origin,
                &place,
                Verdict::Refused,
                format_args!("it is broken ({error})"),
            );
            None
        }
    }
}

/// One at most. `trouble` is that of the DWARF, if any was found.
fn warning(
    job: &Job,
    trouble: Option<Option<String>>,
    candidates: &[schema::Candidate],
) -> Option<String> {
    // It is no news that the host has another build than a container; and a server that is down
    // has one warning of its own.
    let is_expected = |it: &schema::Candidate| {
        job.root.is_some() && it.origin == Origin::Host.name()
            || crate::debuginfod::is_servers_failure(&it.detail)
    };
    // Once DWARF has been found, only a flaw of the program's own is worth a word.
    let matters =
        |it: &schema::Candidate| trouble != Some(None) || it.origin == Origin::Mapped.name();
    let refusal = candidates
        .iter()
        .find(|it| it.verdict() == Verdict::Refused && !is_expected(it) && matters(it))
        .map(|it| {
            let place = OsStr::from_bytes(&it.place);
            if place == job.path {
                it.detail.clone()
            } else {
                format!("{} was not used, as {}", quoted(place), it.detail)
            }
        });
    let why = refusal.or(trouble.flatten());
    why.map(|why| format!("{} may lack names: {why}", quoted(&job.path)))
}

fn symbol(
    query: &Query,
    tables: &SymbolTables,
    stubs: Option<&Stubs>,
    in_dwarf: impl FnOnce() -> Vec<SourceFrame>,
) -> Symbol {
    let Query { location, address, function_start, is_variable } = *query;
    let bare = |name| vec![SourceFrame { name, ..SourceFrame::default() }];
    if is_variable {
        return Symbol {
            location,
            frames: tables.variable_at(address).map(bare).unwrap_or_default(),
            ..Symbol::default()
        };
    }
    if let Some((start, name)) = stubs.and_then(|stubs| stubs.at(address)) {
        return Symbol {
            location,
            frames: bare(name),
            function_start: Some(start),
            ..Symbol::default()
        };
    }
    let exported = tables.function_at(address, function_start);
    Symbol {
        location,
        frames: frames(in_dwarf(), exported, || tables.private_name_at(address, function_start)),
        function_start,
        entered_through: function_start
            .and_then(|start| tables.entry_to(start))
            .unwrap_or_default(),
        ..Symbol::default()
    }
}

/// `exported` holds the function's most public names.
fn frames(
    in_dwarf: Vec<SourceFrame>,
    exported: Vec<String>,
    private: impl FnOnce() -> Option<String>,
) -> Vec<SourceFrame> {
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
    let as_in_source = |frame: SourceFrame| SourceFrame {
        name: hotwait_runtimes::demangle(&frame.name, &frame.file).unwrap_or(frame.name),
        ..frame
    };
    [function].into_iter().chain(inlined).map(as_in_source).collect()
}

/// Demangled, without a symbol version or the prefix of glibc's internal aliases.
pub fn plain(name: &str) -> String {
    let name = name.split_once('@').map_or(name, |(plain, _)| plain);
    let name = name.strip_prefix("__GI_").unwrap_or(name);
    if let Ok(rust) = rustc_demangle::try_demangle(name) {
        return format!("{rust:#}");
    }
    let cpp = || cpp_demangle::Symbol::new(name).ok()?.demangle().ok();
    name.starts_with("_Z").then(cpp).flatten().unwrap_or_else(|| name.to_owned())
}

#[cfg(test)]
mod tests {
    use super::plain;

    #[test]
    fn names_lose_their_decorations_and_nothing_else() {
        assert_eq!(plain("memcpy@@GLIBC_2.14"), "memcpy");
        assert_eq!(plain("__GI___lll_lock_wait"), "__lll_lock_wait");
        assert_eq!(plain("_ZN3app5parse17h0123456789abcdefE"), "app::parse");
        assert_eq!(plain("_ZN3app5parseEi"), "app::parse(int)");
        // As a mangled type, this would read `float`.
        assert_eq!(plain("f"), "f");
    }
}
