//! For the collectors of events: overflows, page faults, allocations and calls. Events are taken in
//! order, each once its stack is ready.

use super::collector::{Context, Input};
use crate::capture::CaptureBuilder;
use crate::stacks::{Stack, StackResolver};
use crate::summary::{EventCounts, Summary};
use anyhow::Result;
use hotwait_capture::schema::{Health, Loss};
use hotwait_capture::{StackId, ThreadId};
use hotwait_common::event::EventMessage;
use hotwait_common::frame::Incomplete;
use hotwait_common::message::tag;
use hotwait_text::{counted, percent};
use std::collections::{BTreeMap, VecDeque};

/// Events are summed into one row only within one slot of this length.
pub const SLOT_NS: u64 = 10_000_000;
/// Beyond this many, an event no longer waits for its stack.
const MAX_WAITING: usize = 1 << 20;
/// The kernel skips a perf event's probe while another runs on its CPU. Less than one in this many is usual.
const MISSED_WORTH_A_WARNING: u64 = 100;

/// An event in the capture's terms.
#[derive(Clone, Copy, Default)]
pub struct Event {
    pub pid: u32,
    pub thread: ThreadId,
    pub stack: StackId,
    pub time_ns: u64,
}

pub struct EventQueue {
    /// By [`hotwait_common::event::source`]: the view that shows its events, and their counts.
    sources: BTreeMap<u32, (String, EventCounts)>,
    waiting: VecDeque<EventMessage>,
}

impl EventQueue {
    /// For the events of these sources, each with the name of its view.
    pub fn new<'a>(sources: impl IntoIterator<Item = (u32, &'a str)>) -> Self {
        let entry = |(source, view): (u32, &str)| (source, (view.into(), EventCounts::default()));
        Self { sources: sources.into_iter().map(entry).collect(), waiting: VecDeque::new() }
    }

    pub fn receive(&mut self, input: Input) {
        if let Input::Message(message) = input {
            let event = message.decode::<EventMessage>(tag::EVENT);
            self.waiting.extend(event.filter(|it| self.sources.contains_key(&it.source)));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// [`Self::pop`] and [`Self::accept`], for sources whose events all have stacks.
    pub fn next(&mut self, cx: &mut Context) -> Option<(EventMessage, Event)> {
        loop {
            let (message, stack) = self.pop(&mut cx.stacks)?;
            if let Some(event) = self.accept(&message, stack, true, &mut cx.capture) {
                return Some((message, event));
            }
        }
    }

    /// The oldest event, unless its stack is still being finished.
    pub fn pop(&mut self, stacks: &mut StackResolver) -> Option<(EventMessage, Option<Stack>)> {
        let key = self.waiting.front()?.stack;
        let stack = stacks.take(key);
        let may_come = key.is_copy() && stacks.awaits_tables() && self.waiting.len() <= MAX_WAITING;
        if stack.is_none() && may_come {
            return None;
        }
        Some((self.waiting.pop_front()?, stack))
    }

    /// Counts the event. `None` for one that hotwait's own probes have caused.
    pub fn accept(
        &mut self,
        message: &EventMessage,
        stack: Option<Stack>,
        needs_stack: bool,
        capture: &mut CaptureBuilder,
    ) -> Option<Event> {
        if stack.is_some_and(|it| it.is_own) {
            return None;
        }
        let (_, counts) = self.sources.get_mut(&message.source)?;
        counts.events += u64::from(needs_stack);
        counts.incomplete += u64::from(needs_stack && stack.is_none_or(|it| it.is_incomplete));
        let stack = match stack {
            Some(stack) => stack.id,
            None if needs_stack => capture.stack(&[], Some(Incomplete::Lost)),
            None => StackId::EMPTY,
        };
        let (thread, time_ns) = (capture.thread(&message.thread), capture.time(message.time_ns));
        Some(Event { pid: message.thread.pid, thread, stack, time_ns })
    }

    /// For losses that the probes don't count.
    pub fn add_lost(&mut self, source: u32, lost: u64) {
        self.sources.entry(source).and_modify(|(_, counts)| counts.lost += lost);
    }

    pub fn report_losses(&self, health: &mut Health, cx: &Context) -> Result<()> {
        let lost = self.counts_by_view(cx)?.into_iter().filter(|(_, it)| it.lost > 0);
        health.lost_events.extend(lost.map(|(cause, it)| Loss { cause, amount: it.lost }));
        health.lost_events.sort_by(|a, b| a.cause.cmp(&b.cause));
        Ok(())
    }

    /// Adds the counts, and a warning for each perf event that did not count all the time.
    pub fn summarize(&self, summary: &mut Summary, cx: &mut Context) -> Result<()> {
        summary.events.append(&mut self.counts_by_view(cx)?);
        let counters = cx.backend.counters();
        let overflows = cx.backend.probes().and_then(|it| it.overflows.as_ref());
        let all = overflows.into_iter().flat_map(|it| &it.all);
        for sampled in all.filter(|it| self.sources.contains_key(&it.source)) {
            let (name, reading) = (&sampled.counter.name, sampled.read());
            let due = reading.count / sampled.counter.period;
            // Each CPU may be part of the way to its next overflow.
            let cpus = u64::from(hotwait_sys::cpus::count());
            let missed = due.saturating_sub(counters.arrivals(sampled.source) + cpus);
            let mut warn = |warning| summary.warnings.push(warning);
            if reading.running_ns < reading.enabled_ns / 100 * 99 {
                warn(format!(
                    "`{name}` took turns with other counters, and counted for {} of the time: its \
                     counts are scaled up from that",
                    percent(reading.running_ns, reading.enabled_ns)
                ));
            }
            if reading.is_throttled {
                warn(format!(
                    "the kernel throttled `{name}`, so its counts are too low: give it a longer period"
                ));
            }
            if missed > due / MISSED_WORTH_A_WARNING {
                warn(format!(
                    "{} of the overflows of `{name}`, in all processes, never reached the probe, so \
                     its counts may be that much too low",
                    percent(missed, due)
                ));
            }
            if reading.cpus_without > 0 {
                let cpus = counted(reading.cpus_without, "CPU");
                warn(format!("`{name}` could not be counted on {cpus}"));
            }
        }
        // Minor and major faults have one name.
        summary.warnings.dedup();
        Ok(())
    }

    fn counts_by_view(&self, cx: &Context) -> Result<BTreeMap<String, EventCounts>> {
        let counters = cx.backend.counters();
        let mut sums = BTreeMap::<String, EventCounts>::new();
        for (source, (view, counts)) in &self.sources {
            let sum = sums.entry(view.clone()).or_default();
            sum.events += counts.events;
            sum.incomplete += counts.incomplete;
            sum.lost += counts.lost + counters.losses(*source);
        }
        sums.retain(|_, sum| sum.events + sum.lost > 0);
        Ok(sums)
    }
}
