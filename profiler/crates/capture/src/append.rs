//! Adding a chunk to a capture, once it is checked to refer only to what is defined.

use crate::capture::{Capture, HealthSnapshot, StackNode};
use crate::ids::{LocationId, StackId, ThreadId};
use crate::schema::*;
use anyhow::{Context, Result, ensure};
use rustc_hash::FxHashSet;

/// Three years. Nothing that is longer is believed, so that sums of times can't overflow quietly.
pub const MAX_NS: u64 = 100_000_000_000_000_000;
/// Far deeper than any recorder writes; a damaged file could make every stack as deep as all.
const MAX_DEPTH: u16 = 1 << 14;

impl Capture {
    pub(crate) fn append(&mut self, mut chunk: Chunk) -> Result<()> {
        ensure!(!self.is_whole, "more follows its last chunk");
        ensure!(
            (self.end_ns..MAX_NS).contains(&chunk.end_ns),
            "its time runs backwards, or for years"
        );
        self.modules.append(&mut chunk.modules);
        self.cgroups.append(&mut chunk.cgroups);
        let mut cgroups = chunk.threads.iter().filter_map(|thread| thread.cgroup);
        ensure!(cgroups.all(|it| (it as usize) < self.cgroups.len()), "a cgroup is missing");
        self.threads.append(&mut chunk.threads);
        for location in &chunk.locations {
            ensure!(
                !location.is_in_file() || (location.module as usize) < self.modules.len(),
                "a module is missing"
            );
        }
        self.locations.append(&mut chunk.locations);
        ensure!(
            chunk.stack_parents_back.len() == chunk.stack_locations.len(),
            "a stack is half there"
        );
        for (back, location) in chunk.stack_parents_back.iter().zip(&chunk.stack_locations) {
            let parent = (self.stacks.len() as u32 + 1).checked_sub(*back).filter(|_| *back > 0);
            let (callers, leaf) =
                (StackId(parent.context("a stack's caller is missing")?), LocationId(*location));
            let depth = self.node(callers).map_or(1, |node| node.depth + 1);
            ensure!(self.has_location(leaf) && depth < MAX_DEPTH, "a stack is impossible");
            let is_reason = || self.location(leaf).kind() == LocationKind::Incomplete;
            let is_incomplete =
                self.node(callers).map_or_else(is_reason, |node| node.is_incomplete);
            self.stacks.push(StackNode { callers, leaf, depth, is_incomplete });
        }
        ensure!(
            self.is_consistent(&chunk),
            "an event names what isn't there, or an impossible time"
        );
        self.end_ns = chunk.end_ns;
        self.spans[0].times.end = chunk.end_ns;
        self.samples.append(&mut chunk.samples);
        self.waits.append(&mut chunk.waits);
        self.waits.append(&mut chunk.task_waits);
        self.unread_tasks
            .extend(chunk.unread_tasks.into_iter().map(|it| (it.thread_id(), it.reason)));
        self.causes.append(&mut chunk.causes);
        self.poll_gaps.append(&mut chunk.poll_gaps);
        self.runs.append(&mut chunk.runs);
        self.totals.append(&mut chunk.totals);
        self.measured.append(chunk.measured.unwrap_or_default());
        self.health_log
            .extend(chunk.health.map(|health| HealthSnapshot { end_ns: chunk.end_ns, health }));
        chunk.symbols.into_iter().for_each(|symbol| self.set_symbol(symbol));
        self.commands.append(&mut chunk.commands);
        self.searches.extend(chunk.searches.into_iter().map(|it| (it.module, it.candidates)));
        self.warnings.append(&mut chunk.warnings);
        self.is_whole = chunk.is_last;
        Ok(())
    }

    fn has_location(&self, location: LocationId) -> bool {
        location.index() < self.locations.len()
    }

    fn is_consistent(&self, chunk: &Chunk) -> bool {
        let thread = |thread: &u32| (*thread as usize) < self.threads.len();
        let stack = |stack: &u32| *stack as usize <= self.stacks.len();
        let times = |times: &[u64]| times.iter().all(|time| *time < MAX_NS);
        let samples = |it: &Samples| {
            [it.stacks.len(), it.counts.len()] == [it.threads.len(); 2]
                && [0, it.threads.len()].contains(&it.gaps_us.len())
                && it.threads.iter().all(thread)
                && it.stacks.iter().all(stack)
                && it.counts.iter().all(|count| *count <= u32::MAX.into())
                && it.start_ns <= it.end_ns
                && times(&[it.end_ns])
        };
        let wait = |it: &Wait| {
            thread(&it.thread)
                && stack(&it.stack)
                && times(&[
                    it.start_ns,
                    it.length_ns,
                    it.sampled_weight_ns,
                    it.span_ns,
                    it.longest_ns,
                    it.earlier_ns,
                ])
                && it
                    .waker
                    .is_none_or(|waker| stack(&waker.stack) && waker.thread.iter().all(thread))
                && it.holder.and_then(|holder| holder.thread).iter().all(thread)
                && { *it }.locations_mut().all(|it| self.has_location(LocationId(*it)))
        };
        let causes = |Causes { links, groups }: &Causes| {
            let group = |it: &CauseGroup| {
                thread(&it.thread)
                    && stack(&it.stack)
                    && times(&[it.start_ns, it.span_ns])
                    && it.weights_us.iter().all(|us| *us < MAX_NS / 1000)
                    && it.lengths.iter().all(|it| (1..=MAX_LINKS + 1).contains(&(*it as usize)))
                    && it.links.iter().all(|link| (*link as usize) < links.len())
            };
            links.iter().all(|it| wait(&it.wait)) && groups.iter().all(group)
        };
        let gap = |it: &PollGap| thread(&it.thread) && times(&[it.start_ns, it.length_ns]);
        let run = |it: &Run| {
            thread(&it.thread)
                && stack(&it.stack)
                && times(&[it.start_ns, it.length_ns, it.earlier_ns])
        };
        let totals = |it: &Totals| {
            thread(&it.thread)
                && it.from_ns <= it.time_ns
                && times(&[
                    it.time_ns,
                    it.running_ns,
                    it.runnable_ns,
                    it.blocked_ns,
                    it.discarded_ns,
                    it.summed_ns,
                ])
        };
        let is_event = |thread_id: ThreadId, stack_id: StackId, time_ns| {
            thread(&thread_id.0) && stack(&stack_id.0) && times(&[time_ns])
        };
        let measured = |it: &Measured| {
            it.is_consistent(&self.measured, self.recording.counters.len(), is_event)
        };
        chunk.samples.iter().all(samples)
            && chunk.measured.iter().all(measured)
            && chunk.waits.iter().all(|it| wait(it) && !it.is_of_tasks())
            && chunk.task_waits.iter().all(|it| wait(it) && it.is_of_tasks() && it.span_ns != 0)
            && chunk.unread_tasks.iter().all(|it| thread(&it.thread))
            && chunk.causes.iter().all(causes)
            && chunk.poll_gaps.iter().all(gap)
            && chunk.runs.iter().all(run)
            && chunk.totals.iter().all(totals)
            && chunk.commands.iter().all(|command| thread(&command.thread))
            && chunk.symbols.iter().all(|symbol| self.has_location(symbol.location_id()))
    }

    pub(crate) fn close_open_waits(&mut self) {
        let threads = &self.threads;
        let identity = |wait: &Wait| {
            let thread = &threads[wait.thread_id().index()];
            (thread.tid, thread.serial, wait.start_ns)
        };
        let mut open: FxHashSet<_> =
            self.waits.iter().filter(|it| it.is_open && it.span_ns == 0).map(identity).collect();
        for closed in self.waits.iter().filter(|wait| !wait.is_open && !wait.is_of_tasks()) {
            open.remove(&identity(closed));
        }
        self.waits.retain_mut(|wait| {
            if !wait.is_open || wait.span_ns != 0 {
                return true;
            }
            wait.length_ns = self.end_ns.saturating_sub(wait.start_ns);
            open.remove(&identity(wait))
        });
    }
}
