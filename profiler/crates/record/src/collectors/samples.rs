//! The CPU samples.

use super::SWEEPS_FOR_STACK;
use super::collector::{Collector, Context, Input, Resolved, Sweep};
use crate::capture::CaptureBuilder;
use crate::health::{NESTED, NO_STACK, RING_FULL, losses};
use crate::options::Options;
use crate::summary::Summary;
use anyhow::Result;
use hotwait_capture::schema::{Health, Samples};
use hotwait_capture::{StackId, ThreadId};
use hotwait_common::counter::Counter;
use hotwait_common::message::{SampleMessage, tag};

#[derive(Default)]
pub struct SampleCollector {
    /// Those whose stacks have not been finished, each with the sweeps that it has waited.
    pending: Vec<(SampleMessage, u32)>,
    /// This chunk's, each with its time in microseconds.
    rows: Vec<(u64, ThreadId, StackId)>,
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
        if let Input::Message(message) = input {
            self.pending.extend(message.decode::<SampleMessage>(tag::SAMPLE).map(|it| (it, 0)));
        }
    }

    fn resolve(&mut self, Context { stacks, capture, resolved, .. }: &mut Context) {
        self.pending.retain(|(sample, _)| {
            let Some(stack) = stacks.take(sample.stack) else { return true };
            if stack.is_own {
                self.own += 1;
                return false;
            }
            *(if sample.stack.is_copy() { &mut self.from_copies } else { &mut self.in_kernel }) +=
                1;
            self.incomplete += u64::from(stack.is_incomplete);
            let time_us = capture.time(sample.time_ns) / 1000;
            self.rows.push((time_us, capture.thread(&sample.thread), stack.id));
            let SampleMessage { thread, time_ns, .. } = *sample;
            resolved.push(Resolved::Sample { thread, time_ns, stack: stack.id });
            false
        });
    }

    fn end_sweep(&mut self, sweep: &Sweep, cx: &mut Context) {
        if sweep.is_periodic() && !cx.stacks.awaits_tables() {
            self.pending.iter_mut().for_each(|(_, sweeps)| *sweeps += 1);
            self.without_stack +=
                self.pending.extract_if(.., |it| it.1 >= SWEEPS_FOR_STACK).count() as u64;
        }
    }

    fn end_chunk(&mut self, health: &mut Health, cx: &mut Context) -> Result<()> {
        write(&mut self.rows, &mut cx.capture);
        let clock = cx.backend.probes().and_then(|it| it.clock.as_ref());
        // Before the counters, or the ticks in between would seem to be missed.
        let (ticks_due, period_ns) =
            clock.map_or((0, u64::MAX), |it| (it.ticks_due(), it.period_ns));
        let counters = cx.backend.counters();
        let unseen = ticks_due.saturating_sub(counters[Counter::Ticks]);
        // The kernel skips those that fall in a counter's probe.
        let skipped = unseen.min(counters[Counter::OverflowNs] / period_ns);
        health.sampled = counters[Counter::Samples].saturating_sub(self.own);
        (health.unwound_in_kernel, health.unwound_from_copies) = (self.in_kernel, self.from_copies);
        health.lost_samples = losses(&[
            (RING_FULL, counters[Counter::SamplesLostToRing]),
            (NESTED, counters[Counter::SamplesLostToNesting]),
            (NO_STACK, self.without_stack),
        ]);
        health.own_samples = counters[Counter::OwnSamples] + self.own + skipped;
        (health.ticks_due, health.ticks_missed) = (ticks_due, unseen - skipped);
        Ok(())
    }

    fn flush(&mut self, _: &mut Context) {
        self.without_stack += self.pending.drain(..).count() as u64;
    }

    fn finish(&mut self, summary: &mut Summary, _: &mut Context) -> Result<()> {
        summary.incomplete_samples = self.incomplete;
        Ok(())
    }
}

/// A time too long for a gap starts another batch.
fn write(rows: &mut Vec<(u64, ThreadId, StackId)>, capture: &mut CaptureBuilder) {
    rows.sort_unstable();
    for batch in rows.chunk_by(|a, b| b.0 - a.0 <= u32::MAX.into()) {
        let (start_us, mut last_us) = (batch[0].0, batch[0].0);
        let gaps = batch.iter().map(|row| (row.0 - std::mem::replace(&mut last_us, row.0)) as u32);
        capture.chunk().samples.push(Samples {
            gaps_us: gaps.collect(),
            start_ns: start_us * 1000,
            end_ns: last_us * 1000 + 1,
            threads: batch.iter().map(|row| row.1.0).collect(),
            stacks: batch.iter().map(|row| row.2.0).collect(),
            counts: vec![1; batch.len()],
            sample_weight: 0,
        });
    }
    rows.clear();
}
