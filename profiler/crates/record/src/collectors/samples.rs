//! The CPU samples.

use super::collector::{Collector, Context, Input};
use crate::backend::SampleCounts;
use crate::health::{NESTED, NO_STACK, RING_FULL, losses};
use crate::options::Options;
use crate::summary::Summary;
use anyhow::Result;
use hotwait_capture::schema::{Health, Samples};
use hotwait_capture::{StackId, ThreadId};
use hotwait_common::counter::Counter;
use std::collections::BTreeMap;
use std::ops::Range;

#[derive(Default)]
pub struct SampleCollector {
    /// Counts whose stacks have not all been finished, with the time that they cover.
    pending: Vec<(Range<u64>, SampleCounts)>,
    in_kernel: u64,
    from_copies: u64,
    incomplete: u64,
    own: u64,
    without_stack: u64,
}

impl Collector for SampleCollector {
    fn new(_: &Options, _: &mut Context) -> Result<Option<Self>> {
        Ok(Some(Self::default()))
    }

    fn receive(&mut self, input: Input, _: &mut Context) {
        if let Input::Samples { times, counts } = input {
            self.pending.push((times.clone(), counts.clone()));
        }
    }

    fn resolve(&mut self, Context { stacks, capture, .. }: &mut Context) {
        for (times, counts) in &mut self.pending {
            // Sorted, the columns pack better.
            let mut found = BTreeMap::<(ThreadId, StackId), u64>::new();
            counts.retain(|(key, count)| {
                let Some(stack) = stacks.take(key.stack) else { return true };
                if stack.is_own {
                    self.own += count;
                    return false;
                }
                *(if key.stack.is_copy() { &mut self.from_copies } else { &mut self.in_kernel }) +=
                    count;
                self.incomplete += if stack.is_incomplete { *count } else { 0 };
                *found.entry((capture.thread(&key.thread), stack.id)).or_default() += count;
                false
            });
            if !found.is_empty() {
                let (threads, stacks) = found.keys().map(|it| (it.0.0, it.1.0)).unzip();
                capture.chunk().samples.push(Samples {
                    start_ns: times.start,
                    end_ns: times.end,
                    threads,
                    stacks,
                    counts: found.into_values().collect(),
                    ..Samples::default()
                });
            }
        }
        self.pending.retain(|(_, counts)| !counts.is_empty());
    }

    fn end_chunk(&mut self, health: &mut Health, cx: &mut Context) -> Result<()> {
        let clock = cx.backend.probes().and_then(|it| it.clock.as_ref());
        // Before the counters, or the ticks in between would seem to be missed.
        let (ticks_due, period_ns) =
            clock.map_or((0, u64::MAX), |it| (it.ticks_due(), it.period_ns));
        let counters = cx.backend.counters()?;
        let unseen = ticks_due.saturating_sub(counters[Counter::Ticks]);
        // The kernel skips those that fall in a counter's probe.
        let skipped = unseen.min(counters[Counter::OverflowNs] / period_ns);
        health.sampled = counters[Counter::Samples].saturating_sub(self.own);
        (health.unwound_in_kernel, health.unwound_from_copies) = (self.in_kernel, self.from_copies);
        health.lost_samples = losses(&[
            (RING_FULL, counters[Counter::SamplesLostToRing]),
            ("counts full", counters[Counter::SamplesLostToCounts]),
            (NESTED, counters[Counter::SamplesLostToNesting]),
            (NO_STACK, self.without_stack),
        ]);
        health.own_samples = counters[Counter::OwnSamples] + self.own + skipped;
        (health.ticks_due, health.ticks_missed) = (ticks_due, unseen - skipped);
        Ok(())
    }

    fn flush(&mut self, _: &mut Context) {
        let counts = self.pending.drain(..).flat_map(|(_, counts)| counts);
        self.without_stack += counts.map(|(_, count)| count).sum::<u64>();
    }

    fn finish(&mut self, summary: &mut Summary, _: &mut Context) -> Result<()> {
        summary.incomplete_samples = self.incomplete;
        Ok(())
    }
}
