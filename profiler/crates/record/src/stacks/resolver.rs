//! From the probes' stack keys to the capture's stacks, finishing those that came as copies.

use super::copy::{SharedPages, StackCopy};
use super::interleave::{Natives, interleave};
use super::interpreted::{Interpreted, Walk};
use super::kernel::{ProbeFrames, Running};
use super::locations::{locations, mark_pause};
use super::tracker::ProcessTracker;
use super::unfinished::{Outcome, Unfinished};
use crate::backend::Backend;
use crate::capture::CaptureBuilder;
use crate::generational::GenerationalMap;
use hotwait_capture::{Interner, LocationId, StackId};
use hotwait_common::frame::{Entry, Frame, FrameKind, Incomplete, MAX_USER_FRAMES, StackKey};
use hotwait_common::message::StackHeader;
use std::collections::VecDeque;
use std::rc::Rc;

/// Copies wait for their tables in no more memory than this, for each CPU that can bring more. At the
/// highest usual frequency that lasts for several seconds.
const MAX_WAITING_BYTES: usize = 48 << 20;
/// About what one takes beside its pages.
const BYTES_OF_WAITING: usize = 2 << 10;
const COPIES_AT_ONCE: usize = 32;

/// Beyond any of these, stacks are forgotten, and the probes send them again. The probes remember fewer
/// still. Each is somewhat below a size at which its hash table would double.
const KEPT_STACKS: usize = 3 << 14;
const KEPT_FRAMES: usize = 3 << 16;
const KEPT_CODES: usize = 3 << 14;

#[derive(Clone, Copy)]
pub struct Stack {
    pub id: StackId,
    pub is_incomplete: bool,
    /// A CPU sample of one of hotwait's probes.
    pub is_own: bool,
}

/// A stack whose native and interpreted frames are still apart.
#[derive(Clone)]
struct MixedStack {
    /// The kernel's and the native ones, leaf first.
    locations: Vec<LocationId>,
    walk: Walk,
    is_own: bool,
    leads_pause: bool,
    /// Why the native ones end too soon.
    incomplete: Option<Incomplete>,
}

#[derive(Default)]
pub struct StackResolver {
    pub interpreted: Interpreted,
    probe_frames: ProbeFrames,
    known: GenerationalMap<StackKey, Stack>,
    /// Those that copies go on from.
    partial: GenerationalMap<StackKey, Rc<MixedStack>>,
    partial_frames: usize,
    waiting: Vec<(Unfinished, MixedStack)>,
    /// They count as waiting too, or their events would be taken to have lost their stacks.
    retrying: VecDeque<(Unfinished, MixedStack)>,
    waiting_pages: SharedPages,
    /// Beside their pages.
    waiting_bytes: usize,
    max_waiting_bytes: usize,
    has_evicted: bool,
}

impl StackResolver {
    pub fn new(own_functions: Vec<String>, has_uprobes: bool) -> Self {
        let max_waiting_bytes = MAX_WAITING_BYTES * hotwait_sys::cpus::count() as usize;
        Self {
            probe_frames: ProbeFrames { own_functions, has_uprobes },
            max_waiting_bytes,
            ..Self::default()
        }
    }

    pub fn peek(&self, key: StackKey) -> Option<Stack> {
        self.known.get(&key)
    }

    /// A copy's key is used once, and then forgotten.
    pub fn take(&mut self, key: StackKey) -> Option<Stack> {
        if key.is_copy() { self.known.remove(&key) } else { self.peek(key) }
    }

    /// Call this no more than once a second: what the probes have sent must be read in between.
    /// Returns whether the capture's stacks have been rotated, as they always are if `is_due`.
    pub fn evict(
        &mut self,
        is_due: bool,
        interner: &mut Interner,
        tracker: &mut ProcessTracker,
    ) -> bool {
        let rotates_frames = is_due || interner.stacks().recent() > KEPT_FRAMES;
        if rotates_frames
            || self.known.count() > KEPT_STACKS
            || self.partial_frames > KEPT_FRAMES
            || self.interpreted.count().max(tracker.managed.count()) > KEPT_CODES
        {
            self.known.rotate();
            self.partial.rotate();
            self.partial_frames = 0;
            self.interpreted.rotate();
            tracker.managed.rotate();
            // Only this makes the capture define a stack again.
            if rotates_frames {
                interner.rotate_stacks();
            }
            self.has_evicted = true;
        }
        rotates_frames
    }

    /// Those of the stacks that are not finished, and of interpreters' code.
    pub fn held_locations(&self) -> impl Iterator<Item = LocationId> {
        let waiting = self.waiting.iter().chain(&self.retrying).map(|(_, mixed)| mixed);
        let mixed = self.partial.values().map(|it| &**it).chain(waiting);
        let of_mixed = mixed
            .flat_map(|it| it.walk.runs.iter().flat_map(|run| &run.locations).chain(&it.locations));
        of_mixed.copied().chain(self.interpreted.held_locations())
    }

    /// Whether stacks were evicted since the last call, so that the probes must send them again.
    pub fn take_has_evicted(&mut self) -> bool {
        std::mem::take(&mut self.has_evicted)
    }

    pub fn awaits_tables(&self) -> bool {
        !self.waiting.is_empty() || !self.retrying.is_empty()
    }

    pub fn add(
        &mut self,
        message: &[u8],
        capture: &mut CaptureBuilder,
        tracker: &mut ProcessTracker,
    ) {
        let Some((header, frames)) = message.split_at_checked(size_of::<StackHeader>()) else {
            return;
        };
        let header: StackHeader = bytemuck::pod_read_unaligned(header);
        let mut frames: Vec<Frame> =
            frames.chunks_exact(8).map(bytemuck::pod_read_unaligned).collect();
        let running =
            self.probe_frames.trim(&mut frames, header.interrupted != 0, &mut capture.kernel);
        let is_own = running == Running::Probe;
        let pause = frames.iter().position(|it| *it == Frame::PAUSE);
        let leads_pause = pause.map(|index| frames.remove(index)).is_some();
        let is_native = |frame: &&Frame| {
            !matches!(frame.kind(), FrameKind::Interpreted(..) | FrameKind::Entry(_))
        };
        let (natives, interpreted) = frames.split_at(frames.iter().take_while(is_native).count());
        let StackHeader { pid, time_ns, .. } = header;
        let layout = natives
            .iter()
            .find(|it| it.is_jit())
            .and_then(|_| tracker.processes.layout_near(pid, time_ns));
        let unmapped = layout.and_then(|layout| tracker.tables.first_unmapped(natives, &layout));
        let natives = unmapped.map_or(natives, |(index, _)| &natives[..index]);
        let incomplete = unmapped.map(|(_, why)| why).or(Incomplete::from_code(header.incomplete));
        let mut locations = locations(pid, time_ns, natives, tracker, capture);
        locations.splice(
            ..0,
            (running == Running::Uprobe).then(|| capture.kernel.uprobe(&mut capture.interner)),
        );
        // Kernel frames without names would be a row of identical placeholders.
        if capture.kernel.warning().is_some() {
            locations.dedup_by(|a, b| a == b && capture.kernel.contains(*a));
        }
        let language = || {
            let module =
                tracker.processes.layout_near(pid, time_ns)?.program.interpreter.as_ref()?.module;
            Some(tracker.processes.executables[module].interpreter()?.language)
        };
        let walk = self.interpreted.walk(interpreted, &language, &mut capture.interner);
        let mixed = MixedStack { locations, walk, is_own, leads_pause, incomplete };
        if header.is_partial == 0 {
            self.finish(header.id, mixed, capture, tracker);
        } else {
            self.partial_frames += frames.len();
            self.partial.insert(header.id, mixed.into());
        }
    }

    pub fn add_copy(
        &mut self,
        copy: StackCopy,
        capture: &mut CaptureBuilder,
        tracker: &mut ProcessTracker,
        backend: &mut dyn Backend,
    ) {
        let Some(so_far) = self.partial.get(&copy.header.so_far) else { return };
        let mut so_far = MixedStack::clone(&so_far);
        match tracker.layout_of(&copy.header, backend).filter(|_| so_far.incomplete.is_none()) {
            Some(layout) => self.advance((Unfinished::new(copy, layout), so_far), capture, tracker),
            None => {
                so_far.incomplete.get_or_insert(Incomplete::MappingsLost);
                self.finish(copy.header.id, so_far, capture, tracker);
            }
        }
    }

    /// Call this when a table has arrived, and then [`Self::retry_some`] until it is done.
    pub fn begin_retry(&mut self) {
        (self.waiting_pages, self.waiting_bytes) = Default::default();
        self.retrying.extend(self.waiting.drain(..));
    }

    /// Returns whether any are left.
    pub fn retry_some(
        &mut self,
        capture: &mut CaptureBuilder,
        tracker: &mut ProcessTracker,
    ) -> bool {
        for _ in 0..COPIES_AT_ONCE {
            let Some(stack) = self.retrying.pop_front() else { break };
            self.advance(stack, capture, tracker);
        }
        !self.retrying.is_empty()
    }

    fn advance(
        &mut self,
        (mut stack, mut mixed): (Unfinished, MixedStack),
        capture: &mut CaptureBuilder,
        tracker: &mut ProcessTracker,
    ) {
        let user_frames =
            mixed.locations.iter().filter(|it| !capture.kernel.contains(**it)).count();
        let most = MAX_USER_FRAMES.saturating_sub(user_frames);
        let incomplete = match stack.unwind(most, tracker) {
            Outcome::Finished(incomplete) => incomplete,
            Outcome::Needs(module) => {
                tracker.tables.builder.need(module, &mut tracker.processes.executables);
                if self.waiting_pages.bytes() + self.waiting_bytes < self.max_waiting_bytes {
                    self.waiting_pages.add(&mut stack.copy);
                    self.waiting_bytes += BYTES_OF_WAITING + stack.heap_bytes();
                    self.waiting.push((stack, mixed));
                    return;
                }
                Some(Incomplete::TableNotReady)
            }
        };
        let Unfinished { copy: StackCopy { header, .. }, frames, .. } = stack;
        for run in &mut mixed.walk.runs {
            if let Entry::Holding(address) = run.entry
                && let Some(index) = frames.iter().position(|(_, part)| part.contains(&address))
            {
                run.entry = Entry::Frame((user_frames + index) as u32);
            }
        }
        let frames: Vec<Frame> = frames.into_iter().map(|(frame, _)| frame).collect();
        mixed.locations.extend(locations(header.pid, header.time_ns, &frames, tracker, capture));
        self.finish(header.id, MixedStack { incomplete, ..mixed }, capture, tracker);
    }

    fn finish(
        &mut self,
        key: StackKey,
        mixed: MixedStack,
        capture: &mut CaptureBuilder,
        tracker: &ProcessTracker,
    ) {
        let MixedStack { mut locations, walk, is_own, leads_pause, mut incomplete } = mixed;
        if !walk.runs.is_empty() {
            let role_in = |location| {
                let found = capture.files.get(location)?;
                let executable = &tracker.processes.executables[found.module];
                let interpreter = executable.interpreter()?;
                walk.language.is_none_or(|it| it == interpreter.language).then_some(())?;
                Some((interpreter.role_at(found.address)?, executable))
            };
            let in_kernel = locations.iter().take_while(|it| capture.kernel.contains(**it)).count();
            let user = &locations[in_kernel..];
            let natives = Natives::new(user, incomplete.is_none(), |it| Some(role_in(it)?.0));
            let is_believed = match user.iter().find_map(|it| role_in(*it)) {
                Some((_, executable)) => executable.note_walk(walk.is_doubtful),
                None => !walk.is_doubtful,
            };
            if is_believed && natives.may_have(&walk.runs) {
                let (interleaved, cut) = interleave(&natives, walk.runs);
                locations.splice(in_kernel.., interleaved);
                incomplete = cut.or(incomplete);
            }
        }
        if leads_pause {
            mark_pause(&mut locations, capture);
        }
        let id = capture.stack(&locations, incomplete);
        self.known.insert(key, Stack { id, is_incomplete: incomplete.is_some(), is_own });
    }
}
