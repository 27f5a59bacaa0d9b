//! Symbolizing each executable's frames when its file is closed, which for most is at the end.

use crate::capture::CaptureBuilder;
use crate::process::{Executables, OpenFile};
use anyhow::Result;
use hotwait_capture::LocationId;
use hotwait_capture::schema::{Candidate, Chunk, Search, Symbol, Verdict};
use hotwait_common::frame::ModuleId;
use hotwait_symbolize::{Job, MAX_WARNINGS, Origin, Pool, Query, SearchPaths, Symbolized};
use hotwait_sys::files::{FileVersion, TIMEOUT};
use hotwait_text::quoted;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

/// With more jobs than this in hand during a recording, servers are left for the report to ask.
const FEW_JOBS: usize = 8;

pub struct ModuleSymbolizer {
    pool: Pool,
    /// With each module's number in the capture.
    pending: FxHashMap<ModuleId, (u32, Vec<Query>)>,
    last_seen: Option<LocationId>,
    has_ended: bool,
    is_live: bool,
    /// For those of one chunk. Names that take longer come with a later one.
    live_timeout: Duration,
    /// By the capture's modules, while their files are held: the functions that live symbolizing has met, which
    /// spare it reading the file again.
    functions: FxHashMap<u32, BTreeMap<u64, (u64, Symbol)>>,
    with_warning: FxHashSet<u32>,
    warnings: Vec<String>,
}

impl ModuleSymbolizer {
    pub fn new(live_timeout: Option<Duration>) -> Result<Self> {
        let (pending, with_warning, warnings) = Default::default();
        Ok(Self {
            pool: Pool::new(SearchPaths::new(&[])?.into()),
            pending,
            last_seen: None,
            has_ended: false,
            is_live: live_timeout.is_some(),
            live_timeout: live_timeout.unwrap_or_default(),
            functions: FxHashMap::default(),
            with_warning,
            warnings,
        })
    }

    /// Keeps open the files that have new frames, and symbolizes those that have been closed.
    pub fn poll(&mut self, capture: &mut CaptureBuilder, executables: &mut Executables) {
        while let Some(location) = capture.files.after(self.last_seen) {
            let query = Query::of(location.id.0, location.kind, location.address);
            if let Some(known) = query.and_then(|it| self.known(location.capture_module, it)) {
                capture.interner.chunk.symbols.push(known);
            } else if let Some(query) = query {
                let pending = self.pending.entry(location.module);
                pending.or_insert((location.capture_module, Vec::new())).1.push(query);
                executables.hold(location.module);
                executables.open_files.touch(location.module, true);
            }
            self.last_seen = Some(location.id);
            self.symbolize_closed(&mut capture.interner.chunk, executables);
        }
        self.symbolize_closed(&mut capture.interner.chunk, executables);
        self.collect(usize::MAX, &mut capture.interner.chunk);
    }

    fn known(&self, module: u32, query: Query) -> Option<Symbol> {
        let (_, (end, symbol)) =
            self.functions.get(&module)?.range(..=query.address).next_back()?;
        (query.address < *end && !query.is_variable)
            .then(|| Symbol { location: query.location, ..symbol.clone() })
    }

    pub fn symbolize_if_live(&mut self, capture: &mut CaptureBuilder, executables: &Executables) {
        if !self.is_live {
            return;
        }
        for module in self.pending.keys().copied().collect::<Vec<_>>() {
            if self.pool.jobs_left() < executables.open_files.capacity / 2 {
                self.submit(
                    module,
                    executables.open_files.get(module).cloned(),
                    &mut capture.interner.chunk,
                    executables,
                );
            }
        }
        self.pool
            .collect(0, self.live_timeout)
            .into_iter()
            .for_each(|it| self.keep(it, &mut capture.interner.chunk));
        let open = capture
            .files
            .modules()
            .filter(|(module, _)| executables.open_files.get(*module).is_some());
        let open = FxHashSet::from_iter(open.map(|(_, number)| number));
        self.functions.retain(|number, _| open.contains(number));
    }

    /// Whether some of its frames await their names.
    pub fn awaits(&self, module: ModuleId) -> bool {
        self.pending.contains_key(&module)
    }

    /// Those since the last call.
    pub fn take_warnings(&mut self) -> Vec<String> {
        self.with_warning.clear();
        std::mem::take(&mut self.warnings)
    }

    pub fn finish(&mut self, capture: &mut CaptureBuilder, executables: &mut Executables) {
        if !self.is_live {
            hotwait_text::progress::during("Symbolizing", || {
                self.symbolize_the_rest(capture, executables)
            });
        }
    }

    fn symbolize_the_rest(&mut self, capture: &mut CaptureBuilder, executables: &mut Executables) {
        self.has_ended = true;
        self.poll(capture, executables);
        executables.open_files.release_all();
        self.symbolize_closed(&mut capture.interner.chunk, executables);
        for module in self.pending.keys().copied().collect::<Vec<_>>() {
            self.submit(module, None, &mut capture.interner.chunk, executables);
        }
        self.collect(0, &mut capture.interner.chunk);
        if let Some(more) =
            self.with_warning.len().checked_sub(MAX_WARNINGS).filter(|more| *more > 0)
        {
            self.warnings.push(format!("{more} more files may lack names: see --view modules"));
        }
        self.warnings.extend(self.pool.warnings());
        capture.interner.chunk.symbols.sort_by_key(|symbol| symbol.location);
    }

    fn symbolize_closed(&mut self, chunk: &mut Chunk, executables: &mut Executables) {
        for (module, held) in executables.open_files.take_released() {
            self.submit(module, Some(held), chunk, executables);
            // Each job that waits holds a file open. Once waiting has proved to be in vain, it is given up.
            if self.has_ended || self.pool.jobs_left() <= executables.open_files.capacity / 2 + 1 {
                self.collect(executables.open_files.capacity / 2, chunk);
            }
        }
    }

    fn submit(
        &mut self,
        id: ModuleId,
        held: Option<OpenFile>,
        chunk: &mut Chunk,
        executables: &Executables,
    ) {
        let Some((module, locations)) = self.pending.remove(&id) else { return };
        let executable = &executables[id];
        let is_intact = |held: &OpenFile| {
            FileVersion::cached(&held.file).is_ok_and(|now| now == executable.version)
        };
        let (predicate, why) = match (held, &executable.unread) {
            (Some(_), _)
                if !self.has_ended && self.pool.jobs_left() >= executables.open_files.capacity =>
            {
                ("had to be closed before its frames were symbolized: raise `ulimit -Hn`", None)
            }
            (Some(held), _) if is_intact(&held) => {
                return self.pool.add(Job {
                    module,
                    architecture: hotwait_binary::elf::Architecture::NATIVE,
                    path: executable.path.clone(),
                    build_id: executable.image.build_id.clone(),
                    file: Some(held.file),
                    root: held.root,
                    looks_on_host: true,
                    asks_servers: !self.is_live
                        && (self.has_ended || self.pool.jobs_left() < FEW_JOBS),
                    reads_dwarf: !self.is_live,
                    has_offsets: false,
                    locations,
                });
            }
            (Some(_), _) => {
                ("was overwritten during the recording, so its frames have no names", None)
            }
            (None, Some(why)) => {
                ("could not be read, so its frames have no names and may end a stack", Some(why))
            }
            (None, None) => {
                ("was gone when it was needed again, so some of its frames have no names", None)
            }
        };
        let detail = why.map_or(predicate.to_owned(), |why| format!("{predicate}: {why}"));
        let refusal = Candidate {
            place: executable.path.as_os_str().as_bytes().to_vec(),
            origin: Origin::Mapped.name().to_owned(),
            verdict: Verdict::Refused.into(),
            detail: format!("it {detail}"),
        };
        let search = Search { module, candidates: vec![refusal] };
        let warning = format!("{} {detail}", quoted(&executable.path));
        self.keep(Symbolized::failed(search, warning), chunk);
    }

    fn collect(&mut self, most: usize, chunk: &mut Chunk) {
        let timeout = if self.has_ended { Duration::MAX } else { TIMEOUT };
        self.pool.collect(most, timeout).into_iter().for_each(|it| self.keep(it, chunk));
    }

    fn keep(&mut self, mut result: Symbolized, chunk: &mut Chunk) {
        if let Some(warning) = result.warning
            && self.with_warning.insert(result.search.module)
            && self.with_warning.len() <= MAX_WARNINGS
        {
            self.warnings.push(warning);
        }
        for (addresses, symbol) in result.functions {
            self.functions
                .entry(result.search.module)
                .or_default()
                .insert(addresses.start, (addresses.end, symbol));
        }
        chunk.symbols.append(&mut result.symbols);
        chunk.searches.push(result.search);
    }
}
