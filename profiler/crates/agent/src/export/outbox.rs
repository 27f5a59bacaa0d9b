//! What the agent's thread and one receiver's sender share: the queue, the counts, and what the
//! user has been told.

use super::protocol::Protocol;
use super::queue::Queue;
use super::receiver::Receiver;
use hotwait_text::{counted, say, size, thousands, warn};
use std::fmt::Write;
use std::path::PathBuf;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{io, mem};

#[derive(Clone, Debug)]
pub struct Counts {
    /// `otlp` or `pyroscope`.
    pub protocol: &'static str,
    pub sent: u64,
    pub queued: u64,
    pub queued_bytes: u64,
    /// Requests by cause, with the zeros.
    pub dropped: Vec<(&'static str, u64)>,
    /// Those that a receiver turned down in requests that it took.
    pub rejected_profiles: u64,
    /// The last request failed, or the last batch could not be queued.
    pub is_failing: bool,
}

/// Why a request was dropped.
#[derive(Clone, Copy)]
pub enum DropCause {
    QueueFull,
    Unwritable,
    Damaged,
    TooLarge,
    OverQuota,
    RateLimited,
    Refused,
}

/// In the order of [`DropCause`].
const CAUSES: [&str; 7] =
    ["queue_full", "unwritable", "damaged", "too_large", "over_quota", "rate_limited", "refused"];

/// What becomes of a batch that the sender took.
pub enum Outcome {
    Sent { rejected_profiles: u64 },
    Kept,
    Halved([Vec<u8>; 2]),
    Dropped(DropCause),
}

/// How a receiver fares. The user is told when that changes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Health {
    Healthy,
    /// It takes requests, with a warning or not all of their profiles.
    Degraded {
        rejects: bool,
    },
    Unreachable,
    Failing {
        status: u16,
        drops: bool,
    },
}

pub struct Outbox {
    protocol: Protocol,
    /// For people.
    title: String,
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    queue: Queue,
    /// The sender's batch. If the bound takes its file, only its outcome shows whether it was lost.
    taken: Option<String>,
    sent: u64,
    rejected_profiles: u64,
    dropped: [u64; CAUSES.len()],
    /// By cause: whether the user has been told, since the trouble began.
    is_told: [bool; CAUSES.len()],
    health: Health,
    cannot_queue: bool,
    is_hurried: bool,
    is_closed: bool,
}

impl Outbox {
    pub fn new(protocol: Protocol, receiver: &Receiver, queue: Queue) -> Self {
        let state = State {
            queue,
            taken: None,
            sent: 0,
            rejected_profiles: 0,
            dropped: Default::default(),
            is_told: Default::default(),
            health: Health::Healthy,
            cannot_queue: false,
            is_hurried: false,
            is_closed: false,
        };
        let title = format!("{} at {receiver}", protocol.name());
        let outbox = Self { protocol, title, state: Mutex::new(state), changed: Condvar::new() };
        outbox.make_room(&mut outbox.lock(), 0);
        outbox
    }

    pub fn push(&self, packed: &[u8]) {
        let (mut state, bytes) = (self.lock(), packed.len() as u64);
        state.cannot_queue = true;
        if !state.queue.could_hold(bytes) {
            let why = format!("has no room for a batch of {}. Give it more disk", size(bytes));
            return self.lose(&mut state, DropCause::QueueFull, &why);
        }
        self.make_room(&mut state, bytes);
        match state.queue.push(packed) {
            Ok(()) => {
                (state.cannot_queue, state.is_told[DropCause::Unwritable as usize]) = (false, false)
            }
            Err(error) => self.lose_unwritten(&mut state, &error),
        }
        self.changed.notify_all();
    }

    /// Waits for a batch, and gives the oldest one's file. `None` once the outbox is closed.
    pub fn take(&self) -> Option<PathBuf> {
        let state = self.changed.wait_while(self.lock(), |it| !it.is_closed && it.queue.len() == 0);
        let mut state = state.unwrap_or_else(PoisonError::into_inner);
        let name = state.queue.oldest().filter(|_| !state.is_closed)?.to_owned();
        let path = state.queue.path_of(&name);
        state.taken = Some(name);
        Some(path)
    }

    pub fn settle(&self, outcome: Outcome) {
        let mut state = self.lock();
        let Some(name) = state.taken.take() else { return };
        match outcome {
            Outcome::Kept | Outcome::Halved(_) | Outcome::Dropped(DropCause::Damaged)
                if !state.queue.contains(&name) =>
            {
                self.lose_oldest(&mut state);
            }
            Outcome::Kept => {}
            Outcome::Halved(halves) => match state.queue.replace(&name, &halves) {
                Ok(()) => self.make_room(&mut state, 0),
                Err(error) => self.lose_unwritten(&mut state, &error),
            },
            Outcome::Sent { rejected_profiles } => {
                state.queue.remove(&name);
                state.sent += 1;
                state.rejected_profiles = state.rejected_profiles.saturating_add(rejected_profiles);
                if state.queue.len() == 0 && !state.cannot_queue {
                    state.is_told = Default::default();
                }
            }
            Outcome::Dropped(DropCause::Damaged) => {
                state.queue.remove(&name);
                self.lose(
                    &mut state,
                    DropCause::Damaged,
                    "had a torn or damaged file, which is dropped",
                );
            }
            Outcome::Dropped(cause) => {
                state.queue.remove(&name);
                state.dropped[cause as usize] += 1;
            }
        }
        self.changed.notify_all();
    }

    /// `news` follows the receiver's name, and is printed if its health has changed.
    pub fn report(&self, health: Health, news: &str) {
        if mem::replace(&mut self.lock().health, health) != health {
            let line = format!("{} {news}", self.title);
            if health == Health::Healthy { say(line) } else { warn(line) }
        }
    }

    /// Waits as long as the receiver asked, and then for `backoff` unless the run is ending.
    pub fn pause(&self, asked: Duration, backoff: Duration) {
        drop(self.changed.wait_timeout_while(self.lock(), asked, |it| !it.is_closed));
        drop(self.changed.wait_timeout_while(self.lock(), backoff, |it| {
            !it.is_closed && !mem::take(&mut it.is_hurried)
        }));
    }

    /// Cuts one backoff short.
    pub fn hurry(&self) {
        self.lock().is_hurried = true;
        self.changed.notify_all();
    }

    pub fn wait_until_empty(&self, timeout: Duration) {
        drop(self.changed.wait_timeout_while(self.lock(), timeout, |it| it.waiting() > 0));
    }

    pub fn close(&self) {
        self.lock().is_closed = true;
        self.changed.notify_all();
    }

    pub fn counts(&self) -> Counts {
        let state = self.lock();
        Counts {
            protocol: self.protocol.name(),
            sent: state.sent,
            queued: state.waiting(),
            queued_bytes: state.queue.bytes(),
            dropped: CAUSES.into_iter().zip(state.dropped).collect(),
            rejected_profiles: state.rejected_profiles,
            is_failing: state.cannot_queue
                || matches!(state.health, Health::Unreachable | Health::Failing { .. }),
        }
    }

    pub fn say_totals(&self) {
        let Counts { sent, queued, queued_bytes, dropped, rejected_profiles, .. } = self.counts();
        let mut line = format!("{}: {} sent", self.title, counted(sent, "request"));
        if queued > 0 {
            let (queued, bytes) = (thousands(queued), size(queued_bytes));
            let _ = write!(line, ", {queued} ({bytes}) queued for the next start");
        }
        for (cause, count) in dropped.into_iter().filter(|(_, count)| *count > 0) {
            let _ = write!(line, ", {} dropped ({cause})", thousands(count));
        }
        if rejected_profiles > 0 {
            let _ = write!(line, ", {} rejected", counted(rejected_profiles, "profile"));
        }
        say(line);
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn make_room(&self, state: &mut State, bytes: u64) {
        for name in state.queue.make_room(bytes) {
            if state.taken != Some(name) {
                self.lose_oldest(state);
            }
        }
    }

    fn lose_oldest(&self, state: &mut State) {
        let why =
            "is full, so its oldest profiles are dropped. Check the receiver, or give it more disk";
        self.lose(state, DropCause::QueueFull, why);
    }

    fn lose_unwritten(&self, state: &mut State, error: &io::Error) {
        let why = format!("can't be written, so profiles are dropped: {error}. Check its disk");
        self.lose(state, DropCause::Unwritable, &why);
    }

    fn lose(&self, state: &mut State, cause: DropCause, why: &str) {
        state.dropped[cause as usize] += 1;
        if !mem::replace(&mut state.is_told[cause as usize], true) {
            warn(format_args!("the queue for {} {why}", self.title));
        }
    }
}

impl State {
    fn waiting(&self) -> u64 {
        let has_no_file = self.taken.as_ref().is_some_and(|name| !self.queue.contains(name));
        self.queue.len() + u64::from(has_no_file)
    }
}
