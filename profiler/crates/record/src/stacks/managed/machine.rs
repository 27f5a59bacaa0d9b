//! One process's virtual machine. Its memory may be a file's on a file system that hangs, so another
//! thread reads it.

use crate::stacks::AFTER_FAILURE;
use hotwait_common::managed::ManagedFrame;
use hotwait_common::runtimes::RuntimeInfo;
use hotwait_runtimes::managed::{
    Attachment, Inspector, Loaded, RemoteMemory, Resolution, VirtualMachine, resolve_all,
};
use hotwait_sys::files::TimeoutThread;
use std::cell::Cell;
use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A machine that has made room for code is about to run some, within this time.
const START_NS: u64 = 2_000_000_000;
/// Otherwise it may be only a library that some program has loaded, and is looked at this seldom.
const RETRY_NS: u64 = 2_000_000_000;
/// A machine fails its checks when so many frames in a row have no names, while it lives.
const MAX_FAILURES: u32 = 256;
/// Only a huge script takes this long. Such reads may hold up the recording for the first time here, and
/// then for one part of it in the second.
const SLOW_READ: Duration = Duration::from_millis(100);
const SLOW_READS: (Duration, u32) = (Duration::from_secs(10), 10);

enum State {
    /// With the end of its start, once that has begun.
    NotStarted {
        tried_ns: Option<u64>,
        starts_by_ns: Option<u64>,
    },
    Ready(Box<dyn Inspector>),
    /// The rest of a sentence about the process.
    Unreadable(String),
    /// The same, for what may pass; and since when.
    Failed(String, Instant),
    Ended,
}

pub struct Machine {
    pub kind: Arc<dyn VirtualMachine>,
    pub memory: GuardedMemory,
    loaded: Loaded,
    state: State,
    failures: u32,
    pub sweeps_missed: u32,
}

pub struct GuardedMemory {
    file: Option<Arc<File>>,
    reader: Rc<TimeoutThread>,
    opened: Instant,
    slow_reads: Cell<Duration>,
    has_hung: Cell<bool>,
}

impl GuardedMemory {
    pub fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&File) -> T + Send + 'static,
    ) -> Option<T> {
        let file = self.file.clone().filter(|_| !self.has_hung.get())?;
        let (started, done) = (Instant::now(), self.reader.run(move || work(&file)));
        if started.elapsed() > SLOW_READ {
            self.slow_reads.set(self.slow_reads.get() + started.elapsed());
        }
        let (first, part) = SLOW_READS;
        self.has_hung
            .set(done.is_none() || self.slow_reads.get() > first + self.opened.elapsed() / part);
        done
    }

    /// Nothing can be read from a process that has ended, but there is no error either.
    fn is_alive(&self) -> bool {
        self.file.as_ref().is_some_and(|file| file.read_at(&mut [0], 0).is_err())
    }
}

impl Machine {
    pub fn new(
        pid: u32,
        (kind, load_bias): (Arc<dyn VirtualMachine>, u64),
        reader: Rc<TimeoutThread>,
    ) -> Self {
        let file = File::open(format!("/proc/{pid}/mem"));
        let state = match &file {
            Ok(_) => State::NotStarted { tried_ns: None, starts_by_ns: None },
            Err(error) if error.kind() == ErrorKind::PermissionDenied => State::Unreadable(
                "has only native frames, as its memory may not be read: run with sudo, or with \
                 CAP_SYS_PTRACE"
                    .into(),
            ),
            Err(_) => State::Ended,
        };
        let memory = GuardedMemory {
            file: file.ok().map(Arc::new),
            reader,
            opened: Instant::now(),
            slow_reads: Cell::default(),
            has_hung: false.into(),
        };
        Self {
            kind,
            memory,
            loaded: Loaded { pid, load_bias },
            state,
            failures: 0,
            sweeps_missed: 0,
        }
    }

    /// Call this when it has room for code.
    pub fn expect_start(&mut self, now_ns: u64) {
        if let State::NotStarted { starts_by_ns, .. } = &mut self.state {
            starts_by_ns.get_or_insert(now_ns + START_NS);
        }
    }

    /// Returns whether it has tried.
    pub fn attach_if_due(&mut self, now_ns: u64) -> bool {
        let State::NotStarted { tried_ns, starts_by_ns } = self.state else { return false };
        if !self.is_starting() && tried_ns.is_some_and(|it| now_ns < it + RETRY_NS) {
            return false;
        }
        let (kind, loaded) = (Arc::clone(&self.kind), self.loaded);
        self.state =
            match self.memory.with(move |file| kind.attach(&RemoteMemory::of(file), loaded)) {
                _ if !self.memory.is_alive() => State::Ended,
                Some(Attachment::Ready(inspector)) => State::Ready(inspector),
                Some(Attachment::NotStarted) => {
                    State::NotStarted { tried_ns: Some(now_ns), starts_by_ns }
                }
                Some(Attachment::Unsupported(what)) => {
                    State::Unreadable(format!("is {what}, so it has only native frames"))
                }
                None => hung(),
            };
        true
    }

    pub fn is_starting(&self) -> bool {
        matches!(self.state, State::NotStarted { tried_ns, starts_by_ns } if tried_ns < starts_by_ns)
    }

    pub fn inspector(&self) -> Option<&dyn Inspector> {
        if let State::Ready(inspector) = &self.state { Some(&**inspector) } else { None }
    }

    pub fn info(&self) -> Option<RuntimeInfo> {
        Some(self.inspector()?.info())
    }

    pub fn problem(&self) -> Option<&str> {
        match &self.state {
            State::Unreadable(what) | State::Failed(what, _) => Some(what),
            _ => None,
        }
    }

    /// A process may only have been stalled, as in swap.
    pub fn try_again_if_due(&mut self) {
        if matches!(self.state, State::Failed(_, since) if since.elapsed() >= AFTER_FAILURE) {
            (self.state, self.failures) =
                (State::NotStarted { tried_ns: Some(0), starts_by_ns: None }, 0);
            self.memory.has_hung.set(false);
        }
    }

    /// Gives none at all once it can't be read.
    pub fn resolve(&mut self, frames: Vec<ManagedFrame>) -> Vec<Option<Resolution>> {
        let mut inspector = match std::mem::replace(&mut self.state, hung()) {
            State::Ready(inspector) => inspector,
            other => {
                self.state = other;
                return Vec::new();
            }
        };
        let work = move |file: &File| (resolve_all(&mut *inspector, file, &frames), inspector);
        let Some((found, inspector)) = self.memory.with(work) else { return Vec::new() };
        for it in &found {
            self.failures = if it.is_some() { 0 } else { self.failures.saturating_add(1) };
        }
        self.state = if self.failures >= MAX_FAILURES && self.memory.is_alive() {
            let what = format!(
                "has only native frames, as its memory is not laid out as that of {} should be",
                inspector.version()
            );
            State::Failed(what, Instant::now())
        } else {
            State::Ready(inspector)
        };
        found
    }
}

fn hung() -> State {
    State::Failed(
        "has only native frames, as its memory could not be read in time".into(),
        Instant::now(),
    )
}
