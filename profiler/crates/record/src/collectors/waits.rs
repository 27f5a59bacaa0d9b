//! The waits: those that ended, and those that a sweep found open.
//!
//! An open wait is written once, and lasts until a closed one with the same start replaces it. So
//! an idle thread costs nothing for each further second, and a killed recorder leaves it counted.

use super::collector::{Collector, Context, Input, Sweep};
use super::sockets::Sockets;
use super::threads::{SWEEPS_UNTIL_GONE, ThreadKey};
use crate::capture::CaptureBuilder;
use crate::health::{NESTED, NO_STACK, RING_FULL, losses};
use crate::options::Options;
use crate::process::Processes;
use crate::summary::Summary;
use anyhow::Result;
use hotwait_capture::StackId;
use hotwait_capture::schema::{Futex, Health, Holder, HolderKind, Wait, Waker, WakerKind};
use hotwait_common::account::WaitPhase;
use hotwait_common::counter::Counter;
use hotwait_common::frame::{ProcessAddress, StackKey};
use hotwait_common::message;
use hotwait_common::message::{
    ExecutionContext, Snapshot, WaitMessage, context_kind, open, snapshot, tag,
};
use rustc_hash::FxHashMap;

const SYS_FUTEX: i32 = hotwait_common::arch::SYSCALLS.futex;
const SYS_FUTEX_WAIT: i32 = 455;

struct PendingWait {
    thread: ThreadKey,
    stack: StackKey,
    waker_stack: StackKey,
    /// Blocked, throttled and runnable.
    parts: [Option<Wait>; 3],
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
            Input::Thread(thread) => self.update_open(thread, &mut cx.capture),
            Input::Message(message) => {
                if let Some(wait) = message.decode(tag::WAIT) {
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
            for mut wait in pending.parts.into_iter().flatten() {
                wait.stack = stack.id.0;
                wait.waker = wait.waker.map(|waker| with_stack(waker, waker_stack, capture));
                self.write(pending.thread, wait, stack.is_incomplete, capture);
            }
        }
    }

    /// A wait that has ended unreported, because the ring was full, is closed where it was last seen.
    fn end_sweep(&mut self, _: &Sweep, Context { capture, .. }: &mut Context) {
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
        let counters = cx.backend.counters()?;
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
        Some(Wait { start_ns, length_ns, sampled_weight_ns, is_open, ..wait })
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

/// The frames have the last word on what is an interrupt: the probes go by a count whose layout
/// changes between kernels.
fn with_stack(waker: Waker, stack: StackId, capture: &mut CaptureBuilder) -> Waker {
    match capture.kernel.interrupt_in(stack, &mut capture.interner) {
        Some(stack) => Waker { kind: WakerKind::Interrupt.into(), thread: None, stack: stack.0 },
        None => Waker { stack: stack.0, ..waker },
    }
}

fn futex(
    message: &WaitMessage,
    capture: &mut CaptureBuilder,
    processes: &Processes,
) -> Option<Futex> {
    let [address, second] = message.syscall_arguments;
    let operation = match message.syscall {
        SYS_FUTEX => second as u32,
        SYS_FUTEX_WAIT => libc::FUTEX_WAIT_BITSET as u32,
        _ => return None,
    };
    let variable = processes.variable_at(
        message.thread.pid,
        message.blocked.range.end_ns,
        ProcessAddress(address),
    );
    let variable = variable.map(|(module, address)| {
        capture.files.variable(module, address, &processes.executables, &mut capture.interner).0
    });
    Some(Futex { address, operation, variable })
}

fn waker(found: &message::Waker, capture: &mut CaptureBuilder) -> Option<Waker> {
    let (kind, thread) = match found.context.kind {
        context_kind::TARGET | context_kind::BYSTANDER => {
            (WakerKind::Task, Some(capture.thread(&found.context.thread).0))
        }
        context_kind::OUTSIDE_NAMESPACE => (WakerKind::Outside, None),
        context_kind::INTERRUPT => (WakerKind::Interrupt, None),
        _ => return None,
    };
    Some(Waker { kind: kind.into(), thread, stack: 0 })
}

fn holder(found: &ExecutionContext, capture: &mut CaptureBuilder) -> Option<Holder> {
    let (kind, thread) = match found.kind {
        context_kind::TARGET | context_kind::BYSTANDER => {
            (HolderKind::Task, Some(capture.thread(&found.thread).0))
        }
        context_kind::OUTSIDE_NAMESPACE => (HolderKind::Outside, None),
        context_kind::IDLE => (HolderKind::Idle, None),
        _ => return None,
    };
    Some(Holder { kind: kind.into(), thread })
}

/// A wait for the CPU as its throttled part and the rest. An open one has no end to share out, and
/// is all of what it has mostly been.
fn split(wait: Wait, throttled_ns: u64) -> [Option<Wait>; 2] {
    let throttled = Wait { is_throttled: true, ..wait };
    if throttled_ns == 0 || wait.is_open && throttled_ns < wait.length_ns / 2 {
        return [None, Some(wait)];
    }
    if throttled_ns >= wait.length_ns || wait.is_open {
        return [Some(throttled), None];
    }
    let share = |ns: u64| {
        (u128::from(wait.sampled_weight_ns) * u128::from(ns) / u128::from(wait.length_ns)) as u64
    };
    let rest_ns = wait.length_ns - throttled_ns;
    [
        Some(Wait { length_ns: throttled_ns, sampled_weight_ns: share(throttled_ns), ..throttled }),
        Some(Wait {
            start_ns: wait.start_ns + throttled_ns,
            length_ns: rest_ns,
            sampled_weight_ns: share(rest_ns),
            ..wait
        }),
    ]
}
