//! One process's JIT code. An address that has no name yet gets a location of its own, which is
//! named when the runtime has published it.

use crate::capture::InUse;
use hotwait_capture::schema::{Location, LocationKind, SourceFrame, Symbol};
use hotwait_capture::{Interner, LocationId};
use hotwait_runtimes::jit::{JitSymbol, SymbolFiles};
use hotwait_runtimes::{ProcessRoot, jit_name};
use hotwait_sys::clock::now_ns;
use hotwait_sys::files;
use rustc_hash::FxHashMap;
use std::path::Path;

/// More addresses than this share one location, and stay without names.
const MAX_UNNAMED: usize = 1 << 17;
/// Of the reads at the end, each of some megabytes.
const MAX_LAST_READS: usize = 1 << 10;

pub struct JitProcess {
    root: ProcessRoot,
    /// `None` once its file system has hung.
    published: Option<SymbolFiles>,
    named: FxHashMap<JitSymbol, LocationId>,
    /// By address: its location, and when it was first seen.
    unnamed: FxHashMap<u64, (LocationId, u64)>,
    has_frames: bool,
    pub sweeps_missed: u32,
}

impl JitProcess {
    pub fn new(root: ProcessRoot) -> Self {
        Self {
            published: Some(SymbolFiles::of(&root)),
            root,
            named: FxHashMap::default(),
            unnamed: FxHashMap::default(),
            has_frames: false,
            sweeps_missed: 0,
        }
    }

    pub fn pid(&self) -> u32 {
        self.root.pid
    }

    pub fn add_jitdump(&mut self, path: &Path) {
        self.published.iter_mut().for_each(|it| it.add_jitdump(path));
    }

    pub fn location(
        &mut self,
        address: u64,
        time_ns: u64,
        interner: &mut Interner,
    ) -> Option<LocationId> {
        self.has_frames = true;
        if self.published.as_ref()?.may_lack(time_ns) {
            self.read_symbols(interner);
        }
        let listed = self.published.as_ref()?.at(address, time_ns)?;
        let define = || interner.function(frame_of(jit_name(listed)), false);
        Some(*self.named.entry(listed.clone()).or_insert_with(define))
    }

    pub fn unnamed(&mut self, address: u64, time_ns: u64, interner: &mut Interner) -> LocationId {
        if self.unnamed.len() >= MAX_UNNAMED && !self.unnamed.contains_key(&address) {
            return nameless(interner);
        }
        self.unnamed
            .entry(address)
            .or_insert_with(|| (interner.define_location(jit_location(address)), time_ns))
            .0
    }

    pub fn keep_only(&mut self, in_use: &InUse) {
        self.named.retain(|_, location| in_use.locations.contains(location));
        self.unnamed.retain(|_, (location, _)| in_use.locations.contains(location));
    }

    pub fn poll(&mut self, interner: &mut Interner) {
        let may_have_news = |it: &SymbolFiles| it.is_behind() || it.may_lack(now_ns());
        if !self.unnamed.is_empty() && self.published.as_ref().is_some_and(may_have_news) {
            self.read_symbols(interner);
        }
    }

    /// Names all that can still be named.
    pub fn resolve_remaining(&mut self, interner: &mut Interner) {
        for _ in 0..MAX_LAST_READS * usize::from(!self.unnamed.is_empty()) {
            self.read_symbols(interner);
            if !self.published.as_ref().is_some_and(SymbolFiles::is_behind) {
                break;
            }
        }
    }

    fn read_symbols(&mut self, interner: &mut Interner) {
        let (Some(mut published), root) = (self.published.take(), self.root.clone()) else {
            return;
        };
        self.published = files::with_timeout(files::TIMEOUT, move || {
            published.poll(&root);
            published
        });
        let Some(published) = self.published.as_ref().filter(|it| it.has_names()) else { return };
        self.unnamed.retain(|address, (location, time_ns)| {
            let Some(listed) = published.at(*address, *time_ns) else { return true };
            let frames = vec![frame_of(jit_name(listed))];
            interner.set_symbol(*location, Symbol { frames, ..Symbol::default() });
            false
        });
    }

    /// What the user should know, as the rest of a sentence about the process.
    pub fn warning(&self) -> Option<String> {
        let hung =
            || "has no names for its compiled code, as its file system gave no answer".into();
        let problem = self.published.as_ref().map_or_else(|| Some(hung()), SymbolFiles::problem);
        problem.filter(|_| self.has_frames)
    }
}

fn jit_location(address: u64) -> Location {
    Location { kind: LocationKind::Jit.into(), address, ..Location::default() }
}

/// Stands for any code of which nothing will be known.
pub fn nameless(interner: &mut Interner) -> LocationId {
    interner.location(jit_location(0))
}

pub fn frame_of(name: String) -> SourceFrame {
    SourceFrame { name, ..SourceFrame::default() }
}
