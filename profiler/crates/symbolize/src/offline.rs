//! Symbolizing a capture's locations in a report: those that its recorder did not get to, and those for
//! which there are new places to look.

use crate::job::{Job, MAX_WARNINGS, Query, Symbolized};
use crate::pool::Pool;
use crate::protocol::DWARF;
use crate::search::{Origin, SearchPaths};
use anyhow::{Result, ensure};
use hotwait_binary::elf::{Architecture, Elf, Reader};
use hotwait_capture::schema::{Module, Symbol, Verdict};
use hotwait_capture::{Capture, LocationId};
use hotwait_sys::files;
use hotwait_sys::files::FileVersion;
use hotwait_sys::region::VDSO;
use hotwait_sys::vdso::own_vdso;
use hotwait_text::{hex, quoted};
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

/// Each holds its file open.
const MAX_WAITING_JOBS: usize = 16;

/// Works in memory. A whole capture is never named from this machine's own debug files, so that it
/// reads the same on all. An agent's is left for [`symbolize_history`].
pub fn symbolize_capture(capture: &mut Capture, paths: Arc<SearchPaths>) {
    if !capture.recording.has_addresses {
        symbolize(capture, paths, false);
    }
}

/// Finds the lines and inlined functions that an agent has no time for. Its files have been merged, so
/// that each program is read once.
pub fn symbolize_history(capture: &mut Capture, paths: Arc<SearchPaths>) {
    symbolize(capture, paths, true);
}

fn symbolize(capture: &mut Capture, paths: Arc<SearchPaths>, is_history: bool) {
    let has_new_paths = paths.symbol_dirs.is_some() || paths.debuginfod.is_some();
    let mut pool = Pool::new(Arc::clone(&paths));
    let (mut done, earlier_warnings) = (Vec::new(), capture.warnings.len());
    for (number, locations) in by_module(capture, is_history) {
        let module = &capture.modules[number as usize];
        let lacks_symbol = |it: &Query| capture.symbol(LocationId(it.location)).is_none();
        let is_unfinished = match is_history {
            // The agent has warned of those that it could not read.
            true => !module.is_unread && locations.iter().all(lacks_symbol),
            false => !capture.is_whole && locations.iter().any(lacks_symbol),
        };
        let is_given = paths
            .symbol_dirs
            .as_ref()
            .is_some_and(|it| !it.with_build_id(&module.build_id).is_empty());
        let may_gain =
            is_history || is_given || has_new_paths && !has_dwarf(capture, number, &locations);
        if !(is_unfinished || may_gain) {
            continue;
        }
        let path = Path::new(OsStr::from_bytes(&module.path));
        let file = open_same(module, path);
        let why_not = file
            .as_ref()
            .err()
            .filter(|_| is_unfinished)
            .map(|error| format!("{} has no names: {error:#}", quoted(path)));
        done.push((number, why_not));
        pool.add(Job {
            module: number,
            architecture: Architecture::named(&capture.recording.architecture),
            path: path.into(),
            build_id: module.build_id.clone(),
            file: file.ok().map(Arc::new),
            root: None,
            looks_on_host: is_history || is_unfinished,
            asks_servers: true,
            // An older agent's capture has one address for each function.
            reads_dwarf: is_history || !capture.recording.is_summed,
            has_offsets: module.is_unread,
            locations,
        });
        pool.collect(MAX_WAITING_JOBS, Duration::MAX).into_iter().for_each(|it| merge(capture, it));
    }
    pool.collect(0, Duration::MAX).into_iter().for_each(|it| merge(capture, it));
    for (module, why_not) in done {
        let is_named = capture
            .searches
            .get(&module)
            .is_some_and(|all| all.iter().any(|it| it.verdict() == Verdict::Used));
        capture.warnings.extend(why_not.filter(|_| !is_named));
    }
    if capture.warnings.len() > earlier_warnings + MAX_WARNINGS {
        let more = capture.warnings.drain(earlier_warnings + MAX_WARNINGS..).count();
        capture.warnings.push(format!("{more} more files may lack names: see --view modules"));
    }
    capture.warnings.extend(pool.warnings());
    capture.warnings.extend(why_symbol_dirs_gave_nothing(capture, &paths));
}

fn by_module(capture: &Capture, is_history: bool) -> BTreeMap<u32, Vec<Query>> {
    let mut queries = BTreeMap::<u32, Vec<Query>>::new();
    for (number, location) in (0..).zip(&capture.locations) {
        if let Some(query) = Query::of(number, location.kind(), location.address)
            && capture.span_of_location(LocationId(number)).recording.has_addresses == is_history
        {
            let function_start =
                capture.symbol(LocationId(number)).and_then(|symbol| symbol.function_start);
            queries.entry(location.module).or_default().push(Query { function_start, ..query });
        }
    }
    queries
}

fn has_lines(symbol: &Symbol) -> bool {
    symbol.frames.iter().any(|frame| frame.line != 0)
}

fn has_dwarf(capture: &Capture, module: u32, locations: &[Query]) -> bool {
    match capture.searches.get(&module) {
        Some(candidates) => {
            let is_dwarf = |detail: &str| detail.split(", ").any(|it| it == DWARF);
            let is_partial = candidates
                .iter()
                .any(|it| it.verdict() != Verdict::Used && it.place.ends_with(b".dwo"));
            !is_partial
                && candidates.iter().any(|it| it.verdict() == Verdict::Used && is_dwarf(&it.detail))
        }
        None => {
            locations.iter().filter_map(|it| capture.symbol(LocationId(it.location))).any(has_lines)
        }
    }
}

/// A name that the capture has gives way only to one that says at least as much.
fn merge(capture: &mut Capture, result: Symbolized) {
    let worth = |symbol: &Symbol| {
        let is_stub = symbol
            .frames
            .first()
            .is_some_and(|frame| frame.name.ends_with("@plt") || frame.name == "[plt]");
        (is_stub, symbol.frames.len(), has_lines(symbol))
    };
    for mut symbol in result.symbols {
        if let Some(known) = capture.symbol(LocationId(symbol.location)) {
            if worth(&symbol) <= worth(known) {
                continue;
            }
            if symbol.entered_through.is_empty() {
                symbol.entered_through = known.entered_through.clone();
            }
        }
        capture.set_symbol(symbol);
    }
    let candidates = capture.searches.entry(result.search.module).or_default();
    for candidate in result.search.candidates {
        if !candidates.contains(&candidate) {
            candidates.push(candidate);
        }
    }
    capture.warnings.extend(result.warning.filter(|warning| !capture.warnings.contains(warning)));
}

fn why_symbol_dirs_gave_nothing(capture: &Capture, paths: &SearchPaths) -> Option<String> {
    let folders = paths.symbol_dirs.as_ref()?;
    if capture.searches.values().flatten().any(|it| it.origin == Origin::SymbolDir.name())
        || capture.modules.iter().any(|it| !folders.with_build_id(&it.build_id).is_empty())
    {
        return None;
    }
    let describe = |path: &Path| -> Result<String> {
        let file = File::open(path)?;
        Architecture::named(&capture.recording.architecture).check(&Reader::cached(&file))?;
        let build_id = Elf::parse(&Reader::cached(&file))?.image.build_id;
        Ok(if build_id.is_empty() {
            "it has no build id".to_owned()
        } else {
            format!("its build id is {}", hex(&build_id))
        })
    };
    let example = folders.all().first().map_or("it holds no ELF file".to_owned(), |path| {
        format!(
            "{} was not used, as {}",
            quoted(path),
            describe(path).unwrap_or_else(|error| error.to_string())
        )
    });
    Some(format!(
        "nothing under --symbol-dir is of a recorded build: {example}. --view modules lists the build ids"
    ))
}

fn open_same(module: &Module, path: &Path) -> Result<File> {
    ensure!(
        !module.is_unread || !module.build_id.is_empty(),
        "it could not be read during the recording"
    );
    let file = if path == Path::new(VDSO) {
        own_vdso()?
    } else {
        files::open_regular(&files::open_path(path)?)?
    };
    if module.build_id.is_empty() {
        let recorded = FileVersion { bytes: module.bytes, modified_ns: module.modified_unix_ns };
        ensure!(FileVersion::of(&file)? == recorded, "it has changed since the recording");
    } else {
        let found = Elf::parse(&Reader::cached(&file))?.image.build_id;
        ensure!(
            found == module.build_id,
            "its build id is {}, not the recorded {}",
            hex(&found),
            hex(&module.build_id)
        );
    }
    Ok(file)
}
