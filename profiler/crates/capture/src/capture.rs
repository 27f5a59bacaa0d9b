//! A whole capture in memory. Every id in it has been checked to refer to something.

use crate::ids::{LocationId, StackId, ThreadId};
use crate::schema::*;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::ops::Range;

/// The state of the recording at a chunk's end.
#[derive(Clone)]
pub struct HealthSnapshot {
    pub end_ns: u64,
    pub health: Health,
}

#[derive(Clone, Copy)]
pub(crate) struct StackNode {
    pub callers: StackId,
    pub leaf: LocationId,
    pub depth: u16,
    pub is_incomplete: bool,
}

/// One recording, among those that were merged.
#[derive(Clone, Default)]
pub struct RecordingSpan {
    pub recording: Recording,
    /// Where it lies in the merged capture.
    pub times: Range<u64>,
    pub(crate) first_thread: ThreadId,
    pub(crate) first_location: LocationId,
}

#[derive(Clone, Default)]
pub struct Capture {
    pub recording: Recording,
    pub end_ns: u64,
    pub modules: Vec<Module>,
    pub locations: Vec<Location>,
    pub cgroups: Vec<Cgroup>,
    pub threads: Vec<Thread>,
    pub commands: Vec<Command>,
    pub samples: Vec<Samples>,
    /// Those of threads and of tasks. A thread's that is still open has its length up to the capture's end.
    pub waits: Vec<Wait>,
    /// By thread.
    pub unread_tasks: BTreeMap<ThreadId, String>,
    pub causes: Vec<Causes>,
    pub poll_gaps: Vec<PollGap>,
    pub runs: Vec<Run>,
    pub totals: Vec<Totals>,
    pub measured: Measured,
    /// One for each chunk that says how the recording has fared.
    pub health_log: Vec<HealthSnapshot>,
    pub(crate) symbols: FxHashMap<LocationId, Symbol>,
    /// By module.
    pub searches: FxHashMap<u32, Vec<Candidate>>,
    pub warnings: Vec<String>,
    /// Whether the recorder wrote its last chunk.
    pub is_whole: bool,
    /// A warning, where a part of the file could not be read. It is among the `warnings` too.
    pub damage: Option<String>,
    /// One for each recording that was merged into it, in order of time.
    pub spans: Vec<RecordingSpan>,
    /// By id, less one.
    pub(crate) stacks: Vec<StackNode>,
}

impl Capture {
    pub fn new(recording: Recording) -> Self {
        let span = RecordingSpan { recording: recording.clone(), ..RecordingSpan::default() };
        Self { recording, spans: vec![span], ..Self::default() }
    }

    pub fn thread(&self, thread: ThreadId) -> &Thread {
        &self.threads[thread.index()]
    }

    /// The recording that saw a thread.
    pub fn span_of(&self, thread: ThreadId) -> &RecordingSpan {
        &self.spans[self.span_index_of(thread)]
    }

    pub fn span_index_of(&self, thread: ThreadId) -> usize {
        self.spans.partition_point(|span| span.first_thread <= thread) - 1
    }

    /// The recording that was the first to define a location.
    pub fn span_of_location(&self, location: LocationId) -> &RecordingSpan {
        &self.spans[self.spans.partition_point(|span| span.first_location <= location) - 1]
    }

    pub fn location(&self, location: LocationId) -> &Location {
        &self.locations[location.index()]
    }

    pub fn symbol(&self, location: LocationId) -> Option<&Symbol> {
        self.symbols.get(&location)
    }

    /// It replaces any earlier one of its location.
    pub fn set_symbol(&mut self, symbol: Symbol) {
        self.symbols.insert(symbol.location_id(), symbol);
    }

    /// A stack's callers and its leaf. `None` if it is empty, or not one of this capture's.
    pub fn split_leaf(&self, stack: StackId) -> Option<(StackId, LocationId)> {
        self.node(stack).map(|node| (node.callers, node.leaf))
    }

    /// The callers and the leaf of each stack but the empty one, in the order of their ids. Callers
    /// come before their callees.
    pub fn stack_nodes(&self) -> impl ExactSizeIterator<Item = (StackId, LocationId)> {
        self.stacks.iter().map(|node| (node.callers, node.leaf))
    }

    /// A stack's locations, leaf first.
    pub fn stack(&self, stack: StackId) -> impl Iterator<Item = LocationId> {
        std::iter::successors(self.node(stack), |node| self.node(node.callers))
            .map(|node| node.leaf)
    }

    /// Why a stack did not reach its root, if it didn't.
    pub fn why_incomplete(&self, stack: StackId) -> Option<&str> {
        self.node(stack).filter(|node| node.is_incomplete)?;
        Some(&self.location(self.stack(stack).last()?).name)
    }

    pub fn health(&self) -> Health {
        self.health_log.last().map(|it| it.health.clone()).unwrap_or_default()
    }

    pub fn cgroup_of(&self, thread: &Thread) -> Option<&Cgroup> {
        self.cgroups.get(thread.cgroup? as usize)
    }

    pub(crate) fn node(&self, stack: StackId) -> Option<StackNode> {
        self.stacks.get(stack.index().checked_sub(1)?).copied()
    }
}
