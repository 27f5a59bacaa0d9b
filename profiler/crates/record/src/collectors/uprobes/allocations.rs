//! `--alloc`: the blocks that uprobes see, and the objects that runtimes report.

use super::blocks::Blocks;
use super::managed_heaps::ManagedHeaps;
use crate::bpf::probes::Plain;
use crate::capture::CaptureBuilder;
use crate::collectors::collector::Context;
use crate::collectors::events::Event;
use crate::collectors::threads::SWEEPS_UNTIL_GONE;
use crate::options::Options;
use crate::process::{Executables, Program};
use hotwait_capture::schema::Measured;
use hotwait_common::event::{BlockKey, EventMessage, source};
use hotwait_common::message::ThreadInfo;
use hotwait_text::thousands;
use rustc_hash::{FxHashMap, FxHashSet};

pub struct Allocations {
    period: u64,
    blocks: Blocks,
    /// `None` without `--alloc`.
    managed: Option<ManagedHeaps>,
    /// By pid: the sweeps that have not found it. Its events may be on their way for some.
    sweeps_missed: FxHashMap<u32, u32>,
}

impl Allocations {
    pub fn new(options: &Options) -> Self {
        let period = options.events.allocation_period;
        Self {
            period: period.unwrap_or(0),
            blocks: Blocks::default(),
            managed: period.map(|_| ManagedHeaps::new(options.may_ask_runtimes)),
            sweeps_missed: FxHashMap::default(),
        }
    }

    pub fn add_process(&mut self, pid: u32, program: &Program, executables: &Executables) {
        self.managed.iter_mut().for_each(|it| it.add_process(pid, program, executables));
        self.sweeps_missed.insert(pid, 0);
    }

    pub fn add_thread(&mut self, thread: &ThreadInfo) {
        self.managed.iter_mut().for_each(|it| it.add_thread(thread));
    }

    pub fn add(&mut self, message: &EventMessage, event: Event, into: &mut Measured) {
        let block = bytemuck::cast(message.detail);
        if message.source == source::ALLOCATION {
            self.blocks.allocate(event, block, self.period, into);
        } else {
            self.blocks.release(event.time_ns, block, into);
        }
    }

    /// For processes whose releases are not seen from this time on, by the probes' clock.
    pub fn stop_tracking(
        &mut self,
        is_affected: impl Fn(u32) -> bool,
        time_ns: u64,
        capture: &mut CaptureBuilder,
    ) {
        let (time_ns, into) = (capture.time(time_ns), capture.measured());
        self.blocks.untrack_mapped(&is_affected, time_ns, into);
        self.blocks.untrack_on_heap(|pid, _| is_affected(pid), time_ns, into);
    }

    pub fn begin_sweep(&mut self) {
        self.managed.iter_mut().for_each(ManagedHeaps::poll);
    }

    pub fn stop_managed(&mut self) {
        self.managed.iter_mut().for_each(ManagedHeaps::stop);
    }

    /// Returns how many of the runtimes' events were lost since the last call.
    pub fn write_managed(&mut self, cx: &mut Context) -> u64 {
        let (capture, tracker) = (&mut cx.capture, &mut cx.tracker);
        self.managed.as_mut().map_or(0, |it| it.write(&mut self.blocks, capture, tracker))
    }

    pub fn forget_ended(&mut self, alive: &FxHashSet<u32>, cx: &mut Context) {
        let gone = self.sweeps_missed.extract_if(|pid, missed| {
            *missed = if alive.contains(pid) { 0 } else { *missed + 1 };
            *missed > SWEEPS_UNTIL_GONE
        });
        let gone: FxHashSet<u32> = gone.map(|(pid, _)| pid).collect();
        if !gone.is_empty() {
            self.managed.iter_mut().for_each(|it| it.forget(&gone));
            self.find_lost_releases(|pid| gone.contains(&pid), cx);
            let unfreed = self.blocks.forget(|pid| gone.contains(&pid));
            if let Some(probes) = cx.backend.probes() {
                unfreed.into_iter().for_each(|key| _ = probes.blocks.remove(&Plain(key)));
            }
        }
    }

    pub fn finish(&mut self, warnings: &mut Vec<String>, cx: &mut Context) {
        self.find_lost_releases(|_| true, cx);
        if self.blocks.untracked > 0 {
            warnings.push(format!(
                "{} sampled blocks are not in --view unfreed, as over a million lived at once: give \
                 --alloc a longer period",
                thousands(self.blocks.untracked)
            ));
        }
        warnings.extend(self.managed.iter().flat_map(|it| it.warnings.iter().cloned()));
    }

    /// The probes forget a block as it is freed, even if the ring has no room to say so. They keep no list
    /// of mappings, so any of those may be gone.
    fn find_lost_releases(&mut self, has_ended: impl Fn(u32) -> bool, cx: &mut Context) {
        if cx.backend.counters().losses(source::RELEASE) > 0 {
            let (time_ns, into) = (cx.capture.time(cx.backend.now_ns()), cx.capture.measured());
            let watched = cx.backend.probes().map(|it| &it.blocks);
            let is_freed =
                |key: &BlockKey| watched.is_none_or(|it| it.get(&Plain(*key), 0).is_err());
            self.blocks.untrack_mapped(&has_ended, time_ns, into);
            self.blocks.untrack_on_heap(|pid, key| has_ended(pid) && is_freed(key), time_ns, into);
        }
    }
}
