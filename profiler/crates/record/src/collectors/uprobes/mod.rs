//! `--alloc` and `--time-calls`. They are one collector because they share each process's uprobes:
//! when it loses those, what it had open of either is given up at the same point among its events.

mod allocations;
mod blocks;
mod call_stacks;
mod calls;
mod coverage;
mod managed_heaps;

use super::collector::{Collector, Context, Input, Sweep, SweepKind};
use super::events::EventQueue;
use super::threads::ThreadKey;
use crate::capture::CaptureBuilder;
use crate::instrument::{self, Instruments};
use crate::options::Options;
use crate::summary::Summary;
use crate::target::Target;
use allocations::Allocations;
use anyhow::Result;
use bytemuck::cast;
use calls::TimedCalls;
use coverage::Coverage;
use hotwait_capture::schema::{Health, UntimedReason};
use hotwait_common::event::{Call, source};
use hotwait_common::message::{Snapshot, snapshot};
use hotwait_text::printable;

pub struct UprobeCollector {
    queue: EventQueue,
    /// `None` without live probes.
    instruments: Option<Instruments>,
    coverage: Coverage,
    allocations: Allocations,
    calls: TimedCalls,
    /// Threads whose last events may still be in the queue.
    ended: Vec<ThreadKey>,
    /// Processes that have left the target, and when.
    left: Vec<(u32, u64)>,
}

impl Collector for UprobeCollector {
    fn new(options: &Options, cx: &mut Context) -> Result<Option<Self>> {
        if !options.has_uprobes() {
            return Ok(None);
        }
        let (period, patterns) = (options.events.allocation_period, options.events.timed.clone());
        cx.recording.allocation_period = period.unwrap_or(0);
        cx.recording.has_timers = !patterns.is_empty();
        let config = instrument::Config { allocations: period.is_some(), patterns };
        let uprobes = cx.backend.probes().and_then(|it| it.uprobes.clone());
        let mut instruments = uprobes.map(|it| Instruments::new(it, config)).transpose()?;
        if let Some(instruments) = &mut instruments {
            cx.backend.control(|it| it.set_trap_costs(&instruments.trap_ns));
            cx.recording.trap_ns = instruments.trap_ns.clone();
            if let Target::Command { pid, .. } = options.target {
                instruments.expect(pid, &mut cx.tracker.processes.executables);
            }
        }
        let views =
            [(source::ALLOCATION, "alloc"), (source::RELEASE, "unfreed"), (source::CALL, "timers")];
        Ok(Some(Self {
            queue: EventQueue::new(views),
            instruments,
            coverage: Coverage::default(),
            allocations: Allocations::new(options),
            calls: TimedCalls::new(options),
            ended: Vec::new(),
            left: Vec::new(),
        }))
    }

    /// Returns once all that is known of the target has its probes.
    fn prepare(&mut self, _: &mut Context) -> Result<()> {
        self.instruments.iter_mut().try_for_each(Instruments::start)
    }

    fn receive(&mut self, input: Input, cx: &mut Context) {
        match input {
            Input::Mappings { pid, since_ns, layout } => {
                let executables = &mut cx.tracker.processes.executables;
                if let Some(instruments) = &mut self.instruments {
                    instruments.notice(pid, since_ns, layout, executables);
                }
                self.allocations.add_process(pid, &layout.program, executables);
            }
            Input::Thread(thread) => self.add_thread(thread),
            _ => self.queue.receive(input),
        }
    }

    fn resolve(&mut self, Context { stacks, capture, .. }: &mut Context) {
        // After the ring was read, so that no event overtakes the news of its probes' removal.
        for notice in self.instruments.iter().flat_map(Instruments::notices) {
            self.coverage.add(notice, capture);
        }
        while let Some((message, stack)) = self.queue.pop(stacks) {
            self.apply_removals(message.time_ns, capture);
            if self.coverage.is_unreliable(message.thread.pid, message.time_ns) {
                continue;
            }
            let needs_stack = match message.source {
                source::CALL => cast::<_, Call>(message.detail).site.timer().is_some(),
                source => source == source::ALLOCATION,
            };
            match self.queue.accept(&message, stack, needs_stack, capture) {
                Some(event) if message.source == source::CALL => {
                    self.calls.add(&message, event, self.instruments.as_ref(), capture)
                }
                Some(event) => self.allocations.add(&message, event, capture.measured()),
                None => {}
            }
        }
        if self.queue.is_empty() {
            self.apply_removals(u64::MAX, capture);
            for (pid, time_ns) in self.left.drain(..) {
                self.allocations.stop_tracking(|it| it == pid, time_ns, capture);
            }
            self.calls.stacks.end_threads(self.ended.drain(..));
        }
    }

    fn tick(&mut self, cx: &mut Context) -> Result<()> {
        self.calls.write(self.instruments.as_ref(), &mut cx.capture);
        Ok(())
    }

    fn begin_sweep(&mut self, _: SweepKind, _: &mut Context) {
        self.allocations.begin_sweep();
    }

    fn end_sweep(&mut self, sweep: &Sweep, cx: &mut Context) {
        self.instruments.iter_mut().for_each(|it| it.end_sweep(sweep.started_ns, &sweep.alive));
        self.queue.add_lost(source::ALLOCATION, self.allocations.write_managed(cx));
        if sweep.kind != SweepKind::Final && self.queue.is_empty() {
            self.coverage.prune(sweep.started_ns);
            self.allocations.forget_ended(&sweep.alive, cx);
        }
    }

    fn end_chunk(&mut self, health: &mut Health, cx: &mut Context) -> Result<()> {
        self.queue.report_losses(health, cx)
    }

    fn stop(&mut self, cx: &mut Context) {
        self.instruments.iter().for_each(|it| it.stop_at(cx.capture.window.stop_ns));
    }

    fn flush(&mut self, cx: &mut Context) {
        self.allocations.stop_managed();
        self.queue.add_lost(source::ALLOCATION, self.allocations.write_managed(cx));
        self.calls.stacks.end_all_threads();
        self.calls.write(self.instruments.as_ref(), &mut cx.capture);
    }

    fn finish(&mut self, summary: &mut Summary, cx: &mut Context) -> Result<()> {
        self.allocations.finish(&mut summary.warnings, cx);
        if let Some(instruments) = self.instruments.take() {
            let (untimed, warnings) = hotwait_text::progress::during("Removing uprobes", || {
                instruments.finish(|notice| self.coverage.add(notice, &mut cx.capture))
            });
            summary.warnings.extend(warnings.into_iter().chain(self.coverage.warnings()));
            let wholly = untimed.iter().filter(|it| it.fate() != UntimedReason::PartlyInlined);
            summary.warnings.extend(wholly.take(hotwait_symbolize::MAX_WARNINGS).map(|it| {
                format!("`{}` was not timed: {}", printable(&it.name), printable(&it.why()))
            }));
            cx.capture.measured().untimed = untimed;
        }
        self.queue.summarize(summary, cx)
    }
}

impl UprobeCollector {
    fn add_thread(&mut self, snapshot: &Snapshot) {
        self.allocations.add_thread(&snapshot.thread);
        if snapshot.flags & snapshot::LAST == 0 {
            return;
        }
        self.ended.push(ThreadKey::of(&snapshot.thread));
        let pid = snapshot.thread.pid;
        if snapshot.thread.tid == pid && snapshot.flags & snapshot::LEFT != 0 {
            self.instruments.iter_mut().for_each(|it| it.detach(pid));
            self.left.push((pid, snapshot.time_ns));
        } else if snapshot.thread.tid == pid {
            self.instruments.iter_mut().for_each(|it| it.end_leader(pid, snapshot.time_ns));
        }
    }

    /// Gives up what was open in the processes that had lost their probes by this time.
    fn apply_removals(&mut self, time_ns: u64, capture: &mut CaptureBuilder) {
        while let Some((pids, from_ns)) = self.coverage.next_removal(time_ns) {
            let is_affected = |pid| pids.contains(&pid);
            self.calls.stacks.drop_open_calls(is_affected);
            self.allocations.stop_tracking(is_affected, from_ns, capture);
        }
    }
}
