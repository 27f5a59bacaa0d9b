//! Tasks: goroutines, and coroutines that an event loop runs. A parked one holds no thread, so no probe
//! sees it wait. Its runtime's lists are read from outside instead, while the process runs on.

mod batch;
mod bounded;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;

use crate::frame::SourceFrame;
use crate::managed::{AddressSpace, Loaded};
pub use batch::LiveProcess;
pub(crate) use batch::{Batch, bytes, value};
pub(crate) use bounded::Bounded;
use hotwait_common::frame::Incomplete;
use rustc_hash::FxHashSet;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Arc;

/// A deeper stack keeps its innermost frames.
pub(crate) const MAX_FRAMES: usize = 256;
/// A list that is being made or changed looks broken, but not this many times in a row.
pub(crate) const CHECKS: u32 = 32;
const MAX_PLACES: usize = 1 << 12;

/// An error is a clause that says why the tasks can't be read.
pub type Recognized = Result<Arc<dyn Scheduler>, String>;

/// What is known of the file that holds a runtime with tasks.
pub trait Scheduler: Send + Sync {
    /// What it calls its tasks.
    fn name(&self) -> &'static str;
    /// `None` for a fork that only goes on to `exec`.
    fn attach(&self, loaded: Loaded, is_fork: bool) -> Option<Box<dyn TaskList>>;
}

/// An error is a clause that says why its tasks can't be read.
pub fn attach(
    scheduler: &dyn Scheduler,
    loaded: Loaded,
    is_fork: bool,
) -> Result<Option<Box<dyn TaskList>>, String> {
    if LiveProcess(loaded.pid).check().is_err_and(|it| it.kind() == ErrorKind::PermissionDenied) {
        return Err("its memory may not be read without sudo or CAP_SYS_PTRACE".to_owned());
    }
    Ok(scheduler.attach(loaded, is_fork))
}

/// Whether a process has any now, with the same errors.
pub fn are_found(scheduler: &dyn Scheduler, loaded: Loaded) -> Result<bool, String> {
    let Some(mut list) = attach(scheduler, loaded, false)? else { return Ok(false) };
    let mut listings = (0..CHECKS).map(|_| list.list(&LiveProcess(loaded.pid), 1024));
    Ok(listings.find(|it| !it.as_ref().is_ok_and(Vec::is_empty)).transpose()?.is_some())
}

/// One process's tasks.
pub trait TaskList: Send {
    fn traits(&self) -> Traits;
    /// Their addresses, up to so many. An error is a clause that says why they can't be read.
    fn list(&mut self, memory: &dyn AddressSpace, most: usize) -> Result<Vec<u64>, String>;
    /// One for each request. Those in the order of their addresses cost the least.
    fn read(&mut self, memory: &dyn AddressSpace, requests: &[Request]) -> Vec<Reading>;
}

#[derive(Clone, Copy, Default)]
pub struct Traits {
    /// An address is listed once, and then serves one task after another.
    pub lists_once: bool,
    /// It costs far less to see whether a task has changed than to read its stack.
    pub has_cheap_checks: bool,
    /// Nothing says who holds a lock, but a task that stops waiting for one has taken it.
    pub hands_over_locks: bool,
}

#[derive(Clone, Copy)]
pub struct Request {
    pub address: u64,
    /// At its last reading, or 0.
    pub fingerprint: u64,
    /// Its stack then is known.
    pub is_known: bool,
    /// Otherwise its stack is left unread if it has not moved, and many tasks look like it.
    pub is_drawn: bool,
}

pub struct Reading {
    /// Tells the tasks at one address apart.
    pub serial: u64,
    /// It changes whenever the task runs.
    pub fingerprint: u64,
    pub state: State,
    /// Its stack was read only because it was drawn.
    pub is_by_chance: bool,
}

impl Reading {
    pub(crate) fn of(state: State) -> Self {
        Self { serial: 0, fingerprint: 0, state, is_by_chance: false }
    }
}

pub enum State {
    Ended,
    /// It is on a thread, whose own time is recorded; or it is the runtime's own.
    Elsewhere,
    /// It kept changing while it was read.
    Lost,
    /// Parked, at a stack that is known or was left unread.
    Unread,
    Parked(Parked),
}

#[derive(Clone)]
pub struct Parked {
    pub place: Arc<Place>,
    pub awaited: Awaited,
    /// The connection that the task serves.
    pub client: Option<Client>,
    /// The innermost lock that it is known to hold, or 0.
    pub held_lock: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Awaited {
    Other,
    Lock(u64),
    File { descriptor: u32, is_sending: bool },
}

#[derive(Clone, Copy)]
pub enum Client {
    Descriptor(u32),
    /// `None` for one without an address, as on a Unix socket.
    Address(Option<SocketAddr>),
}

#[derive(PartialEq, Eq, Hash)]
pub struct Place {
    /// Leaf first.
    pub frames: Vec<TaskFrame>,
    pub incomplete: Option<Incomplete>,
    pub kind: Kind,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum TaskFrame {
    /// An ELF address in the runtime's file.
    Native(u64),
    Interpreted(SourceFrame),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Runnable,
    Mutex,
    Rwlock,
    Condvar,
    Semaphore,
    Join,
    Sleep,
    /// For a socket, or for a pipe or another file that can be polled.
    File,
    Channel,
    Select,
    Await,
    Gc,
    Other,
}

/// Gives equal places one allocation, so that thousands of like tasks take little memory.
#[derive(Default)]
pub(crate) struct Places(FxHashSet<Arc<Place>>);

impl Places {
    pub fn intern(&mut self, place: Place) -> Arc<Place> {
        if let Some(known) = self.0.get(&place) {
            return Arc::clone(known);
        }
        if self.0.len() >= MAX_PLACES && self.0.len() == self.0.capacity() {
            self.0.retain(|it| Arc::strong_count(it) > 1);
        }
        let place = Arc::new(place);
        self.0.insert(Arc::clone(&place));
        place
    }
}
