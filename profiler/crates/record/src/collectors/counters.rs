//! The overflows of `--counter`, summed where they lie close together.

use super::collector::{Collector, Context, Input};
use super::events::{Event, EventQueue, SLOT_NS};
use crate::options::Options;
use crate::summary::Summary;
use anyhow::Result;
use hotwait_capture::schema::{self, Health};
use hotwait_capture::{StackId, ThreadId, scaled};
use hotwait_common::event::Overflow;
use rustc_hash::FxHashMap;

pub struct CounterCollector {
    queue: EventQueue,
    /// By counter. Its index is its events' source.
    periods: Vec<u64>,
    /// By thread, stack and counter: the latest row in the chunk.
    rows: FxHashMap<(ThreadId, StackId, u32), usize>,
}

impl Collector for CounterCollector {
    fn new(options: &Options, cx: &mut Context) -> Result<Option<Self>> {
        let counters = &options.events.counters;
        cx.recording.counters.extend(counters.iter().map(|it| schema::Counter {
            name: it.name.clone(),
            event: it.event.canonical_name().to_owned(),
            period: it.period,
        }));
        Ok((!counters.is_empty()).then(|| Self {
            queue: EventQueue::new((0..).zip(counters.iter().map(|it| &*it.name))),
            periods: counters.iter().map(|it| it.period).collect(),
            rows: FxHashMap::default(),
        }))
    }

    fn receive(&mut self, input: Input, _: &mut Context) {
        self.queue.receive(input);
    }

    fn resolve(&mut self, cx: &mut Context) {
        while let Some((message, Event { thread, stack, time_ns, .. })) = self.queue.next(cx) {
            let Overflow { enabled_ns, running_ns, .. } = bytemuck::cast(message.detail);
            let (counter, period) = (message.source, self.periods[message.source as usize]);
            let count = scaled(period, enabled_ns.max(1), running_ns.max(1)).max(period);
            let rows = &mut cx.capture.measured().overflows;
            let latest = self.rows.entry((thread, stack, counter)).or_insert(usize::MAX);
            match rows.get_mut(*latest).filter(|it| it.time_ns / SLOT_NS == time_ns / SLOT_NS) {
                Some(row) => (row.samples, row.count) = (row.samples + 1, row.count + count),
                None => {
                    *latest = rows.len();
                    let (thread, stack) = (thread.0, stack.0);
                    rows.push(schema::Overflow {
                        thread,
                        stack,
                        time_ns,
                        counter,
                        samples: 1,
                        count,
                    });
                }
            }
        }
    }

    fn end_chunk(&mut self, health: &mut Health, cx: &mut Context) -> Result<()> {
        self.rows.clear();
        self.queue.report_losses(health, cx)
    }

    fn finish(&mut self, summary: &mut Summary, cx: &mut Context) -> Result<()> {
        self.queue.summarize(summary, cx)
    }
}
