//! One process's JIT code. An address that has no name yet gets a location of its own, which is
//! named when the runtime has published it.

use super::requests::SymbolRequest;
use hotwait_capture::schema::{Location, LocationKind, SourceFrame, Symbol};
use hotwait_capture::{Interner, LocationId};
use hotwait_runtimes::jit::{
    Caller, Compiler, Invocation, JitSymbol, Method, ProcessRoot, SymbolFiles, TempFiles,
};
use hotwait_sys::clock::now_ns;
use hotwait_sys::files;
use rustc_hash::FxHashMap;
use std::path::Path;

/// More addresses than this share one location, and stay without names.
const MAX_UNNAMED: usize = 1 << 17;
/// Of the reads at the end, each of some megabytes.
const MAX_LAST_READS: usize = 1 << 10;

#[derive(Clone, Copy)]
pub struct JitLocation {
    pub location: LocationId,
    pub caller: Caller,
}

pub struct JitProcess {
    root: ProcessRoot,
    compiler: Option<&'static dyn Compiler>,
    /// `None` once its file system has hung.
    published: Option<SymbolFiles>,
    /// `None` for an entry that is no code.
    named: FxHashMap<JitSymbol, Option<JitLocation>>,
    /// By address: its location, and when it was first seen.
    unnamed: FxHashMap<u64, (LocationId, u64)>,
    has_frames: bool,
    request: Option<SymbolRequest>,
    pub temp_files: Option<TempFiles>,
    may_attach: bool,
    pub sweeps_missed: u32,
}

impl JitProcess {
    pub fn new(root: ProcessRoot, may_attach: bool) -> Self {
        Self {
            published: Some(SymbolFiles::of(&root)),
            root,
            compiler: None,
            named: FxHashMap::default(),
            unnamed: FxHashMap::default(),
            has_frames: false,
            request: None,
            temp_files: None,
            may_attach,
            sweeps_missed: 0,
        }
    }

    pub fn pid(&self) -> u32 {
        self.root.pid
    }

    pub fn update(
        &mut self,
        compiler: Option<&'static dyn Compiler>,
        jitdump: Option<&Path>,
        launched: Option<&ProcessRoot>,
    ) {
        if let Some(compiler) = compiler.filter(|_| self.compiler.is_none()) {
            self.compiler = Some(compiler);
            let invocation = &self.root.invocation;
            // One that has lost the settings on its way is like any other that runs already.
            let has_settings = self.root.is_guessed() || compiler.publishes(invocation);
            if let Some(launched) = launched.filter(|_| has_settings) {
                let is_users =
                    |it: &Invocation| compiler.publishes(&it.without(compiler.settings()));
                if !is_users(&launched.invocation) && !is_users(invocation) {
                    self.clean_up_later(compiler);
                }
            }
        }
        if let Some(path) = jitdump {
            self.published.iter_mut().for_each(|it| it.add_jitdump(path));
            self.temp_files.iter_mut().for_each(|it| it.jitdump = Some(path.into()));
        }
    }

    fn clean_up_later(&mut self, compiler: &dyn Compiler) {
        self.temp_files.get_or_insert_with(|| TempFiles {
            process: self.root.clone(),
            files: compiler.temp_files(self.root.inner_pid),
            jitdump: None,
        });
    }

    pub fn location(
        &mut self,
        address: u64,
        time_ns: u64,
        interner: &mut Interner,
    ) -> Option<JitLocation> {
        let is_first = !std::mem::replace(&mut self.has_frames, true);
        if self.published.as_ref()?.may_lack(time_ns) {
            self.read_symbols(interner);
        }
        if is_first && self.may_attach {
            self.attach();
        }
        let listing = self.published.as_ref()?.at(address, time_ns)?;
        if let Some(known) = self.named.get(listing) {
            return *known;
        }
        let named = method(self.compiler, listing).map(|it| JitLocation {
            location: interner.function(frame_of(it.name), false),
            caller: it.caller,
        });
        self.named.insert(listing.clone(), named);
        named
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

    /// A runtime that has run compiled code is ready to be asked.
    fn attach(&mut self) {
        let Some(compiler) = self.compiler else { return };
        if !self.has_names() && !compiler.publishes(&self.root.invocation) {
            self.clean_up_later(compiler);
            self.published = Some(SymbolFiles::of(&self.root));
            self.request = Some(SymbolRequest::send(compiler, &self.root));
        }
    }

    pub fn poll(&mut self, interner: &mut Interner) {
        let has_answer = self.request.as_mut().is_some_and(SymbolRequest::poll);
        let may_have_news = |it: &SymbolFiles| it.is_behind() || it.may_lack(now_ns());
        if has_answer
            || !self.unnamed.is_empty() && self.published.as_ref().is_some_and(may_have_news)
        {
            self.read_symbols(interner);
        }
    }

    pub fn wait_for_response(&mut self) {
        self.request.iter_mut().for_each(SymbolRequest::wait);
    }

    /// Names all that can still be named.
    pub fn resolve_remaining(&mut self, interner: &mut Interner) {
        self.wait_for_response();
        for _ in 0..MAX_LAST_READS * usize::from(!self.unnamed.is_empty()) {
            self.read_symbols(interner);
            if !self.published.as_ref().is_some_and(SymbolFiles::is_behind) {
                break;
            }
        }
    }

    fn read_symbols(&mut self, interner: &mut Interner) {
        // Until it has answered, its files lack much of the code that it has.
        if self.request.as_ref().is_some_and(SymbolRequest::is_pending) {
            return;
        }
        let (Some(mut published), root) = (self.published.take(), self.root.clone()) else {
            return;
        };
        self.published = files::with_timeout(files::TIMEOUT, move || {
            published.poll(&root);
            published
        });
        let Some(published) = self.published.as_ref().filter(|it| it.has_names()) else { return };
        self.unnamed.retain(|address, (location, time_ns)| {
            let found = published.at(*address, *time_ns).and_then(|it| method(self.compiler, it));
            let Some(Method { name, .. }) = found else { return true };
            let frames = vec![frame_of(name)];
            interner.set_symbol(*location, Symbol { frames, ..Symbol::default() });
            false
        });
    }

    fn has_names(&self) -> bool {
        self.published.as_ref().is_some_and(SymbolFiles::has_names)
    }

    /// Its runtime's name, and what the user should know of it.
    pub fn warning(&self) -> Option<(&'static str, String)> {
        let hung =
            || "has no names for its compiled code, as its file system gave no answer".into();
        let problem = self.published.as_ref().map_or_else(|| Some(hung()), SymbolFiles::problem);
        let refusal = || {
            let why = self.request.as_ref()?.refusal.as_ref()?;
            Some(format!("could not be asked for the names of its code: {why}"))
        };
        let advice = || Some(self.compiler?.advice().to_owned());
        let advice = || advice().filter(|_| !self.has_names() && !self.root.is_guessed());
        let what = problem.or_else(refusal).or_else(advice).filter(|_| self.has_frames)?;
        Some((self.compiler.map_or("a process", Compiler::name), what))
    }
}

/// Whatever ends the recording, a runtime that was attached to goes on as before.
impl Drop for JitProcess {
    fn drop(&mut self) {
        self.request.take().into_iter().for_each(|request| request.release(&self.root));
    }
}

fn method(compiler: Option<&dyn Compiler>, listing: &JitSymbol) -> Option<Method> {
    compiler.map_or(Some(Method::compiled(&*listing.name)), |it| it.method(listing))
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
