//! The causes of waits. Every wait that covers an instant is reported, with a stack or without, so each
//! instant is a whole picture of who waited for whom. Those pictures are far too many to write. So the
//! waits are followed here, about once a second, and the capture gets the sums of their chains.

mod chain;
mod coincidences;
mod groups;
mod instants;
mod lenders;
mod owners;
mod quota;
mod round;
mod tasks;
mod timeline;

use super::SECOND_NS;
use super::collector::{Collector, Context, Input, Resolved, ResolvedWait, Sweep, SweepKind};
use super::threads::is_recorded;
use super::wait_budget::{OPEN_WAIT_NS, stacks_a_second};
use crate::capture::{CaptureBuilder, InUse};
use crate::options::{Options, Threshold};
use crate::summary::Summary;
use anyhow::Result;
use chain::{Follower, traits};
use coincidences::Coincidences;
use hotwait_capture::schema::WakerKind;
use hotwait_common::handover::{Wakeup, wakeup_kind};
use hotwait_common::message::{BirthMessage, Snapshot, ThinnedWait, ThreadInfo, snapshot, tag};
use hotwait_common::site::is_of_blocked;
use instants::WholeInstants;
use lenders::{Lenders, Likeness};
use round::Awaiting;
use std::rc::Rc;
use tasks::TaskCauses;
use timeline::{Sample, Span, Timeline, Timelines};

const ROUND_NS: u64 = 900_000_000;
/// A round waits this long for stacks that are not finished.
const LONGEST_ROUND_NS: u64 = 3 * SECOND_NS;
/// Following a wait at one moment costs about a tenth of a stack.
const MOMENTS_PER_STACK: u64 = 5;
/// The instants that are kept for a long wait. They are fewer where the timelines would hold too much.
const INSTANTS_KEPT: [u64; 2] = [4, 64];
/// In a recording that is left running, only waits up to this long keep so many, or memory would grow for hours.
const RECENT_IF_LIVE_NS: u64 = 120 * SECOND_NS;
const MOST_ENTRIES: usize = 1 << 16;
/// A wait gives no more of its waker's samples to its like.
const SAMPLES_OF_A_WAIT: usize = 4;

pub struct CauseCollector {
    timelines: Timelines,
    lenders: Lenders,
    coincidences: Coincidences,
    instants: WholeInstants,
    instants_kept: u64,
    /// The waits with stacks that have come in this round, by tid.
    new_lenders: Vec<(u32, Span)>,
    awaiting: Vec<Awaiting>,
    tasks: TaskCauses,
    moments_a_second: u64,
    proof_of_running_ns: Option<u64>,
    /// The end of the last round.
    followed_ns: u64,
    /// In a recording that is left running: up to when the open waits have been followed.
    open_followed_ns: Option<u64>,
}

impl Collector for CauseCollector {
    fn new(options: &Options, cx: &mut Context) -> Result<Option<Self>> {
        let Some(threshold) = options.threshold else { return Ok(None) };
        cx.recording.has_causes = true;
        let hides_short_waits = match threshold {
            Threshold::Auto => options.discards_short_waits,
            Threshold::Fixed { ns } => ns > 0,
        };
        Ok(Some(Self {
            timelines: Timelines::default(),
            lenders: Lenders::default(),
            coincidences: Coincidences::default(),
            instants: WholeInstants::default(),
            instants_kept: INSTANTS_KEPT[1],
            new_lenders: Vec::new(),
            awaiting: Vec::new(),
            tasks: TaskCauses::default(),
            moments_a_second: MOMENTS_PER_STACK * stacks_a_second(options, cx.recording.cpus),
            proof_of_running_ns: hides_short_waits.then_some(cx.recording.period_ns),
            followed_ns: 0,
            open_followed_ns: options.is_live.then_some(0),
        }))
    }

    fn receive(&mut self, input: Input, Context { backend, capture, recording, .. }: &mut Context) {
        match input {
            _ if !recording.has_waits => {}
            Input::Message(message) => {
                if let Some(wait) = message.decode_start(tag::THINNED) {
                    self.add_thinned(&wait, capture);
                } else if let Some(birth) = message.decode::<BirthMessage>(tag::BIRTH)
                    && let Some(timeline) = self.timeline(&birth.thread, capture)
                {
                    timeline.creator_tid = birth.creator_tid;
                }
            }
            Input::Thread(found) => self.add_snapshot(found, capture),
            Input::Resolved(Resolved::Wait(found)) => self.add_wait(found, capture),
            Input::Resolved(Resolved::Task(moment)) => self.tasks.add_moment(moment),
            Input::Resolved(Resolved::HasTasks { pid }) => {
                self.tasks.note_process(*pid, capture.time(backend.now_ns()))
            }
            Input::Resolved(Resolved::Sample { thread, time_ns, stack }) if thread.tid != 0 => {
                let sample = Sample {
                    time_ns: capture.time(*time_ns),
                    thread: capture.thread(thread),
                    stack: *stack,
                };
                self.timeline(thread, capture).into_iter().for_each(|it| it.add_sample(sample));
            }
            _ => {}
        }
    }

    fn tick(&mut self, cx: &mut Context) -> Result<()> {
        let now_ns = cx.capture.time(cx.backend.now_ns());
        self.instants.coarsen(cx.wait_stride_ns, now_ns);
        let length_ns = if cx.stacks.awaits_tables() { LONGEST_ROUND_NS } else { ROUND_NS };
        if now_ns >= self.followed_ns + length_ns {
            self.follow(now_ns, cx);
        }
        Ok(())
    }

    /// An agent's history has a part of each open wait in each interval.
    fn end_sweep(&mut self, sweep: &Sweep, cx: &mut Context) {
        if sweep.kind == SweepKind::Discovery {
            return;
        }
        // A thread's end goes unreported when the ring is full.
        let swept_ns = cx.capture.time(sweep.started_ns);
        for timeline in self.timelines.threads.values_mut() {
            if timeline.seen_ns.saturating_add(LONGEST_ROUND_NS) < swept_ns {
                timeline.ended_ns.get_or_insert(swept_ns);
            }
        }
        if let Some(from_ns) = self.open_followed_ns.filter(|_| sweep.kind != SweepKind::Final) {
            // Younger waits are not known to be open.
            let until_ns = swept_ns.saturating_sub(OPEN_WAIT_NS.max(cx.wait_stride_ns));
            self.add_open_waits(from_ns, until_ns);
            self.open_followed_ns = Some(until_ns);
            self.follow(cx.capture.time(cx.backend.now_ns()), cx);
        }
    }

    fn switch_waits(&mut self, cx: &mut Context) {
        cx.recording.has_causes = cx.recording.has_waits;
        (self.timelines, self.lenders, self.new_lenders, self.awaiting, self.tasks) =
            Default::default();
    }

    fn mark(&self, in_use: &mut InUse) {
        self.timelines.threads.values().for_each(|it| it.mark(in_use));
        self.lenders.mark(in_use);
        self.tasks.mark(in_use);
        let recent = self.new_lenders.iter().map(|(_, span)| span);
        recent.chain(self.awaiting.iter().map(|it| &it.span)).for_each(|it| it.mark(in_use));
    }

    fn finish(&mut self, _: &mut Summary, cx: &mut Context) -> Result<()> {
        let end_ns = cx.capture.time(u64::MAX);
        self.instants.coarsen(cx.wait_stride_ns, end_ns);
        self.add_open_waits(self.open_followed_ns.unwrap_or(0), end_ns);
        self.follow(end_ns, cx);
        Ok(())
    }
}

impl CauseCollector {
    fn timeline(&mut self, info: &ThreadInfo, capture: &CaptureBuilder) -> Option<&mut Timeline> {
        self.timelines.named(info, capture.time(info.began_ns))
    }

    fn add_snapshot(&mut self, found: &Snapshot, capture: &CaptureBuilder) {
        if found.flags & snapshot::DORMANT != 0 || found.thread.tid == 0 {
            return;
        }
        let Some(timeline) = self.timeline(&found.thread, capture) else { return };
        timeline.seen_ns = capture.time(found.time_ns);
        let is_last = found.flags & (snapshot::LAST | snapshot::LEFT) != 0;
        timeline.ended_ns = is_last.then(|| timeline.ended_ns.unwrap_or(timeline.seen_ns));
        timeline.parent_pid = found.parent_pid;
        if is_recorded(found, capture.window) && found.inner_tid != 0 {
            (timeline.inner_id, timeline.awaited) =
                ((found.pid_namespace, found.inner_tid), found.awaited);
        }
    }

    fn add_thinned(&mut self, wait: &ThinnedWait, capture: &CaptureBuilder) {
        let times = capture.time(wait.range.start_ns)..capture.time(wait.range.end_ns);
        let span = match is_of_blocked(wait.site) {
            true => Span::blocked(times, &wait.handover, |ns| capture.time(ns)),
            false => Span { times, is_runnable: true, ..Span::default() },
        };
        self.add_span(wait.tid, Span { site: wait.site, ..span }, wait.weight_ns);
    }

    fn add_wait(&mut self, found: &ResolvedWait, capture: &CaptureBuilder) {
        let ResolvedWait { thread, wait, handover, .. } = found;
        if self.timeline(thread, capture).is_none() {
            return;
        }
        let times = wait.start_ns..if wait.is_open { u64::MAX } else { wait.times().end };
        let mut span = match wait.is_runnable || wait.is_open {
            true => Span { times, is_runnable: wait.is_runnable, ..Span::default() },
            false => Span::blocked(times, handover, |ns| capture.time(ns)),
        };
        // The waker's stack, or the holder of a GIL, has the last word.
        let kind = match (wait.waker.map(|it| it.kind()), span.wakeup.kind) {
            (None, _) => wakeup_kind::UNKNOWN,
            (Some(WakerKind::Task | WakerKind::Outside), _) => wakeup_kind::TASK,
            (_, wakeup_kind::INTERRUPT | wakeup_kind::TASK) => wakeup_kind::INTERRUPT,
            _ => wakeup_kind::SOFTIRQ,
        };
        let wakeup =
            Wakeup { kind, tid: if kind == wakeup_kind::TASK { found.waker_tid } else { 0 } };
        span.turns.take_if(|_| wakeup.tid != span.wakeup.tid);
        let span = Span { site: wait.site, wakeup, wait: Some(Rc::new(*wait)), ..span };
        found.answered.into_iter().for_each(|it| self.tasks.add_answer(it, thread.tid, &span));
        self.new_lenders.extend((!wait.is_open).then(|| (thread.tid, span.clone())));
        self.add_span(thread.tid, span, wait.weight_ns().max(found.stride_ns));
    }

    fn add_span(&mut self, tid: u32, span: Span, weight_ns: u64) {
        if span.wakeup.tid != 0 {
            if span.futex != 0 {
                self.timelines.add_release(tid, &span);
            }
            self.awaiting.push(Awaiting {
                tid,
                times: span.times.clone(),
                span: span.clone(),
                weight_ns,
            });
        }
        if weight_ns != 0 {
            self.timelines.of(tid).add_span(span);
        }
    }

    fn add_open_waits(&mut self, from_ns: u64, until_ns: u64) {
        owners::find(&mut self.timelines);
        for (tid, timeline) in self.timelines.threads.iter().filter(|it| it.1.owner_tid.is_some()) {
            let Some(span) = timeline.open.clone().filter(|it| it.times.start < until_ns) else {
                continue;
            };
            let times = span.times.start.max(from_ns).min(until_ns)..until_ns;
            self.awaiting.push(Awaiting {
                tid: *tid,
                span,
                weight_ns: times.end - times.start,
                times,
            });
        }
    }

    fn follow(&mut self, now_ns: u64, cx: &mut Context) {
        self.instants.lead_ns = cx.recording.instant_lead_ns;
        self.lend();
        self.awaiting.retain(|it| it.weight_ns != 0);
        self.coincidences.find(&mut self.awaiting, &mut self.timelines);
        let mut follower = Follower {
            timelines: &self.timelines,
            lenders: &self.lenders,
            capture: &mut cx.capture,
            proof_of_running_ns: self.proof_of_running_ns,
            remembered_from_ns: self.open_followed_ns.unwrap_or(0),
        };
        let length_ns =
            now_ns.saturating_sub(self.followed_ns).clamp(SECOND_NS / 4, LONGEST_ROUND_NS);
        let budget = self.moments_a_second * length_ns / SECOND_NS;
        let causes = round::follow_all(&self.awaiting, &mut follower, &self.instants, budget);
        let is_last = follower.capture.window.stop_ns != u64::MAX;
        let of_tasks = self.tasks.follow(&mut follower, &self.instants, now_ns, is_last);
        cx.capture.chunk().causes.extend(causes.into_iter().chain(of_tasks));
        self.awaiting.clear();
        self.lenders.end_round();
        // A wait that has ended is sent when its thread runs again, and then awaits its stack.
        let whole_ns = self.followed_ns.max(now_ns.saturating_sub(SECOND_NS / 4));
        let recent_ns = self.open_followed_ns.map_or(u64::MAX, |_| RECENT_IF_LIVE_NS);
        self.instants.forget(whole_ns, self.instants_kept, recent_ns);
        let entries = self.timelines.thin(&self.instants, now_ns.saturating_sub(LONGEST_ROUND_NS));
        self.instants_kept = match entries {
            MOST_ENTRIES.. => self.instants_kept / 2,
            _ if entries < MOST_ENTRIES / 3 => self.instants_kept * 2,
            _ => self.instants_kept,
        }
        .clamp(INSTANTS_KEPT[0], INSTANTS_KEPT[1]);
        self.followed_ns = now_ns;
    }

    /// Only now has all that went on during this round's waits come in.
    fn lend(&mut self) {
        for (tid, span) in self.new_lenders.drain(..) {
            let middle_ns = self.instants.nearest(span.times.start.midpoint(span.times.end));
            let traits = traits(&self.timelines, tid, span.wakeup, middle_ns);
            span.wait.iter().for_each(|wait| self.lenders.add_wait(&span, traits, wait));
        }
        for Awaiting { span, .. } in &self.awaiting {
            let Some(waker) = self.timelines.threads.get(&span.wakeup.tid) else { continue };
            let turn = span.turns.as_ref().and_then(|it| it.first());
            let samples = waker
                .samples_in(&(turn.map_or(span.times.start, |it| it.began_ns)..span.times.end));
            let (Some(info), false) = (waker.info, samples.is_empty() || span.is_open()) else {
                continue;
            };
            let stack = span.wait.as_ref().map(|it| Likeness::Stack(it.stack));
            let likenesses =
                stack.into_iter().chain([Likeness::Site(span.site), Likeness::Place(span.place)]);
            let step = samples.len().div_ceil(SAMPLES_OF_A_WAIT);
            for sample in samples.iter().skip(step / 2).step_by(step) {
                likenesses
                    .clone()
                    .for_each(|it| self.lenders.add_sample(it, info.process_name, sample.stack));
            }
        }
    }
}
