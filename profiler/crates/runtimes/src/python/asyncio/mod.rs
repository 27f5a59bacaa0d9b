//! asyncio's tasks, read from outside. uvloop runs the same ones.
//!
//! ```text
//! thread state ─> running loop                 asyncio.tasks ─> set of all tasks (until 3.13)
//!      └─> list of its tasks (since 3.14) ─> task ─> the future that it awaits
//!                                              └─> coroutine: frame, top of its stack ─> coroutine ─> …
//! ```
//!
//! Until 3.10 a coroutine only points to its frame. Without a GIL, each object's header is longer.
//!
//! A chain is believed only if all of its objects are the same when they are read a second time.

mod awaited;
mod chain;
mod layout;
mod listing;
mod objects;

use crate::frame::SourceFrame;
use crate::managed::{AddressSpace, Loaded};
use crate::tasks::{
    Bounded, CHECKS, Parked, Place, Places, Reading, Request, Scheduler, State, TaskFrame,
    TaskList, Traits,
};
use awaited::Inspection;
use chain::{Outcome, Walk};
use hotwait_common::frame::{Incomplete, mix};
use hotwait_sys::procfs;
pub use layout::Layout;
use listing::Listing;
use objects::Objects;
use std::time::{Duration, Instant};

const ATTEMPTS: usize = 3;
/// For each task, at most.
const BYTES_TO_LIST: usize = 512;
const BYTES_TO_READ: usize = 256 << 10;
/// Threads are searched for new loops this often, while some loop runs.
const LOOPS_KEPT: Duration = Duration::from_millis(20);
/// Classes and code are seldom freed, and their addresses then go to others.
const CACHES_KEPT: Duration = Duration::from_secs(30);

impl Scheduler for Layout {
    fn name(&self) -> &'static str {
        "asyncio tasks"
    }

    fn attach(&self, Loaded { pid, load_bias }: Loaded, _: bool) -> Option<Box<dyn TaskList>> {
        let pids = procfs::status_field(pid, "NSpid");
        let inner_pid =
            pids.and_then(|it| it.split_whitespace().last()?.parse().ok()).unwrap_or(pid);
        Some(Box::new(Asyncio {
            listing: Listing::new(self.python.interpreters.wrapping_add(load_bias), inner_pid),
            objects: Objects::new(*self),
            places: Places::default(),
            searched: Instant::now(),
            cached: Instant::now(),
            failed_checks: 0,
            is_unlike: false,
        }))
    }
}

struct Asyncio {
    listing: Listing,
    objects: Objects,
    places: Places,
    searched: Instant,
    cached: Instant,
    failed_checks: u32,
    is_unlike: bool,
}

impl TaskList for Asyncio {
    fn traits(&self) -> Traits {
        Traits::default()
    }

    fn list(&mut self, memory: &dyn AddressSpace, most: usize) -> Result<Vec<u64>, String> {
        let memory = &Bounded::new(memory, most.saturating_mul(BYTES_TO_LIST));
        if self.cached.elapsed() > CACHES_KEPT || self.objects.is_full() {
            (self.objects, self.cached) = (Objects::new(self.objects.layout), Instant::now());
        }
        if self.listing.loops.is_empty()
            || self.failed_checks > 0
            || self.searched.elapsed() > LOOPS_KEPT
        {
            self.listing.find_loops(memory, &mut self.objects);
            self.searched = Instant::now();
        }
        let version = self.objects.layout.version();
        if !self.objects.layout.has_known_tasks() && !self.listing.loops.is_empty() {
            return Err(format!(
                "hotwait can't read the asyncio tasks of free-threaded Python 3.{version}"
            ));
        }
        let tasks = self.listing.tasks(memory, &mut self.objects, most);
        self.failed_checks = if tasks.is_some() { 0 } else { self.failed_checks + 1 };
        if self.is_unlike || self.failed_checks >= CHECKS {
            return Err(format!(
                "its asyncio tasks are not laid out as those of Python 3.{version} should be"
            ));
        }
        Ok(tasks.unwrap_or_default())
    }

    fn read(&mut self, memory: &dyn AddressSpace, requests: &[Request]) -> Vec<Reading> {
        let memory = &Bounded::new(memory, requests.len() * BYTES_TO_READ);
        let mut readings = Vec::from_iter(requests.iter().map(|_| Reading::of(State::Lost)));
        let loops = Vec::from_iter(self.listing.loops.iter().map(|it| it.address));
        let mut left = Vec::from_iter(0..requests.len());
        for _ in 0..ATTEMPTS {
            let tasks = Vec::from_iter(left.iter().map(|nth| requests[*nth].address));
            let mut walks = chain::walk_all(memory, &mut self.objects, &loops, &tasks);
            let mut new = Vec::new();
            for (nth, walk) in left.iter().zip(&mut walks) {
                readings[*nth] = self.reading(memory, walk, &requests[*nth]);
                new.extend(matches!(readings[*nth].state, State::Parked(_)).then_some(walk));
            }
            chain::verify(memory, &mut new);
            let torn = left.iter().zip(&walks).filter(|it| it.1.outcome == Outcome::Torn);
            left = torn.map(|it| *it.0).collect();
        }
        left.into_iter().for_each(|nth| readings[nth] = Reading::of(State::Lost));
        readings
    }
}

impl Asyncio {
    fn reading(&mut self, memory: &dyn AddressSpace, walk: &Walk, request: &Request) -> Reading {
        let fingerprint = mix(walk.fingerprint, walk.is_runnable.into());
        self.is_unlike |= walk.outcome == Outcome::Unlike;
        let state = match walk.outcome {
            Outcome::Ended => return Reading::of(State::Ended),
            Outcome::Torn | Outcome::Unlike => State::Lost,
            Outcome::Elsewhere => State::Elsewhere,
            Outcome::Parked if request.is_known && fingerprint == request.fingerprint => {
                State::Unread
            }
            Outcome::Parked => State::Parked(self.describe(memory, walk)),
        };
        Reading { serial: walk.serial, fingerprint, ..Reading::of(state) }
    }

    fn describe(&mut self, space: &dyn AddressSpace, walk: &Walk) -> Parked {
        let mut inspection = Inspection { space, objects: &mut self.objects };
        let (kind, awaited) = inspection.awaited(walk);
        let opaque = walk
            .opaque
            .iter()
            .map(|it| SourceFrame { name: format!("[{}]", it.name()), ..SourceFrame::default() });
        let frames = walk.frames.iter().rev().map(|it| it.function.code.frame_at(it.instruction));
        // A chain is walked from its root, so it is the leaf that a deep one lacks.
        let cut = walk.is_cut.then(|| SourceFrame {
            name: format!("[incomplete: {}]", Incomplete::TooDeep.label()),
            ..SourceFrame::default()
        });
        let frames =
            cut.into_iter().chain(opaque).chain(frames).map(TaskFrame::Interpreted).collect();
        Parked {
            client: inspection.client(walk),
            held_lock: inspection.held_lock(walk, awaited).unwrap_or(0),
            place: self.places.intern(Place { frames, incomplete: None, kind }),
            awaited,
        }
    }
}

/// For the fuzzer: one whose offsets are small numbers.
#[cfg(any(test, fuzzing))]
pub fn arbitrary(number: &mut dyn FnMut() -> u16) -> Option<Box<dyn TaskList>> {
    let mut table = Vec::from_iter((0..128).map(|_| u64::from(number())));
    table[0] = u64::from_le_bytes(*b"xdebugpy");
    let table = bytemuck::cast_slice(&table);
    let python = super::layouts::Layout::of(9 + (number() % 7) as u8, number().into(), table)?;
    let is_free_threaded = python.minor_version >= 13 && number() % 2 == 1;
    let object_type = 8 + u32::from(is_free_threaded) * layout::FREE_THREADED_EXTRA as u32;
    Layout::of(super::layouts::Layout { object_type, ..python }, table)?
        .attach(Loaded::default(), false)
}
