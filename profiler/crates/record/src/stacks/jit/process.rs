//! One process's JIT code. An address that has no name yet gets a location of its own, which is
//! named when the runtime has published it.

use super::asking::Asking;
use crate::catalog::Catalog;
use hotwait_capture::schema::SourceFrame;
use hotwait_runtimes::jit::{
    Caller, Channel, Compiler, Leftovers, Listing, Method, Names, ProcessRoot, Published, Started,
};
use hotwait_sys::clock::now_ns;
use hotwait_sys::files;
use rustc_hash::FxHashMap;
use std::path::Path;

/// More addresses than this share one location, and stay without names.
const MAX_UNNAMED: usize = 1 << 17;
/// Of the reads at the end, each of some megabytes.
const MAX_LAST_LOOKS: usize = 1 << 10;

#[derive(Clone, Copy)]
pub struct Named {
    pub location: u32,
    pub caller: Caller,
}

pub struct Process {
    home: ProcessRoot,
    compiler: Option<&'static dyn Compiler>,
    /// `None` once its file system has hung.
    published: Option<Published>,
    /// `None` for an entry that is no code.
    named: FxHashMap<Listing, Option<Named>>,
    /// By address: its location, and when it was first seen.
    unnamed: FxHashMap<u64, (u32, u64)>,
    has_frames: bool,
    asking: Option<Asking>,
    pub leftovers: Option<Leftovers>,
    noticed_ns: u64,
    may_attach: bool,
    pub sweeps_missed: u32,
}

impl Process {
    pub fn new(home: ProcessRoot, may_attach: bool) -> Self {
        Self {
            published: Some(Published::of(&home)),
            home,
            compiler: None,
            named: FxHashMap::default(),
            unnamed: FxHashMap::default(),
            has_frames: false,
            asking: None,
            leftovers: None,
            noticed_ns: now_ns(),
            may_attach,
            sweeps_missed: 0,
        }
    }

    pub fn pid(&self) -> u32 {
        self.home.pid
    }

    pub fn learn(
        &mut self,
        compiler: Option<&'static dyn Compiler>,
        jitdump: Option<&Path>,
        launched: Option<&ProcessRoot>,
    ) {
        if let Some(compiler) = compiler.filter(|_| self.compiler.is_none()) {
            self.compiler = Some(compiler);
            let started = &self.home.started;
            // One that has lost the settings on its way is like any other that runs already.
            let has_settings = self.home.is_guessed() || compiler.publishes(started);
            if let Some(launched) = launched.filter(|_| has_settings) {
                let is_users = |it: &Started| compiler.publishes(&it.without(compiler.settings()));
                if !is_users(&launched.started) && !is_users(started) {
                    self.take_charge_of_files(compiler);
                }
                let takes_snapshots = compiler.channel() == Channel::Snapshots;
                self.asking = takes_snapshots.then(|| Asking::launched(compiler));
            }
        }
        if let Some(path) = jitdump {
            self.published.iter_mut().for_each(|it| it.add_jitdump(path));
            self.leftovers.iter_mut().for_each(|it| it.jitdump = Some(path.into()));
        }
    }

    fn take_charge_of_files(&mut self, compiler: &dyn Compiler) {
        self.leftovers.get_or_insert_with(|| Leftovers {
            home: self.home.clone(),
            files: compiler.leftovers(self.home.inner_pid),
            jitdump: None,
        });
    }

    pub fn location(&mut self, address: u64, time_ns: u64, catalog: &mut Catalog) -> Option<Named> {
        let is_first = !std::mem::replace(&mut self.has_frames, true);
        if self.published.as_ref()?.may_lack(time_ns) {
            self.look(catalog);
        }
        if is_first && self.may_attach && self.asking.is_none() {
            self.attach();
        }
        self.asking.iter_mut().for_each(Asking::want_news);
        let listing = self.published.as_ref()?.at(address, time_ns)?;
        if let Some(known) = self.named.get(listing) {
            return *known;
        }
        let named = method(self.compiler, listing).map(|it| Named {
            location: catalog.managed(frame_of(it.name), it.is_interpreted),
            caller: it.caller,
        });
        self.named.insert(listing.clone(), named);
        named
    }

    pub fn unnamed(&mut self, address: u64, time_ns: u64, catalog: &mut Catalog) -> u32 {
        if self.unnamed.len() >= MAX_UNNAMED && !self.unnamed.contains_key(&address) {
            return catalog.nameless();
        }
        self.unnamed.entry(address).or_insert_with(|| (catalog.unnamed(address), time_ns)).0
    }

    /// A runtime that has run compiled code is ready to be asked.
    fn attach(&mut self) {
        let Some(compiler) = self.compiler else { return };
        let is_publishing = self.has_names() || compiler.publishes(&self.home.started);
        match compiler.channel() {
            Channel::None => return,
            Channel::Stream if is_publishing => return,
            _ if is_publishing => {}
            _ => self.take_charge_of_files(compiler),
        }
        // An old snapshot may have other code at any address.
        self.published = Some(Published::of(&self.home));
        self.asking.insert(Asking::attached(compiler)).ask_now(&self.home);
    }

    pub fn keep_up(&mut self, catalog: &mut Catalog) {
        let has_answer = self.asking.as_mut().is_some_and(|asking| asking.keep_up(&self.home));
        let may_have_news = |it: &Published| it.is_behind() || it.may_lack(now_ns());
        if has_answer
            || !self.unnamed.is_empty() && self.published.as_ref().is_some_and(may_have_news)
        {
            self.look(catalog);
        }
    }

    pub fn ask_a_last_time(&mut self) {
        if let Some(asking) = self.asking.as_mut().filter(|_| !self.unnamed.is_empty()) {
            asking.ask_now(&self.home);
        }
    }

    pub fn wait_for_answer(&mut self) {
        self.asking.iter_mut().for_each(Asking::wait);
    }

    /// Names all that can still be named.
    pub fn settle(&mut self, catalog: &mut Catalog) {
        self.wait_for_answer();
        for _ in 0..MAX_LAST_LOOKS * usize::from(!self.unnamed.is_empty()) {
            self.look(catalog);
            if !self.published.as_ref().is_some_and(Published::is_behind) {
                break;
            }
        }
    }

    fn look(&mut self, catalog: &mut Catalog) {
        // A snapshot that is half written would lack much.
        if self.asking.as_ref().is_some_and(Asking::is_busy) {
            return;
        }
        let (Some(mut published), home) = (self.published.take(), self.home.clone()) else {
            return;
        };
        self.published = files::with_timeout(files::TIMEOUT, move || {
            published.look(&home);
            published
        });
        let Some(published) = self.published.as_ref().filter(|it| it.has_names()) else { return };
        self.unnamed.retain(|address, (location, time_ns)| {
            let found = published.at(*address, *time_ns).and_then(|it| method(self.compiler, it));
            found.map(|it| catalog.name(*location, frame_of(it.name), it.is_interpreted)).is_none()
        });
    }

    fn has_names(&self) -> bool {
        self.published.as_ref().is_some_and(Published::has_names)
    }

    /// Its runtime's name, and what the user should know of it.
    pub fn finding(&self) -> Option<(&'static str, String)> {
        let hung =
            || "has no names for its compiled code, as its file system gave no answer".into();
        let trouble = self.published.as_ref().map_or_else(|| Some(hung()), Published::trouble);
        let refusal = || {
            let why = self.asking.as_ref()?.refusal(self.has_names())?;
            Some(format!("could not be asked for the names of its code: {why}"))
        };
        let names =
            self.published.as_ref().map_or(Names::None, |it| it.names_since(self.noticed_ns));
        let advice = || self.compiler?.advice(&self.home.started, names);
        let advice = || advice().filter(|_| !self.home.is_guessed());
        let what = trouble.or_else(refusal).or_else(advice).filter(|_| self.has_frames)?;
        Some((self.compiler.map_or("a process", Compiler::name), what))
    }
}

/// Whatever ends the recording, a runtime that was attached to goes on as before.
impl Drop for Process {
    fn drop(&mut self) {
        self.asking.take().into_iter().for_each(|asking| asking.release(&self.home));
    }
}

fn method(compiler: Option<&dyn Compiler>, listing: &Listing) -> Option<Method> {
    compiler.map_or(Some(Method::compiled(&*listing.name)), |it| it.method(listing))
}

pub fn frame_of(name: String) -> SourceFrame {
    SourceFrame { name, ..SourceFrame::default() }
}
