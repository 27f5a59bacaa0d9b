//! A capture of ten seconds, built wait by wait.

use crate::model::{Filter, Profile, Rules, WaitSite};
use hotwait_capture::schema::*;
use hotwait_capture::{Capture, file_of};
use rustc_hash::FxHashMap;
use std::rc::Rc;

pub const MS: u64 = 1_000_000;
pub const END: u64 = 10_000 * MS;

/// Threads 0 to 7 are those of one process.
pub struct Scene {
    pub chunk: Chunk,
    stacks: FxHashMap<String, u32>,
}

impl Scene {
    pub fn new() -> Self {
        let thread = |at: u32| Thread {
            pid: 100,
            tid: 100 + at,
            serial: 1 + u64::from(at),
            process_name: "shop".into(),
            ..Thread::default()
        };
        let chunk = Chunk {
            recording: Some(Recording {
                has_waits: true,
                has_causes: true,
                has_sockets: true,
                ..Recording::default()
            }),
            end_ns: END,
            modules: vec![Module { path: b"/bin/shop".to_vec(), ..Module::default() }],
            threads: (0..8).map(thread).collect(),
            is_last: true,
            ..Chunk::default()
        };
        Self { chunk, stacks: FxHashMap::default() }
    }

    fn location(&mut self, kind: LocationKind, name: &str) -> u32 {
        let id = self.chunk.locations.len() as u32;
        let (kind, address, name) = (kind.into(), id.into(), name.to_owned());
        self.chunk.locations.push(Location { kind, address, name, ..Location::default() });
        id
    }

    /// Frames from the root. `name_[k]` is the kernel's, and `…` marks an incomplete stack.
    fn stack(&mut self, frames: &str) -> u32 {
        if let Some(id) = self.stacks.get(frames) {
            return *id;
        }
        for (depth, name) in frames.split(';').enumerate() {
            let location = match name.strip_suffix("_[k]") {
                Some(name) => self.location(LocationKind::Kernel, name),
                None if name == "…" => self.location(LocationKind::Incomplete, "too deep"),
                None => self.location(LocationKind::Native, ""),
            };
            let frames = vec![SourceFrame { name: name.to_owned(), ..SourceFrame::default() }];
            self.chunk.symbols.push(Symbol { location, frames, ..Symbol::default() });
            self.chunk.stack_locations.push(location);
            let id = self.chunk.stack_locations.len() as u32;
            self.chunk.stack_parents_back.push(if depth == 0 { id } else { 1 });
        }
        let id = self.chunk.stack_locations.len() as u32;
        *self.stacks.entry(frames.to_owned()).or_insert(id)
    }

    /// The last frame says which call it is.
    pub fn wait(&mut self, thread: u32, frames: &str) -> Wait {
        let (syscall, frames) = match frames.rsplit(';').next() {
            Some("poll") => (7, frames.to_owned()),
            Some("nanosleep") => (35, frames.to_owned()),
            Some("recv") => (45, frames.to_owned()),
            Some("__wait4") => (61, frames.to_owned()),
            Some("read") => (0, format!("{frames};pipe_read_[k]")),
            _ => (202, frames.to_owned()),
        };
        Wait { thread, stack: self.stack(&frames), syscall: Some(syscall), ..Wait::default() }
    }

    pub fn woken(&mut self, thread: u32, frames: &str, waker: u32) -> Wait {
        let waker = Waker { thread: Some(waker), ..Waker::default() };
        Wait { waker: Some(waker), ..self.wait(thread, frames) }
    }

    pub fn interrupted(&mut self, thread: u32, frames: &str, function: &str) -> Wait {
        let stack = self.stack(&format!("{function}_[k];try_to_wake_up_[k]"));
        let waker = Waker { kind: WakerKind::Interrupt.into(), thread: None, stack };
        Wait { waker: Some(waker), ..self.wait(thread, frames) }
    }

    pub fn timed(&mut self, thread: u32, frames: &str) -> Wait {
        self.interrupted(thread, frames, "hrtimer_wakeup")
    }

    pub fn on_socket(&mut self, thread: u32, frames: &str, role: SocketRole, peer: &str) -> Wait {
        let peer = Some(self.location(LocationKind::Peer, peer));
        let socket = Socket { role: role.into(), peer, ..Socket::default() };
        Wait { socket: Some(socket), ..self.interrupted(thread, frames, "sock_def_readable") }
    }

    pub fn once(&mut self, wait: Wait, times_ms: std::ops::Range<u64>) {
        let (start_ns, end_ns) = (times_ms.start * MS, times_ms.end * MS);
        self.chunk.waits.push(Wait { start_ns, length_ns: end_ns - start_ns, ..wait });
    }

    /// In that part of each second.
    pub fn each_second(&mut self, wait: Wait, times_ms: std::ops::Range<u64>) {
        for ms in (0..10).map(|second| second * 1000) {
            self.once(wait, ms + times_ms.start..ms + times_ms.end);
        }
    }

    pub fn forever(&mut self, thread: u32, frames: &str, from_ms: u64) {
        let wait = Wait { is_open: true, ..self.wait(thread, frames) };
        self.once(wait, from_ms..END / MS);
    }

    pub fn profile(&self, filter: Filter) -> Profile {
        thread_local!(static RULES: Rules = Rules::load(None).unwrap());
        let capture = Capture::read(&file_of(std::slice::from_ref(&self.chunk))[..]).unwrap();
        assert_eq!(capture.damage, None);
        Profile::new(capture, filter, RULES.with(Rules::clone)).unwrap()
    }

    /// The distinct ones with this call site.
    pub fn sites(&self, call_site: &str) -> Vec<Rc<WaitSite>> {
        let profile = self.profile(Filter::default());
        let mut sites: Vec<Rc<WaitSite>> = Vec::new();
        for it in profile.all_waits().filter(|it| it.site.call_site == call_site) {
            if !sites.iter().any(|site| Rc::ptr_eq(site, &it.site)) {
                sites.push(it.site);
            }
        }
        sites
    }

    /// `verdict` is `idle`, `stall` or `unsure`.
    #[track_caller]
    pub fn assert(&self, call_site: &str, verdict: &str, words: &str) {
        let sites = self.sites(call_site);
        assert!(!sites.is_empty(), "no wait in {call_site}");
        for site in sites {
            let found = match (site.is_idle, site.reason.starts_with("unsure")) {
                (true, _) => "idle",
                (false, true) => "unsure",
                (false, false) => "stall",
            };
            let reason = &site.reason;
            assert!(found == verdict && reason.contains(words), "{call_site}: {found}, {reason}");
        }
    }
}
