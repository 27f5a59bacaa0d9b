//! What a collector is, and what it is given.

use crate::backend::Backend;
use crate::capture::{CaptureBuilder, Delivery, InUse};
use crate::message::Message;
use crate::options::Options;
use crate::process::Layout;
use crate::sink::Sink;
use crate::stacks::{ProcessTracker, StackResolver};
use crate::summary::Summary;
use crate::tasks::{Next, SocketKey};
use anyhow::Result;
use hotwait_capture::StackId;
use hotwait_capture::schema::{Health, Link, Recording, Wait};
use hotwait_common::handover::Handover;
use hotwait_common::message::{Snapshot, ThreadInfo};
use rustc_hash::FxHashSet;

/// Turns one kind of input into rows of the capture. The recorder calls it like this:
///
/// ```text
/// new, sweep, sweep, prepare, sweep     the window opens before the third sweep
/// poll                                  whenever there is input, and within each other step
/// tick                                  four times a second
/// sweep, end_chunk                      once in a chunk
/// stop, sweep…, flush, finish, end_chunk
///
/// poll:  receive…, resolve
/// sweep: begin_sweep, receive each thread, end_sweep
/// ```
#[expect(unused_variables, reason = "the default methods do nothing")]
pub trait Collector {
    /// `None` if the options don't ask for it. It may describe itself in `cx.recording`.
    fn new(options: &Options, cx: &mut Context) -> Result<Option<Self>>
    where
        Self: Sized;

    /// The target's running processes are known. The window opens once this returns.
    fn prepare(&mut self, cx: &mut Context) -> Result<()> {
        Ok(())
    }

    /// Every collector gets every input. A stack that it refers to may not be ready yet.
    fn receive(&mut self, input: Input, cx: &mut Context) {}

    /// Writes the rows whose stacks are ready in `cx.stacks`.
    fn resolve(&mut self, cx: &mut Context) {}

    fn tick(&mut self, cx: &mut Context) -> Result<()> {
        Ok(())
    }

    fn begin_sweep(&mut self, kind: SweepKind, cx: &mut Context) {}

    fn end_sweep(&mut self, sweep: &Sweep, cx: &mut Context) {}

    /// The chunk is about to be written. `health` counts from the recording's start.
    fn end_chunk(&mut self, health: &mut Health, cx: &mut Context) -> Result<()> {
        Ok(())
    }

    /// In an agent's recording, between two chunks: `cx.recording.has_waits` has changed.
    fn switch_waits(&mut self, cx: &mut Context) {}

    /// In an agent's recording, between two chunks: adds the ids that it holds for later ones.
    fn mark(&self, in_use: &mut InUse) {}

    /// The window has just closed. Input from before then is still to come.
    fn stop(&mut self, cx: &mut Context) {}

    /// No more input or stacks will come. This is the last chance to have a frame named.
    fn flush(&mut self, cx: &mut Context) {}

    /// Undoes what it did to the target, and adds its figures and warnings to the summary.
    fn finish(&mut self, summary: &mut Summary, cx: &mut Context) -> Result<()> {
        Ok(())
    }

    /// A recording of named processes ends once no collector knows of a thread that lives.
    fn has_live_threads(&self) -> bool {
        false
    }
}

/// What all collectors share.
pub struct Context {
    pub backend: Box<dyn Backend>,
    pub tracker: ProcessTracker,
    pub stacks: StackResolver,
    pub capture: CaptureBuilder,
    /// It goes out with the first chunk.
    pub recording: Recording,
    pub sink: Box<dyn Sink>,
    /// What a collector adds here, all receive after this poll.
    pub resolved: Vec<Resolved>,
    /// Since the last tick but one, short waits have been sampled at instants no further apart than this.
    pub wait_stride_ns: u64,
}

/// An event whose stack is ready.
pub enum Resolved {
    Sample {
        thread: ThreadInfo,
        time_ns: u64,
        stack: StackId,
    },
    Wait(Box<ResolvedWait>),
    Task(Box<TaskMoment>),
    /// A process has just been seen with parked tasks.
    HasTasks {
        pid: u32,
    },
}

/// A task's wait at one instant, followed through the tasks that it waits for.
#[derive(Clone)]
pub struct TaskMoment {
    pub time_ns: u64,
    pub weight_ns: u64,
    /// Without times.
    pub wait: Wait,
    pub links: Vec<Link>,
    pub next: Next,
}

pub struct ResolvedWait {
    pub thread: ThreadInfo,
    pub wait: Wait,
    pub handover: Handover,
    /// 0 unless its waker is a thread that is recorded.
    pub waker_tid: u32,
    pub delivery: Option<Delivery>,
    /// As [`hotwait_common::account::WaitPhase::stride_ns`].
    pub stride_ns: u64,
    /// For an event loop's poll: the request whose answer has ended it.
    pub answered: Option<SocketKey>,
}

#[derive(Clone, Copy)]
pub enum Input<'a> {
    Message(Message<'a>),
    Resolved(&'a Resolved),
    /// A thread's state, from a sweep or as it ends.
    Thread(&'a Snapshot),
    /// A process's mappings have changed.
    Mappings {
        pid: u32,
        since_ns: u64,
        layout: &'a Layout,
    },
}

/// A pass over all of the target's threads.
pub struct Sweep {
    pub kind: SweepKind,
    pub started_ns: u64,
    /// The processes that it found.
    pub alive: FxHashSet<u32>,
}

impl Sweep {
    /// Whether a chunk's time has passed since the last such one.
    pub fn is_periodic(&self) -> bool {
        matches!(self.kind, SweepKind::Periodic | SweepKind::EndOfPart)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SweepKind {
    /// To find threads and their baselines: at the start, and when some join the target.
    Discovery,
    /// Before each chunk.
    Periodic,
    /// The same, where the chunk is the last of an agent's file.
    EndOfPart,
    /// After the window has closed. Several may come at once, so they are no measure of time.
    Final,
}
