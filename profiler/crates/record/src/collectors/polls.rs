//! The long times in which event loops did not poll.
//!
//! A loop that is never out of work polls without sleeping, which only a probe on every system call of
//! the host can see. That is attached while there are loops, and while the calls are few.

use super::SECOND_NS;
use super::collector::{Collector, Context, Input};
use crate::bpf::hooks::OnDemand;
use crate::options::Options;
use anyhow::Result;
use hotwait_capture::schema::{Health, PollGap};
use hotwait_common::account::TimeRange;
use hotwait_common::counter::Counter;
use hotwait_common::message::{PollGapMessage, tag};
use hotwait_common::settings::CALLS_IN_A_BATCH;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

/// The probe adds up to 100 ns to each, so these keep it under 1% and 0.25% of the CPUs.
const CALLS_PER_CPU_SECOND: u64 = 100_000;
const CALLS_PER_CPU_SECOND_ON_HOST: u64 = 25_000;
/// The calls of this much time may come at once.
const BURST_NS: u64 = SECOND_NS / 4;
const PAUSE_NS: u64 = 10 * SECOND_NS;
/// It is attached from the start for this long, to find the loops that never sleep.
const SEARCH_NS: u64 = SECOND_NS / 2;
const GAPS_IN_A_CHUNK: usize = 200;

pub struct PollCollector {
    /// The time in which a batch of calls is earned, and the time by which all so far are.
    batch_ns: u64,
    earned_ns: u64,
    /// The last time in which it was attached; that has no end while it still is.
    traced: TimeRange,
    paused_until_ns: u64,
    /// By tid, until a snapshot gives the thread.
    gaps: FxHashMap<u32, Vec<PollGap>>,
}

impl Collector for PollCollector {
    /// An agent's history lacks the times of the samples that would say what a loop did.
    fn new(options: &Options, cx: &mut Context) -> Result<Option<Self>> {
        let is_focused = options.target.is_focused();
        let calls = if is_focused {
            CALLS_PER_CPU_SECOND / options.lightness()
        } else {
            CALLS_PER_CPU_SECOND_ON_HOST
        };
        Ok((options.threshold.is_some() && !options.is_live).then(|| Self {
            batch_ns: CALLS_IN_A_BATCH * SECOND_NS / (calls * u64::from(cx.recording.cpus.max(1))),
            earned_ns: 0,
            traced: TimeRange::default(),
            paused_until_ns: 0,
            gaps: FxHashMap::default(),
        }))
    }

    fn prepare(&mut self, cx: &mut Context) -> Result<()> {
        self.trace(true, cx);
        Ok(())
    }

    fn receive(&mut self, input: Input, cx: &mut Context) {
        match input {
            Input::Message(message) if message.tag() == Some(tag::CALLS) => {
                let now_ns = cx.backend.now_ns();
                self.earned_ns = self.earned_ns.max(now_ns) + self.batch_ns;
                // Each CPU counts by itself, so all their batches may come together.
                let batches_ns = self.batch_ns * u64::from(cx.recording.cpus);
                if self.earned_ns > now_ns + BURST_NS + batches_ns {
                    self.paused_until_ns = now_ns + PAUSE_NS;
                    self.trace(false, cx);
                }
            }
            Input::Message(message) => {
                let Some(PollGapMessage { tid, range, .. }) = message.decode(tag::POLL_GAP) else {
                    return;
                };
                let [start_ns, end_ns] =
                    [range.start_ns, range.end_ns].map(|ns| cx.capture.time(ns));
                let is_confirmed = cx.capture.time(self.traced.start_ns) <= start_ns
                    && range.end_ns <= self.traced.end_ns;
                let gap = PollGap {
                    thread: 0,
                    start_ns,
                    length_ns: end_ns.saturating_sub(start_ns),
                    is_confirmed,
                };
                self.gaps.entry(tid).or_default().push(gap);
            }
            Input::Thread(found) => {
                for gap in self.gaps.remove(&found.thread.tid).unwrap_or_default() {
                    let thread = cx.capture.thread(&found.thread).0;
                    cx.capture.chunk().poll_gaps.push(PollGap { thread, ..gap });
                }
            }
            _ => {}
        }
    }

    fn tick(&mut self, cx: &mut Context) -> Result<()> {
        let now_ns = cx.backend.now_ns();
        let is_of_use =
            cx.capture.time(now_ns) < SEARCH_NS || cx.backend.counters()[Counter::Loops] > 0;
        self.trace(is_of_use && now_ns >= self.paused_until_ns, cx);
        Ok(())
    }

    fn end_chunk(&mut self, _: &mut Health, cx: &mut Context) -> Result<()> {
        let gaps = &mut cx.capture.chunk().poll_gaps;
        // Without its first, a loop would seem never to have polled.
        gaps.sort_unstable_by_key(|it| (it.start_ns != 0, Reverse(it.length_ns)));
        gaps.truncate(gaps.partition_point(|it| it.start_ns == 0) + GAPS_IN_A_CHUNK);
        Ok(())
    }
}

impl PollCollector {
    fn trace(&mut self, is_wanted: bool, cx: &mut Context) {
        if is_wanted == (self.traced.end_ns == u64::MAX) {
            return;
        }
        let before_ns = cx.backend.now_ns();
        if cx.backend.probes().is_some_and(|it| it.demand(OnDemand::Calls, is_wanted)) {
            self.traced = TimeRange { start_ns: cx.backend.now_ns(), end_ns: u64::MAX };
        } else if !is_wanted {
            self.traced.end_ns = before_ns;
        }
    }
}
