//! One process's tasks: listing them, and reading those that are due.

mod locks;
mod waits;

use super::budget::Average;
use super::chains::Seen;
use super::holders::Holders;
use super::pace::{SECOND, TICK_NS, Tick};
use super::schedule::{STACK_UNITS, Schedule, Stratum, window_for};
use super::tally::Tally;
use super::task::Task;
use crate::bpf::socket_query::SocketQuery;
use hotwait_common::frame::ModuleId;
use hotwait_runtimes::tasks::{LiveProcess, Reading, Request, State, TaskList, Traits};
use hotwait_sys::clock::thread_cpu_ns;
use locks::awaited_lock;
use rustc_hash::FxHashMap;
use std::ops::Range;

pub const MAX_TASKS: usize = 1 << 20;
const READ_AT_ONCE: usize = 128;
/// More new tasks than this in one listing are a crowd, and are first only checked for change.
const FEW_NEW: usize = 32;
/// It takes two readings to find the tasks that move, so a crowd's first two come this many times sooner.
const HASTE: Tick = 4;
/// So many stacks are read whatever they cost.
const FEW_UNREAD: usize = 256;
/// A process that has had no task for this long is looked at only now and then.
const DORMANT_AFTER: Tick = 3 * SECOND;
const DORMANT_INTERVAL: Tick = 64;

/// What all processes share at one instant.
pub struct Instant<'a> {
    /// The stride that it stands for.
    pub ticks: Range<Tick>,
    pub time_ns: u64,
    pub sockets: Option<&'a SocketQuery>,
}

impl Instant<'_> {
    fn stride(&self) -> Tick {
        self.ticks.end - self.ticks.start
    }
}

pub struct Process {
    pub memory: LiveProcess,
    /// The kernel's address of its first thread.
    pub leader: u64,
    module: ModuleId,
    list: Box<dyn TaskList>,
    traits: Traits,
    tasks: Vec<Task>,
    /// Where addresses are listed again and again: the number of each, and the numbers that are unused.
    numbers: FxHashMap<u64, u32>,
    unused: Vec<u32>,
    /// Listed, and not yet planned.
    new: Vec<u32>,
    schedule: Schedule,
    /// The ticks from which the next listing counts, and from which it has had no task.
    listed_until: Option<Tick>,
    empty_since: Tick,
    next_listing: Tick,
    listing_interval: Tick,
    listing_ns: Average,
    ns_per_unit: Average,
    /// The tasks that lack a stack, and what reading those may take in a tick.
    unread: usize,
    units_for_unread: f64,
    holders: Holders,
    pub tally: Tally,
    pub lost_ns: u64,
}

impl Process {
    pub fn new(
        pid: u32,
        leader: u64,
        module: ModuleId,
        list: Box<dyn TaskList>,
        from: Tick,
        seed: u64,
    ) -> Self {
        let traits = list.traits();
        let (units, ns_per_unit) =
            if traits.has_cheap_checks { (1.0, 250.0) } else { (STACK_UNITS, 1000.0) };
        Self {
            memory: LiveProcess(pid),
            leader,
            module,
            list,
            traits,
            tasks: Vec::new(),
            numbers: FxHashMap::default(),
            unused: Vec::new(),
            new: Vec::new(),
            schedule: Schedule::new(units, seed),
            listed_until: None,
            empty_since: from,
            next_listing: from,
            listing_interval: 1,
            listing_ns: Average(0.0),
            ns_per_unit: Average(ns_per_unit),
            unread: 0,
            units_for_unread: 0.0,
            holders: Holders::default(),
            tally: Tally::default(),
            lost_ns: 0,
        }
    }

    pub fn task_count(&self) -> usize {
        self.tasks.len() - self.unused.len()
    }

    pub fn next_due(&self) -> Tick {
        self.schedule.next_due().map_or(self.next_listing, |it| it.min(self.next_listing))
    }

    /// What it would take to do each of its jobs at every instant.
    pub fn demands_ns(&self) -> impl Iterator<Item = f64> {
        let units = self.schedule.passes().into_iter().chain([self.unread as f64 * STACK_UNITS]);
        units.map(|it| it * self.ns_per_unit.0).chain([self.listing_ns.0])
    }

    /// Each job may take `share_ns` in a tick.
    pub fn fit(&mut self, share_ns: f64, stride: Tick) {
        self.units_for_unread = share_ns / self.ns_per_unit.0;
        self.listing_interval = window_for(self.listing_ns.0 / share_ns, stride);
        self.schedule.fit(self.units_for_unread, stride, self.listing_interval);
    }

    /// Returns whether a crowd has come. An error is a clause that says why its tasks can't be read.
    pub fn list_if_due(&mut self, ticks: &Range<Tick>) -> Result<bool, String> {
        if ticks.end <= self.next_listing {
            return Ok(false);
        }
        let started_ns = thread_cpu_ns();
        let mut addresses = self.list.list(&self.memory, MAX_TASKS)?;
        addresses.retain(|it| !self.numbers.contains_key(it));
        addresses.truncate(MAX_TASKS - self.task_count());
        let is_crowd = addresses.len() > FEW_NEW;
        // Only a crowd that will not be listed again costs more than the next listing will.
        if !is_crowd || !self.traits.lists_once && self.listed_until.is_some() {
            self.listing_ns.add((thread_cpu_ns() - started_ns) as f64, 1.0, 8.0);
        }
        let born = self.listed_until.filter(|_| !is_crowd).map(|_| ticks.start);
        // Each stands also for those that have come and gone since the last listing.
        let from = self.listed_until.map_or(ticks.start, |it| it.min(ticks.start));
        self.tasks.reserve(addresses.len());
        addresses.into_iter().for_each(|it| self.add(Task::new(it, from, born)));
        if self.task_count() > 0 {
            self.empty_since = ticks.end;
        }
        let is_dormant = ticks.start > self.empty_since + DORMANT_AFTER;
        let interval = self.listing_interval.max(if is_dormant { DORMANT_INTERVAL } else { 0 });
        (self.listed_until, self.next_listing) =
            (Some(ticks.end), self.schedule.next_shared_tick(ticks.end, interval));
        Ok(is_crowd)
    }

    /// Adds those that may be part of a chain to `seen`.
    pub fn read_due(&mut self, instant: &Instant, seen: &mut Vec<Seen>) {
        for number in std::mem::take(&mut self.new) {
            self.plan(number, instant);
        }
        let mut due = self.schedule.take_due(instant.ticks.end);
        if due.is_empty() {
            return;
        }
        let (started_ns, first_seen) = (thread_cpu_ns(), seen.len());
        due.sort_by_key(|it| self.tasks[*it as usize].address);
        let chance = self.chance_of_stack(&due, instant);
        let (mut units, mut numbers) = (0.0, Vec::new());
        self.tally.begin_instant(instant.ticks.start);
        for some in due.chunks(READ_AT_ONCE) {
            let requests = Vec::from_iter(some.iter().map(|it| self.request(*it, chance)));
            for (number, reading) in some.iter().zip(self.list.read(&self.memory, &requests)) {
                let is_optional = self.is_stack_optional(&self.tasks[*number as usize]);
                let cost = match reading.state {
                    State::Parked(_) | State::Lost => STACK_UNITS,
                    State::Unread if !self.traits.has_cheap_checks => STACK_UNITS,
                    _ => 1.0,
                };
                self.schedule.note_cost(
                    self.tasks[*number as usize].stratum,
                    if is_optional { 1.0 } else { cost },
                );
                units += cost;
                let chance = if is_optional && reading.is_by_chance { chance } else { 1.0 };
                let found = self.take(*number, reading, chance, instant);
                numbers.extend(found.as_ref().map(|_| *number));
                seen.extend(found);
            }
        }
        self.find_holders(&numbers, seen, first_seen, instant.ticks.start);
        self.ns_per_unit.add((thread_cpu_ns() - started_ns) as f64, units, 64.0 * STACK_UNITS);
    }

    /// Its waits end with it, or with the recording.
    pub fn finish(&mut self) {
        self.tasks.iter_mut().for_each(|it| it.end_wait(true, &mut self.tally));
    }

    fn add(&mut self, task: Task) {
        let number = self.unused.pop().unwrap_or(self.tasks.len() as u32);
        if !self.traits.lists_once {
            self.numbers.insert(task.address, number);
        }
        self.schedule.count(task.stratum, 1);
        self.unread += usize::from(self.is_stack_optional(&task));
        self.new.push(number);
        match self.tasks.get_mut(number as usize) {
            Some(unused) => *unused = task,
            None => self.tasks.push(task),
        }
    }

    fn plan(&mut self, number: u32, instant: &Instant) {
        let task = &mut self.tasks[number as usize];
        let haste = if task.readings < 2 && task.stratum == Stratum::Still { HASTE } else { 1 };
        task.window = self.schedule.plan(
            number,
            task.address,
            (task.stratum, haste),
            task.window.end,
            &instant.ticks,
        );
    }

    fn is_stack_optional(&self, task: &Task) -> bool {
        self.traits.has_cheap_checks && task.lacks_stack && task.stratum == Stratum::Still
    }

    /// For a task that has not been seen to move, and whose stack has never been read.
    fn chance_of_stack(&self, due: &[u32], instant: &Instant) -> f64 {
        if self.unread <= FEW_UNREAD {
            return 1.0;
        }
        let count =
            due.iter().filter(|it| self.is_stack_optional(&self.tasks[**it as usize])).count();
        (self.units_for_unread * instant.stride() as f64 / (STACK_UNITS * count.max(1) as f64))
            .min(1.0)
    }

    fn request(&self, number: u32, chance: f64) -> Request {
        let task = &self.tasks[number as usize];
        // A busy task's fingerprint may come round to the same by chance.
        let is_known = task.wait.is_some() && !(task.has_changed && self.traits.has_cheap_checks);
        let is_drawn = !self.is_stack_optional(task) || fastrand::f64() < chance;
        Request { address: task.address, fingerprint: task.fingerprint, is_known, is_drawn }
    }

    /// `chance` is that with which its stack was asked for.
    fn take(
        &mut self,
        number: u32,
        reading: Reading,
        chance: f64,
        instant: &Instant,
    ) -> Option<Seen> {
        let (now, task) = (instant.ticks.start, &self.tasks[number as usize]);
        self.unread -= usize::from(self.is_stack_optional(task));
        let (has_ended, is_elsewhere) =
            (matches!(reading.state, State::Ended), matches!(reading.state, State::Elsewhere));
        let (window, lock_before) = (task.window.clone(), awaited_lock(task));
        let weight_ns = ((window.end - window.start) * TICK_NS) as f64 / chance;
        self.lost_ns += if matches!(reading.state, State::Lost) { weight_ns as u64 } else { 0 };
        let is_new = self.follow_state(number, reading, instant);
        self.note_queue(number, lock_before, is_new);
        let connection = self.add_sighting(number, weight_ns, is_new, instant);

        let task = &mut self.tasks[number as usize];
        let stratum = task.next_stratum(has_ended, now);
        self.schedule.count(std::mem::replace(&mut task.stratum, stratum), -1);
        if stratum == Stratum::Free && !self.traits.lists_once {
            self.numbers.remove(&task.address);
            self.unused.push(number);
            return None;
        }
        self.schedule.count(stratum, 1);
        let is_of_note = is_elsewhere || stratum != Stratum::Still;
        let seen = (is_of_note && (is_elsewhere || task.wait.is_some())).then(|| Seen {
            pid: self.memory.0,
            sighting: task.wait.as_ref().map(|it| it.key.sighting.clone()),
            weight_ns: weight_ns as u64,
            since_ns: task.wait.as_ref().map_or(0, |it| it.first_seen_ns),
            connection,
            client: task.client_served(),
            holder: None,
        });
        self.unread += usize::from(self.is_stack_optional(&self.tasks[number as usize]));
        self.plan(number, instant);
        seen
    }
}
