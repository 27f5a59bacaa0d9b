//! The waits: those that ended with a stack or without, and those that a sweep found open.

mod lenders;
mod open;
mod rows;
mod sockets;
mod sums;
mod tally;
mod thinned;

use super::SWEEPS_FOR_STACK;
use super::collector::{Collector, Context, Input, Resolved, ResolvedWait, Sweep};
use super::threads::ThreadKey;
use crate::capture::{CaptureBuilder, InUse};
use crate::health::{NESTED, NO_STACK, RING_FULL, losses};
use crate::options::Options;
use crate::process::Processes;
use crate::summary::Summary;
use crate::tasks::SocketKey;
use anyhow::Result;
use hotwait_capture::StackId;
use hotwait_capture::schema::{Health, Wait};
use hotwait_common::account::WaitPhase;
use hotwait_common::counter::Counter;
use hotwait_common::frame::StackKey;
use hotwait_common::handover::Handover;
use hotwait_common::message::{self, ThinnedWait, ThreadInfo, WaitMessage, context_kind, tag};
use hotwait_common::socket::Role;
use lenders::Lender;
use open::OpenWaits;
use rows::{futex, holder, split, waker, with_stack};
use sockets::Sockets;
use tally::Tally;
use thinned::ThinnedWaits;

struct PendingWait {
    thread: ThreadInfo,
    handover: Handover,
    waker_tid: u32,
    answered: Option<SocketKey>,
    stack: StackKey,
    waker_stack: StackKey,
    /// Blocked, throttled and runnable.
    parts: [Option<Wait>; 3],
    /// Of the blocked part, and of the other two.
    strides_ns: [u64; 2],
    /// The stack with which a sweep had found it open. Without its end, it would stay so for ever.
    stack_when_open: Option<StackId>,
    sweeps_waited: u32,
}

#[derive(Default)]
pub struct WaitCollector {
    sockets: Sockets,
    pending: Vec<PendingWait>,
    thinned: ThinnedWaits,
    open: OpenWaits,
    tally: Tally,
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
                self.open.update(found, &mut self.tally, &mut cx.capture);
                self.thinned.update(found, &mut cx.capture);
            }
            Input::Message(message) => {
                if let Some(wait) = message.decode_start::<ThinnedWait>(tag::THINNED) {
                    if wait.weight_ns != 0 {
                        self.thinned.sums.add(&wait);
                    }
                } else if let Some(wait) = message.decode(tag::WAIT) {
                    self.add(&wait, &mut cx.capture, &cx.tracker.processes);
                }
            }
            _ => {}
        }
    }

    fn resolve(&mut self, Context { stacks, capture, resolved, .. }: &mut Context) {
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
            let PendingWait {
                thread, handover, waker_tid, mut parts, strides_ns, answered, ..
            } = pending;
            let (key, delivery) = (
                ThreadKey::of(&thread),
                capture.kernel.delivery_in(waker_stack, &capture.interner),
            );
            for wait in parts.iter_mut().flatten() {
                wait.stack = stack.id.0;
                wait.waker = wait.waker.map(|waker| {
                    with_stack(waker, waker_stack, handover.wakeup, thread.tid, delivery, capture)
                });
                let (delivery, stride_ns) = if wait.is_runnable {
                    (None, strides_ns[1])
                } else {
                    (delivery, strides_ns[0])
                };
                let answered = answered.filter(|_| !wait.is_runnable && !wait.is_open);
                let found = ResolvedWait {
                    thread,
                    wait: *wait,
                    handover,
                    waker_tid,
                    delivery,
                    stride_ns,
                    answered,
                };
                resolved.push(Resolved::Wait(found.into()));
                if wait.is_open {
                    self.open.write(key, *wait, stack.is_incomplete, capture);
                } else {
                    self.tally.write(*wait, stack.is_incomplete, capture);
                }
            }
            for (parts, stride_ns) in [&parts[..1], &parts[1..]].iter().zip(strides_ns) {
                let parts = Vec::from_iter(parts.iter().flatten().copied());
                if let Some(site) = parts.first().map(|it| it.site).filter(|site| *site != 0) {
                    let lender = Lender::new(parts, stack.is_incomplete, stride_ns);
                    self.thinned.lenders.add(key, site, lender);
                }
            }
        }
    }

    fn end_sweep(&mut self, sweep: &Sweep, Context { capture, stacks, .. }: &mut Context) {
        if sweep.is_periodic() && !stacks.awaits_tables() {
            self.give_up_on_stacks(capture);
        }
        self.thinned.end_sweep(sweep, &mut self.tally, capture);
        self.open.end_sweep(&mut self.tally, capture);
    }

    /// The open waits have ended with the file.
    fn switch_waits(&mut self, _: &mut Context) {
        (self.pending, self.thinned, self.open) = Default::default();
    }

    fn mark(&self, in_use: &mut InUse) {
        let pending = self.pending.iter().flat_map(|it| it.parts).flatten();
        pending.chain(self.open.written()).for_each(|wait| in_use.add_wait(wait));
        in_use.stacks.extend(self.pending.iter().filter_map(|it| it.stack_when_open));
        self.thinned.mark(in_use);
    }

    /// What is still pending counts as lost.
    fn flush(&mut self, Context { capture, .. }: &mut Context) {
        let parts = self.pending.drain(..).flat_map(|pending| pending.parts).flatten();
        self.tally.without_stack_ns += parts.map(|wait| wait.weight_ns()).sum::<u64>();
        self.thinned.flush(&mut self.tally, capture);
        self.open.flush(&mut self.tally, capture);
    }

    fn end_chunk(&mut self, health: &mut Health, cx: &mut Context) -> Result<()> {
        let counters = cx.backend.counters();
        health.lost_wait_ns = losses(&[
            (RING_FULL, counters[Counter::WaitNsLostToRing].saturating_sub(self.tally.rescued_ns)),
            (NESTED, counters[Counter::WaitNsLostToNesting]),
            (NO_STACK, self.tally.without_stack_ns),
        ]);
        Ok(())
    }

    fn finish(&mut self, summary: &mut Summary, _: &mut Context) -> Result<()> {
        (summary.wait_ns, summary.incomplete_wait_ns) =
            (self.tally.recorded_ns, self.tally.incomplete_ns);
        Ok(())
    }
}

impl WaitCollector {
    fn give_up_on_stacks(&mut self, capture: &mut CaptureBuilder) {
        self.pending.iter_mut().for_each(|it| it.sweeps_waited += 1);
        for pending in self.pending.extract_if(.., |it| it.sweeps_waited >= SWEEPS_FOR_STACK) {
            for wait in pending.parts.into_iter().flatten() {
                match pending.stack_when_open.filter(|_| !wait.is_open) {
                    Some(stack) => {
                        self.tally.write(Wait { stack: stack.0, ..wait }, false, capture)
                    }
                    None => self.tally.without_stack_ns += wait.weight_ns(),
                }
            }
        }
    }

    fn add(&mut self, message: &WaitMessage, capture: &mut CaptureBuilder, processes: &Processes) {
        let thread = ThreadKey::of(&message.thread);
        let when_open = self.open.written_of(thread).filter(|it| {
            [message.blocked, message.runnable]
                .iter()
                .any(|part| capture.time(part.range.start_ns) == it.start_ns)
        });
        let common = Wait {
            thread: capture.thread(&message.thread).0,
            syscall: message.syscall.try_into().ok(),
            ..Wait::default()
        };
        let blocked = self.accept(
            thread,
            &message.blocked,
            message.open == message::open::BLOCKED,
            common,
            capture,
        );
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
            message.open == message::open::RUNNABLE,
            runnable,
            capture,
        );
        let [throttled, runnable] =
            runnable.map_or([None; 2], |wait| split(wait, message.throttled_ns));
        let runnable =
            runnable.map(|wait| Wait { holder: holder(&message.holder, capture), ..wait });
        let has_waker = blocked.is_some_and(|wait| wait.waker.is_some());
        let waker_stack = if has_waker { message.waker.stack } else { StackKey::NONE };
        let (waker, socket) = (&message.waker.context, &message.socket);
        self.pending.push(PendingWait {
            thread: message.thread,
            handover: message.handover,
            waker_tid: if waker.kind == context_kind::TARGET { waker.thread.tid } else { 0 },
            answered: (socket.rank == Role::HIGHEST_RANK && message.handover.is_poll != 0)
                .then_some((socket.id, socket.state.sent)),
            stack: message.stack,
            waker_stack,
            parts: [blocked, throttled, runnable],
            strides_ns: [message.blocked.stride_ns, message.runnable.stride_ns],
            stack_when_open: when_open.map(|it| it.stack_id()),
            sweeps_waited: 0,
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
        let wait = Wait {
            start_ns: capture.time(part.range.start_ns),
            length_ns: part.range.length(),
            sampled_weight_ns: if part.is_sampled != 0 { part.weight_ns } else { 0 },
            is_open,
            site: part.site,
            ..wait
        };
        (part.weight_ns != 0 && self.open.admit(thread, &wait, &mut self.tally, capture))
            .then_some(wait)
    }
}
