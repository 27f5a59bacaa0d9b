//! What is recorded beside the clock and the waits. Events are taken in order, each once its stack is ready.

mod blocks;
mod calls;
mod coverage;
mod heaps;
mod losses;
mod tallies;

use super::waits::{ThreadKey, key_of};
use crate::bpf::counters::Counter;
use crate::bpf::probes::{Plain, Probes};
use crate::catalog::Catalog;
use crate::instrument::{Instruments, Pattern, Timer, Wishes};
use crate::stacks::finish::Stacks;
use crate::stacks::mappings::Mappings;
use crate::{Options, Target};
use anyhow::Result;
use blocks::Blocks;
use bytemuck::cast;
use calls::Timing;
use coverage::Coverage;
use heaps::Heaps;
use hotwait_capture::schema;
use hotwait_capture::schema::{Loss, Recording};
use hotwait_common::event::{Call, EventMessage, FileMessage, source};
use hotwait_common::frame::Incomplete;
use hotwait_common::message::{Snapshot, snapshot};
use hotwait_sys::clock::now_ns;
use hotwait_sys::memory::page_bytes;
use hotwait_text::{printable, thousands};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::{BTreeMap, VecDeque};
use tallies::Tallies;

/// Beyond this many, an event no longer waits for its stack.
const MAX_WAITING: usize = 1 << 20;
/// A process's events may still be on their way for this many sweeps after its last.
const SWEEPS_AFTER_END: u32 = 2;

/// What the user has asked for.
#[derive(Clone, Default)]
pub struct Extras {
    pub counters: Vec<Counter>,
    pub faults: bool,
    pub allocation_period: Option<u64>,
    pub timed: Vec<Pattern>,
}

/// An event in the capture's terms.
#[derive(Clone, Copy, Default)]
struct Seen {
    pid: u32,
    thread: u32,
    stack: u32,
    time_ns: u64,
}

/// For the closing message.
#[derive(Clone, Copy, Default)]
pub struct Arrived {
    pub events: u64,
    pub incomplete: u64,
    pub lost: u64,
}

pub struct EventCollector {
    extras: Extras,
    waiting: VecDeque<EventMessage>,
    /// Threads whose last events may be among those.
    ended: Vec<ThreadKey>,
    /// Processes that have left the target, and when.
    left: Vec<(u32, u64)>,
    /// By pid: the sweeps that have not found it.
    sweeps_missed: FxHashMap<u32, u32>,
    instruments: Option<Instruments>,
    coverage: Coverage,
    timers: Vec<Timer>,
    tallies: Tallies,
    blocks: Blocks,
    timing: Timing,
    heaps: Option<Heaps>,
    arrived: [Arrived; source::COUNT as usize],
}

impl EventCollector {
    pub fn new(options: &Options, probes: &Probes, mappings: &mut Mappings) -> Result<Self> {
        let extras = options.extras.clone();
        let wishes = Wishes {
            allocations: extras.allocation_period.is_some(),
            patterns: extras.timed.clone(),
        };
        let mut instruments =
            probes.uprobes.clone().map(|uprobes| Instruments::new(uprobes, wishes)).transpose()?;
        if let Some(instruments) = &mut instruments {
            probes.controls.set_trap_costs(&instruments.trap_ns);
            mappings.changes = Some(Vec::new());
            if let Target::Command { pid, .. } = options.target {
                instruments.expect(pid, &mut mappings.processes.executables);
            }
        }
        let (waiting, ended, sweeps_missed, timers, tallies, blocks, arrived) = Default::default();
        let (timing, heaps) = (
            Timing::new(options.threshold.is_some()),
            extras.allocation_period.map(|_| Heaps::new(options.jit)),
        );
        Ok(Self {
            extras,
            waiting,
            ended,
            left: Vec::new(),
            sweeps_missed,
            instruments,
            coverage: Coverage::default(),
            timers,
            tallies,
            blocks,
            timing,
            heaps,
            arrived,
        })
    }

    pub fn describe(&self, recording: Recording) -> Recording {
        let counter = |it: &Counter| schema::Counter {
            name: it.name.clone(),
            event: it.event.meaning().to_owned(),
            period: it.period,
        };
        let has_timers = !self.extras.timed.is_empty();
        Recording {
            counters: self.extras.counters.iter().map(counter).collect(),
            fault_page_bytes: if self.extras.faults { page_bytes() as u32 } else { 0 },
            allocation_period: self.extras.allocation_period.unwrap_or(0),
            has_timers,
            trap_ns: self.instruments.iter().flat_map(|it| it.trap_ns.clone()).collect(),
            ..recording
        }
    }

    /// Returns once all that is known of the target has its probes.
    pub fn start(&mut self, mappings: &mut Mappings) -> Result<()> {
        self.keep_up(mappings);
        self.instruments.iter_mut().try_for_each(Instruments::start)
    }

    /// Sees to the processes whose mappings have changed.
    pub fn keep_up(&mut self, mappings: &mut Mappings) {
        let executables = &mut mappings.processes.executables;
        for (pid, (since_ns, layout)) in mappings.changes.iter_mut().flat_map(|it| it.drain(..)) {
            self.instruments
                .iter_mut()
                .for_each(|it| it.notice(pid, since_ns, &layout, executables));
            self.heaps.iter_mut().for_each(|it| it.notice(pid, &layout.program, executables));
            self.sweeps_missed.insert(pid, 0);
        }
    }

    pub fn add(&mut self, event: EventMessage) {
        self.waiting.push_back(event);
    }

    pub fn add_file(&mut self, file: &FileMessage) {
        self.tallies.add_file(file);
    }

    pub fn note_thread(&mut self, found: &Snapshot) {
        let Some(instruments) = &mut self.instruments else { return };
        self.heaps.iter_mut().for_each(|it| it.note_thread(&found.who));
        if found.flags & snapshot::LAST != 0 {
            self.ended.push(key_of(&found.who));
            let pid = found.who.pid;
            if found.who.tid == pid && found.flags & snapshot::LEFT != 0 {
                instruments.detach(pid);
                self.left.push((pid, found.time_ns));
            } else if found.who.tid == pid {
                instruments.end_leader(pid, found.time_ns);
            }
        }
    }

    pub fn resolve(&mut self, stacks: &mut Stacks, catalog: &mut Catalog) {
        // After the ring was read, so that no event overtakes the news of its probes' removal.
        for notice in self.instruments.iter().flat_map(Instruments::notices) {
            self.coverage.add(notice, catalog);
        }
        while let Some(event) = self.waiting.pop_front() {
            let stack = stacks.take(event.stack);
            if stack.is_none()
                && event.stack.is_copy()
                && stacks.awaits_tables()
                && self.waiting.len() < MAX_WAITING
            {
                return self.waiting.push_front(event);
            }
            self.settle(event.time_ns, catalog);
            if matches!(event.source, source::ALLOCATION | source::RELEASE | source::CALL)
                && self.coverage.is_unreliable(event.who.pid, event.time_ns)
            {
                continue;
            }
            let needs_stack = match event.source {
                source::RELEASE => false,
                source::CALL => cast::<_, Call>(event.detail).site.timer().is_some(),
                _ => true,
            };
            let Some(arrived) = self
                .arrived
                .get_mut(event.source as usize)
                .filter(|_| !stack.is_some_and(|it| it.is_own))
            else {
                continue;
            };
            arrived.events += u64::from(needs_stack);
            arrived.incomplete += u64::from(needs_stack && stack.is_none_or(|it| it.is_incomplete));
            let stack = match stack {
                Some(stack) => stack.number,
                None if needs_stack => catalog.stack(&[], Some(Incomplete::Lost)),
                None => 0,
            };
            let seen = Seen {
                pid: event.who.pid,
                thread: catalog.thread(&event.who),
                stack,
                time_ns: catalog.time(event.time_ns),
            };
            self.take(&event, seen, catalog);
        }
        self.settle(u64::MAX, catalog);
        for (pid, time_ns) in self.left.drain(..) {
            self.blocks.lose_sight(|it| it == pid, catalog.time(time_ns), catalog.measured());
        }
        if !self.ended.is_empty() {
            let ended: FxHashSet<_> = self.ended.drain(..).collect();
            self.timing.end_threads(|key| ended.contains(key));
        }
    }

    /// Gives up what was open in the processes that had lost their probes by this time.
    fn settle(&mut self, time_ns: u64, catalog: &mut Catalog) {
        while let Some((pids, from_ns)) = self.coverage.next_to_settle(time_ns) {
            let is_it = |pid| pids.contains(&pid);
            self.timing.drop_open_calls(is_it);
            self.blocks.lose_sight(is_it, catalog.time(from_ns), catalog.measured());
        }
    }

    /// The probes forget a block as it is freed, even if the ring has no room to say so. They keep no list
    /// of mappings, so any of those may be gone.
    fn find_lost_releases(
        &mut self,
        has_ended: impl Fn(u32) -> bool,
        probes: &Probes,
        catalog: &mut Catalog,
    ) {
        if probes.counters().is_ok_and(|it| it.losses(source::RELEASE) > 0) {
            self.blocks.lose_mapped(&has_ended, catalog.time(now_ns()), catalog.measured());
            self.blocks.lose_on_heap(
                |pid, key| has_ended(pid) && probes.blocks.get(&Plain(*key), 0).is_err(),
                catalog.time(now_ns()),
                catalog.measured(),
            );
        }
    }

    fn take(&mut self, event: &EventMessage, seen: Seen, catalog: &mut Catalog) {
        match event.source {
            source::MINOR_FAULT | source::MAJOR_FAULT => {
                self.tallies.add_fault(
                    seen,
                    cast(event.detail),
                    event.source == source::MAJOR_FAULT,
                    catalog.measured(),
                );
            }
            source::ALLOCATION => {
                let period = self.extras.allocation_period.unwrap_or(0);
                self.blocks.allocate(seen, cast(event.detail), period, catalog.measured());
            }
            source::RELEASE => {
                self.blocks.release(seen.time_ns, cast(event.detail), catalog.measured())
            }
            source::CALL => {
                let call: Call = cast(event.detail);
                if call.site.timer().is_some_and(|timer| timer as usize >= self.timers.len()) {
                    self.learn_timers(catalog);
                }
                self.timing.add(
                    key_of(&event.who),
                    seen,
                    call,
                    &Callees { timers: &self.timers, catalog },
                );
            }
            counter => {
                let period = self.extras.counters.get(counter as usize).map_or(0, |it| it.period);
                self.tallies.add_overflow(
                    seen,
                    counter,
                    period,
                    cast(event.detail),
                    catalog.measured(),
                );
            }
        }
    }

    fn learn_timers(&mut self, catalog: &mut Catalog) {
        for timer in self
            .instruments
            .iter()
            .flat_map(|it| it.timers_from(self.timers.len()))
            .collect::<Vec<_>>()
        {
            let file = timer.path.as_os_str().as_encoded_bytes().to_vec();
            catalog.measured().timers.push(schema::Timer { name: timer.name.clone(), file });
            self.timers.push(timer);
        }
    }

    /// Call this four times a second.
    pub fn end_stretch(&mut self, catalog: &mut Catalog) {
        if !self.extras.timed.is_empty() {
            self.learn_timers(catalog);
            self.timing.flush(catalog.measured());
        }
    }

    pub fn begin_sweep(&mut self) {
        self.heaps.iter_mut().for_each(Heaps::collect);
    }

    pub fn end_sweep(
        &mut self,
        started_ns: u64,
        alive: &FxHashSet<u32>,
        probes: &mut Probes,
        catalog: &mut Catalog,
        mappings: &mut Mappings,
    ) {
        self.instruments.iter_mut().for_each(|it| it.end_sweep(started_ns, alive));
        self.heaps.iter_mut().for_each(|it| it.write(&mut self.blocks, catalog, mappings));
        // The last sweeps come in quick succession.
        if catalog.window.stop_ns != u64::MAX || !self.waiting.is_empty() {
            return;
        }
        self.coverage.prune(started_ns);
        let gone = self.sweeps_missed.extract_if(|pid, missed| {
            *missed = if alive.contains(pid) { 0 } else { *missed + 1 };
            *missed > SWEEPS_AFTER_END
        });
        let gone: FxHashSet<u32> = gone.map(|(pid, _)| pid).collect();
        if !gone.is_empty() {
            self.heaps.iter_mut().for_each(|it| it.forget(&gone));
            self.find_lost_releases(|pid| gone.contains(&pid), probes, catalog);
            self.blocks
                .forget(|pid| gone.contains(&pid))
                .iter()
                .for_each(|key| _ = probes.blocks.remove(&Plain(*key)));
        }
    }

    pub fn end_chunk(&mut self, mappings: &Mappings) {
        self.tallies.end_chunk(|pid| mappings.processes.knows(pid));
    }

    pub fn stop_at(&mut self, time_ns: u64) {
        self.instruments.iter().for_each(|it| it.stop_at(time_ns));
    }

    /// Once every stack has been finished, and while JIT code can still be named.
    pub fn take_the_last(&mut self, catalog: &mut Catalog, mappings: &mut Mappings) {
        if let Some(heaps) = &mut self.heaps {
            heaps.stop();
            heaps.write(&mut self.blocks, catalog, mappings);
        }
        self.timing.end_threads(|_| true);
        self.end_stretch(catalog);
    }

    /// By view.
    pub fn arrivals(&self, probes: &Probes) -> Result<BTreeMap<String, Arrived>> {
        let (counts, names) = (probes.counters()?, self.counter_names());
        let mut sums = BTreeMap::<String, Arrived>::new();
        for (source, arrived) in (0..).zip(&self.arrived) {
            let in_runtimes = self
                .heaps
                .as_ref()
                .filter(|_| source == source::ALLOCATION)
                .map_or(0, |it| it.lost);
            let lost = counts.losses(source) + in_runtimes;
            if arrived.events + lost > 0 {
                let sum = sums.entry(losses::view_of(source, &names).to_owned()).or_default();
                *sum = Arrived {
                    events: sum.events + arrived.events,
                    incomplete: sum.incomplete + arrived.incomplete,
                    lost: sum.lost + lost,
                };
            }
        }
        Ok(sums)
    }

    pub fn losses(&self, probes: &Probes) -> Result<Vec<Loss>> {
        let lost = self.arrivals(probes)?.into_iter().filter(|(_, it)| it.lost > 0);
        Ok(lost.map(|(cause, it)| Loss { cause, amount: it.lost }).collect())
    }

    fn counter_names(&self) -> Vec<String> {
        self.extras.counters.iter().map(|it| it.name.clone()).collect()
    }

    /// Removes the uprobes, and gives the warnings.
    pub fn finish(&mut self, probes: &Probes, catalog: &mut Catalog) -> Result<Vec<String>> {
        self.find_lost_releases(|_| true, probes, catalog);
        let counts = probes.counters()?;
        let lost = |Loss { cause, amount }| {
            let harm =
                if cause == "unfreed" { "may have mappings that were freed" } else { "lacks them" };
            format!(
                "lost {} events for want of room, so --view {cause} {harm}: give the recorder more CPU, or record less",
                thousands(amount)
            )
        };
        let mut warnings: Vec<String> = self.losses(probes)?.into_iter().map(lost).collect();
        warnings.extend(
            probes
                .overflows
                .iter()
                .flat_map(|it| &it.all)
                .flat_map(|it| losses::warnings(it, &counts)),
        );
        warnings.dedup();
        warnings.extend((self.blocks.untracked > 0).then(|| {
            format!("{} sampled blocks are not in --view unfreed, as over a million lived at once: give --alloc a longer period", thousands(self.blocks.untracked))
        }));
        warnings.extend(self.heaps.iter().flat_map(|it| it.warnings.iter().cloned()));
        if let Some(instruments) = self.instruments.take() {
            let (untimed, more) = hotwait_text::progress::during("Removing uprobes", || {
                instruments.finish(|notice| self.coverage.add(notice, catalog))
            });
            warnings.extend(more.into_iter().chain(self.coverage.warnings()));
            let wholly = untimed.iter().filter(|it| it.fate() != schema::Fate::PartlyInlined);
            warnings.extend(wholly.take(hotwait_symbolize::MAX_WARNINGS).map(|it| {
                format!("`{}` was not timed: {}", printable(&it.name), printable(&it.why()))
            }));
            catalog.measured().untimed = untimed;
        }
        Ok(warnings)
    }
}

struct Callees<'a> {
    timers: &'a [Timer],
    catalog: &'a Catalog,
}

impl calls::Callee for Callees<'_> {
    fn reenters(&self, timer: u32) -> bool {
        self.timers.get(timer as usize).is_some_and(|it| it.reenters)
    }

    fn may_be_in(&self, timer: u32, stack: u32) -> bool {
        let Some(timer) = self.timers.get(timer as usize) else { return false };
        let locations = self.catalog.stacks.locations_of(stack);
        let may_be_it = |(depth, location): (usize, &u32)| match self.catalog.location_at(*location)
        {
            Some((found, _)) if found.kind == schema::LocationKind::Incomplete => true,
            Some((found, module)) => {
                depth > 0
                    && module == Some(timer.module)
                    && timer.pieces.iter().any(|it| it.contains(&found.address))
            }
            None => false,
        };
        locations.is_empty() || locations.iter().enumerate().any(may_be_it)
    }
}
