//! The waits: those that ended with a stack or without, and those that a sweep found open.
//!
//! An open wait is written once, and lasts until a closed one with the same start replaces it. So
//! an idle thread costs nothing for each further second, and a killed recorder leaves it counted.

mod lenders;
mod rows;
mod sockets;
mod sums;

use super::collector::{Collector, Context, Input, Sweep, SweepKind};
use super::threads::{SWEEPS_UNTIL_GONE, ThreadKey};
use crate::capture::CaptureBuilder;
use crate::health::{NESTED, NO_STACK, RING_FULL, losses};
use crate::options::Options;
use crate::process::Processes;
use crate::summary::Summary;
use anyhow::Result;
use hotwait_capture::schema::{Health, Wait};
use hotwait_capture::{StackId, sum};
use hotwait_common::account::WaitPhase;
use hotwait_common::counter::Counter;
use hotwait_common::frame::StackKey;
use hotwait_common::message::{Snapshot, ThreadInfo, WaitMessage, open, snapshot, tag};
use lenders::{Lender, Lenders, Loan};
use rows::{futex, holder, split, waker, with_stack};
use rustc_hash::FxHashMap;
use sockets::Sockets;
use sums::{ClosedSum, Sums};

/// A sum whose site has had no stack for this long is given up.
const LONGEST_WAIT_FOR_STACK_NS: u64 = 60_000_000_000;

struct PendingWait {
    thread: ThreadKey,
    stack: StackKey,
    waker_stack: StackKey,
    /// Blocked, throttled and runnable.
    parts: [Option<Wait>; 3],
    /// Of the blocked part, and of the other two.
    strides_ns: [u64; 2],
}

struct OpenWait {
    start_ns: u64,
    /// Up to when it was last seen to go on.
    length_ns: u64,
    /// As it was written, once its stack was ready; and whether that stack is incomplete.
    written: Option<(Wait, bool)>,
    /// Sweeps that have ended since it was last seen to go on.
    sweeps_missed: u32,
}

#[derive(Default)]
pub struct WaitCollector {
    sockets: Sockets,
    pending: Vec<PendingWait>,
    sums: Sums,
    /// They wait for the end of a sweep, or for their site's first stack.
    closed_sums: Vec<ClosedSum>,
    /// Of the final sweeps, for the sums that come after those.
    last_seen: FxHashMap<u32, ThreadInfo>,
    lenders: Lenders,
    /// When the last sweep began.
    swept_ns: u64,
    /// Both a sweep and the thread's own probe may report a wait: the first one counts.
    closed_until_ns: FxHashMap<ThreadKey, u64>,
    open: FxHashMap<ThreadKey, OpenWait>,
    recorded_ns: u64,
    incomplete_ns: u64,
    without_stack_ns: u64,
    /// Of waits that the probes count as lost whole: the part that a sweep had seen.
    rescued_ns: u64,
}

impl Collector for WaitCollector {
    fn new(options: &Options, _: &mut Context) -> Result<Option<Self>> {
        let mut collector = Self::default();
        collector.sockets.omits_client_ports = options.is_live;
        Ok(Some(collector))
    }

    fn receive(&mut self, input: Input, cx: &mut Context) {
        match input {
            Input::Thread(found) => {
                self.update_open(found, &mut cx.capture);
                self.close_sums(&found.thread, &mut cx.capture);
                if found.time_ns >= cx.capture.window.stop_ns {
                    self.last_seen.insert(found.thread.tid, found.thread);
                }
            }
            Input::Message(message) => {
                if let Some(wait) = message.decode(tag::THINNED) {
                    self.sums.add(&wait);
                } else if let Some(wait) = message.decode(tag::WAIT) {
                    self.add(&wait, &mut cx.capture, &cx.tracker.processes);
                }
            }
            _ => {}
        }
    }

    fn resolve(&mut self, Context { stacks, capture, .. }: &mut Context) {
        for pending in std::mem::take(&mut self.pending) {
            let awaits_waker = pending.waker_stack.is_copy()
                && stacks.peek(pending.waker_stack).is_none()
                && stacks.awaits_tables();
            let Some(stack) = (!awaits_waker).then(|| stacks.take(pending.stack)).flatten() else {
                self.pending.push(pending);
                continue;
            };
            let waker_stack =
                stacks.take(pending.waker_stack).map_or(StackId::EMPTY, |stack| stack.id);
            let mut parts = pending.parts;
            for wait in parts.iter_mut().flatten() {
                wait.stack = stack.id.0;
                wait.waker = wait.waker.map(|waker| with_stack(waker, waker_stack, capture));
                self.write(pending.thread, *wait, stack.is_incomplete, capture);
            }
            for (parts, stride_ns) in [&parts[..1], &parts[1..]].iter().zip(pending.strides_ns) {
                let parts = Vec::from_iter(parts.iter().flatten().copied());
                if let Some(site) = parts.first().map(|it| it.site).filter(|site| *site != 0) {
                    let lender = Lender::new(parts, stack.is_incomplete, stride_ns);
                    self.lenders.add(pending.thread, site, lender);
                }
            }
        }
    }

    /// A wait that has ended unreported, because the ring was full, is closed where it was last seen.
    fn end_sweep(&mut self, sweep: &Sweep, Context { capture, .. }: &mut Context) {
        self.swept_ns = capture.time(sweep.started_ns);
        self.write_sums(capture);
        if sweep.kind != SweepKind::Final {
            self.without_stack_ns += self.sums.end_sweep();
            self.lenders.end_sweep(self.swept_ns);
        }
        let missed = self.open.extract_if(|_, open| {
            open.sweeps_missed += 1;
            open.sweeps_missed > SWEEPS_UNTIL_GONE
        });
        for (thread, open) in missed.collect::<Vec<_>>() {
            if let Some(closed_ns) = self.closed_until_ns.get_mut(&thread) {
                *closed_ns = (open.start_ns + open.length_ns).max(*closed_ns);
            }
            self.close_unreported(&open, capture);
        }
    }

    /// Counts what is still pending as lost, and closes or counts the open waits.
    fn flush(&mut self, Context { capture, .. }: &mut Context) {
        let parts = self.pending.drain(..).flat_map(|pending| pending.parts).flatten();
        self.without_stack_ns += parts.map(|wait| wait.weight_ns()).sum::<u64>();
        for tid in self.sums.tids() {
            match self.last_seen.remove(&tid) {
                Some(thread) => self.close_sums(&thread, capture),
                None => self.without_stack_ns += sum(self.sums.take(tid).map(|it| it.weight_ns)),
            }
        }
        self.write_sums(capture);
        self.without_stack_ns += sum(self.closed_sums.drain(..).map(|it| it.2.weight_ns));
        let end_ns = capture.time(u64::MAX);
        for (_, open) in std::mem::take(&mut self.open) {
            if open.start_ns + open.length_ns < end_ns {
                self.close_unreported(&open, capture);
            } else if let Some((_, is_incomplete)) = open.written {
                self.count(open.length_ns, is_incomplete);
            }
        }
    }

    fn end_chunk(&mut self, health: &mut Health, cx: &mut Context) -> Result<()> {
        let counters = cx.backend.counters();
        health.lost_wait_ns = losses(&[
            (RING_FULL, counters[Counter::WaitNsLostToRing].saturating_sub(self.rescued_ns)),
            (NESTED, counters[Counter::WaitNsLostToNesting]),
            (NO_STACK, self.without_stack_ns),
        ]);
        Ok(())
    }

    fn finish(&mut self, summary: &mut Summary, _: &mut Context) -> Result<()> {
        (summary.wait_ns, summary.incomplete_wait_ns) = (self.recorded_ns, self.incomplete_ns);
        Ok(())
    }
}

impl WaitCollector {
    fn add(&mut self, message: &WaitMessage, capture: &mut CaptureBuilder, processes: &Processes) {
        let thread = ThreadKey::of(&message.thread);
        let common = Wait {
            thread: capture.thread(&message.thread).0,
            syscall: message.syscall.try_into().ok(),
            ..Wait::default()
        };
        let blocked =
            self.accept(thread, &message.blocked, message.open == open::BLOCKED, common, capture);
        let blocked = blocked.map(|wait| Wait {
            in_iowait: message.in_iowait != 0,
            futex: futex(message, capture, processes),
            socket: self.sockets.describe(&message.socket, &mut capture.interner),
            waker: waker(&message.waker, capture),
            ..wait
        });
        let runnable = Wait { is_runnable: true, ..common };
        let runnable = self.accept(
            thread,
            &message.runnable,
            message.open == open::RUNNABLE,
            runnable,
            capture,
        );
        let [throttled, runnable] =
            runnable.map_or([None; 2], |wait| split(wait, message.throttled_ns));
        let runnable =
            runnable.map(|wait| Wait { holder: holder(&message.holder, capture), ..wait });
        let has_waker = blocked.is_some_and(|wait| wait.waker.is_some());
        let waker_stack = if has_waker { message.waker.stack } else { StackKey::NONE };
        self.pending.push(PendingWait {
            thread,
            stack: message.stack,
            waker_stack,
            parts: [blocked, throttled, runnable],
            strides_ns: [message.blocked.stride_ns, message.runnable.stride_ns],
        });
    }

    fn accept(
        &mut self,
        thread: ThreadKey,
        part: &WaitPhase,
        is_open: bool,
        wait: Wait,
        capture: &mut CaptureBuilder,
    ) -> Option<Wait> {
        let start_ns = capture.time(part.range.start_ns);
        let closed_until_ns = self.closed_until_ns.entry(thread).or_default();
        if part.weight_ns == 0 || start_ns < *closed_until_ns {
            return None;
        }
        let length_ns = part.range.length();
        if !is_open {
            *closed_until_ns = start_ns + length_ns;
        }
        if let Some(earlier) = self.open.remove(&thread).filter(|open| open.start_ns != start_ns) {
            self.close_unreported(&earlier, capture);
        }
        if is_open {
            self.open
                .insert(thread, OpenWait { start_ns, length_ns, written: None, sweeps_missed: 0 });
        }
        let sampled_weight_ns = if part.is_sampled != 0 { part.weight_ns } else { 0 };
        Some(Wait { start_ns, length_ns, sampled_weight_ns, is_open, site: part.site, ..wait })
    }

    fn write(
        &mut self,
        thread: ThreadKey,
        wait: Wait,
        is_incomplete: bool,
        capture: &mut CaptureBuilder,
    ) {
        if wait.is_open {
            let open = self.open.get_mut(&thread).filter(|open| open.start_ns == wait.start_ns);
            // It has been closed while its stack was being finished.
            let Some(open) = open else { return };
            open.written = Some((wait, is_incomplete));
        } else {
            self.count(wait.weight_ns(), is_incomplete);
        }
        capture.chunk().waits.push(wait);
    }

    fn close_sums(&mut self, thread: &ThreadInfo, capture: &mut CaptureBuilder) {
        let (key, mut id) = (ThreadKey::of(thread), None);
        for sum in self.sums.take(thread.tid) {
            self.closed_sums.push((key, *id.get_or_insert_with(|| capture.thread(thread)), sum));
        }
    }

    fn write_sums(&mut self, capture: &mut CaptureBuilder) {
        // Rows that are alike pack better side by side.
        self.closed_sums.sort_unstable_by_key(|(_, id, sum)| (sum.site, *id, sum.range.start_ns));
        for closed @ (key, id, sum) in std::mem::take(&mut self.closed_sums) {
            let times = capture.time(sum.range.start_ns)..capture.time(sum.range.end_ns);
            let loans = self.lenders.lend(key, sum.site, &times, sum.weight_ns);
            if loans.is_empty() && times.end + LONGEST_WAIT_FOR_STACK_NS > self.swept_ns {
                self.closed_sums.push(closed);
            } else if loans.is_empty() {
                self.without_stack_ns += sum.weight_ns;
            }
            for Loan { wait, is_incomplete, weight_ns, borrowed_ns } in loans {
                self.count(weight_ns, is_incomplete);
                capture.chunk().waits.push(Wait {
                    thread: id.0,
                    start_ns: times.start,
                    span_ns: (times.end - times.start).max(1),
                    length_ns: sum.length_ns,
                    longest_ns: if sum.longest_ns > sum.length_ns { sum.longest_ns } else { 0 },
                    sampled_weight_ns: weight_ns,
                    sample_weight_ns: Some((sum.variance / sum.weight_ns as f64) as u64),
                    borrowed_ns,
                    ..wait
                });
            }
        }
    }

    /// Notes whether the thread's open wait still goes on.
    fn update_open(&mut self, found: &Snapshot, capture: &mut CaptureBuilder) {
        let thread = ThreadKey::of(&found.thread);
        if found.flags & snapshot::LAST != 0 {
            self.closed_until_ns.remove(&thread);
        }
        if let Some(open) = self.open.get_mut(&thread)
            && capture.time(found.times.since_ns) == open.start_ns
        {
            open.length_ns = capture.time(found.time_ns).saturating_sub(open.start_ns);
            open.sweeps_missed = 0;
        }
        if found.flags & snapshot::LEFT != 0
            && let Some(open) = self.open.remove(&thread)
        {
            self.close(&open, capture);
        }
    }

    fn close_unreported(&mut self, open: &OpenWait, capture: &mut CaptureBuilder) {
        self.rescued_ns += open.written.map_or(0, |_| open.length_ns);
        self.close(open, capture);
    }

    fn close(&mut self, open: &OpenWait, capture: &mut CaptureBuilder) {
        if let Some((wait, is_incomplete)) = open.written {
            self.count(open.length_ns, is_incomplete);
            capture.chunk().waits.push(Wait { is_open: false, length_ns: open.length_ns, ..wait });
        }
    }

    fn count(&mut self, weight_ns: u64, is_incomplete: bool) {
        self.recorded_ns += weight_ns;
        self.incomplete_ns += if is_incomplete { weight_ns } else { 0 };
    }
}
