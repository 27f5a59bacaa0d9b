//! From the probes' stack ids to the capture's stacks, finishing those that came as copies.

use super::interpreted::{Interpreted, Run, interleave};
use super::mappings::Mappings;
use crate::bpf::uprobes;
use crate::catalog::Catalog;
use crate::process::Layout;
use crate::recent::Recent;
use crate::stacks::copy::{Outcome, SharedPages, StackCopy, Unwound};
use hotwait_common::frame::{Entry, Frame, FrameKind, Incomplete, MAX_USER_FRAMES, StackId};
use hotwait_common::message::StackHeader;
use hotwait_runtimes::Engine;
use std::collections::VecDeque;
use std::rc::Rc;

/// Copies wait for their tables in no more memory than this, for each CPU that can bring more. At the
/// highest usual frequency that lasts for several seconds.
const MAX_WAITING_BYTES: usize = 48 << 20;
/// About what one takes beside its pages.
const BYTES_OF_WAITING: usize = 2 << 10;
const COPIES_AT_ONCE: usize = 32;

/// Beyond any of these, stacks are forgotten, and the probes send them again.
const KEPT_STACKS: usize = 1 << 17;
const KEPT_FRAMES: usize = 1 << 19;
const KEPT_CODES: usize = 1 << 16;
/// The kernel's frames between a tracepoint and a probe.
const TRACING_FRAMES: [&str; 4] = ["bpf_trace_run", "__bpf_trace_", "__traceiter_", "bpf_prog_"];
/// Those through which only the scheduler's tracepoints are reached.
const SCHEDULER_HOOKS: [&str; 2] = ["__bpf_trace_sched_", "__traceiter_sched_"];

/// Those through which a uprobe's traps are served.
const TRAPS: [&str; 6] = [
    "asm_exc_int3",
    "asm_exc_debug",
    "uprobe_notify_resume",
    "el0_dbg",
    "el0_brk64",
    "el0_softstp",
];

#[derive(Clone, Copy)]
pub struct Stack {
    /// In the capture.
    pub number: u32,
    pub is_incomplete: bool,
    /// A clock sample of one of hotwait's probes.
    pub is_own: bool,
}

/// A stack whose native and interpreted frames are still apart.
#[derive(Clone)]
struct MixedStack {
    /// The kernel's and the native ones, leaf first.
    locations: Vec<u32>,
    runs: Vec<Run>,
    is_own: bool,
    /// Why the native ones end too soon.
    incomplete: Option<Incomplete>,
}

struct Unfinished {
    copy: StackCopy,
    layout: Rc<Layout>,
    so_far: MixedStack,
    frames: Vec<Unwound>,
}

#[derive(Default)]
pub struct Stacks {
    pub interpreted: Interpreted,
    /// The kernel's names for our probes.
    own_functions: Vec<String>,
    has_uprobes: bool,
    known: Recent<StackId, Stack>,
    /// Those that copies go on from.
    partial: Recent<StackId, Rc<MixedStack>>,
    partial_frames: usize,
    waiting: Vec<Unfinished>,
    /// They count as waiting too, or their events would be taken to have lost their stacks.
    retrying: VecDeque<Unfinished>,
    waiting_pages: SharedPages,
    max_waiting_bytes: usize,
}

impl Stacks {
    pub fn new(own_functions: Vec<String>, has_uprobes: bool) -> Self {
        let max_waiting_bytes = MAX_WAITING_BYTES * hotwait_sys::cpus::online_cpus() as usize;
        Self { own_functions, has_uprobes, max_waiting_bytes, ..Self::default() }
    }

    pub fn peek(&self, id: StackId) -> Option<Stack> {
        self.known.get(&id)
    }

    /// A copy's id is used once, and then forgotten.
    pub fn take(&mut self, id: StackId) -> Option<Stack> {
        if id.is_copy() { self.known.remove(&id) } else { self.peek(id) }
    }

    /// Call this no more than once a second: what the probes have counted must be read in between.
    pub fn level_off(&mut self, catalog: &mut Catalog) {
        if self.known.count() > KEPT_STACKS
            || catalog.stacks.count().max(self.partial_frames) > KEPT_FRAMES
            || self.interpreted.count() > KEPT_CODES
        {
            self.known.turn();
            self.partial.turn();
            self.partial_frames = 0;
            self.interpreted.turn();
            catalog.stacks.turn();
            catalog.has_stale_stacks = true;
        }
    }

    pub fn awaits_tables(&self) -> bool {
        !self.waiting.is_empty() || !self.retrying.is_empty()
    }

    pub fn add(&mut self, message: &[u8], catalog: &mut Catalog, mappings: &mut Mappings) {
        let Some((header, frames)) = message.split_at_checked(size_of::<StackHeader>()) else {
            return;
        };
        let header: StackHeader = bytemuck::pod_read_unaligned(header);
        let mut frames: Vec<Frame> =
            frames.chunks_exact(8).map(bytemuck::pod_read_unaligned).collect();
        let is_own =
            tidy_kernel_frames(&mut frames, header.interrupted != 0, &self.own_functions, catalog);
        let is_trap = |frame: &Frame| {
            catalog.kernel_function(frame.0).is_some_and(|name| {
                TRAPS.contains(&name)
                    || name.starts_with("bpf_prog_") && name.ends_with(uprobes::PROGRAM)
            })
        };
        let is_in_uprobe = self.has_uprobes && frames.iter().any(is_trap);
        // The thread's totals count this time as its own, so its samples stay, under one name.
        let is_own = is_own && !is_in_uprobe;
        frames.retain(|frame| !is_in_uprobe || !matches!(frame.kind(), FrameKind::Kernel(_)));
        let is_native = |frame: &&Frame| {
            !matches!(frame.kind(), FrameKind::Interpreted(..) | FrameKind::Entry(_))
        };
        let (natives, interpreted) = frames.split_at(frames.iter().take_while(is_native).count());
        let stray = mappings.first_stray(header.pid, header.time_ns, natives);
        let natives = stray.map_or(natives, |(index, _)| &natives[..index]);
        let incomplete = stray.map(|(_, why)| why).or(Incomplete::from_code(header.incomplete));
        let mut locations = mappings.locations(header.pid, header.time_ns, natives, catalog);
        locations.splice(..0, is_in_uprobe.then(|| catalog.uprobe()));
        // Kernel frames without names would be a row of identical placeholders.
        if catalog.warning().is_some() {
            locations.dedup_by(|a, b| a == b && catalog.is_kernel(*a));
        }
        let runs = self.interpreted.runs(interpreted, catalog);
        let mixed = MixedStack { locations, runs, is_own, incomplete };
        if header.is_partial == 0 {
            self.finish(header.id, mixed, catalog, mappings);
        } else {
            self.partial_frames += frames.len();
            self.partial.insert(header.id, mixed.into());
        }
    }

    pub fn add_copy(&mut self, copy: StackCopy, catalog: &mut Catalog, mappings: &mut Mappings) {
        let Some(so_far) = self.partial.get(&copy.header.so_far) else { return };
        let mut so_far = MixedStack::clone(&so_far);
        match mappings.layout_of(&copy.header).filter(|_| so_far.incomplete.is_none()) {
            Some(layout) => {
                self.advance(
                    Unfinished { copy, layout, so_far, frames: Vec::new() },
                    catalog,
                    mappings,
                );
            }
            None => {
                so_far.incomplete.get_or_insert(Incomplete::MappingsLost);
                self.finish(copy.header.id, so_far, catalog, mappings);
            }
        }
    }

    /// Call this when a table has arrived, and then [`Self::retry_some`] until it is done.
    pub fn begin_retry(&mut self) {
        self.waiting_pages = SharedPages::default();
        self.retrying.extend(self.waiting.drain(..));
    }

    /// Returns whether any are left.
    pub fn retry_some(&mut self, catalog: &mut Catalog, mappings: &mut Mappings) -> bool {
        for _ in 0..COPIES_AT_ONCE {
            let Some(stack) = self.retrying.pop_front() else { break };
            self.advance(stack, catalog, mappings);
        }
        !self.retrying.is_empty()
    }

    fn advance(&mut self, mut stack: Unfinished, catalog: &mut Catalog, mappings: &mut Mappings) {
        let user_frames =
            stack.so_far.locations.iter().filter(|location| !catalog.is_kernel(**location)).count();
        let most = MAX_USER_FRAMES.saturating_sub(user_frames);
        let incomplete =
            match stack.copy.unwind(&mappings.view(&stack.layout), &mut stack.frames, most) {
                Outcome::Finished(incomplete) => incomplete,
                Outcome::Needs(module) => {
                    mappings.ask_for_table(module);
                    let bytes = self.waiting_pages.bytes() + self.waiting.len() * BYTES_OF_WAITING;
                    if bytes < self.max_waiting_bytes {
                        self.waiting_pages.add(&mut stack.copy);
                        self.waiting.push(stack);
                        return;
                    }
                    Some(Incomplete::TableNotReady)
                }
            };
        let Unfinished { copy: StackCopy { header, .. }, so_far: mut mixed, frames, .. } = stack;
        for run in &mut mixed.runs {
            if let Entry::Holding(address) = run.entry
                && let Some(index) = frames.iter().position(|(_, part)| part.contains(&address))
            {
                run.entry = Entry::Frame((user_frames + index) as u32);
            }
        }
        let frames: Vec<Frame> = frames.into_iter().map(|(frame, _)| frame).collect();
        mixed.locations.extend(mappings.locations(header.pid, header.time_ns, &frames, catalog));
        self.finish(header.id, MixedStack { incomplete, ..mixed }, catalog, mappings);
    }

    fn finish(
        &mut self,
        id: StackId,
        MixedStack { mut locations, runs, is_own, mut incomplete }: MixedStack,
        catalog: &mut Catalog,
        mappings: &Mappings,
    ) {
        if !runs.is_empty() {
            let is_evaluator = |location| {
                let Some((found, Some(module))) = catalog.location_at(location) else {
                    return false;
                };
                matches!(&mappings.processes.executables[module].engine,
                    Some(Engine::Interpreter(it)) if it.is_evaluator(found.address))
            };
            let in_kernel = locations.iter().take_while(|it| catalog.is_kernel(**it)).count();
            let (interleaved, cut) = interleave(&locations[in_kernel..], &runs, is_evaluator);
            locations.splice(in_kernel.., interleaved);
            incomplete = cut.or(incomplete);
        }
        let number = catalog.stack(&locations, incomplete);
        self.known.insert(id, Stack { number, is_incomplete: incomplete.is_some(), is_own });
    }
}

/// Moves the kernel's return addresses into their calls, and removes the frames of the probe that
/// took the stack. Returns whether the stack is a clock sample of another probe.
fn tidy_kernel_frames(
    frames: &mut Vec<Frame>,
    interrupted: bool,
    own_functions: &[String],
    catalog: &mut Catalog,
) -> bool {
    let in_kernel =
        frames.iter().take_while(|it| matches!(it.kind(), FrameKind::Kernel(_))).count();
    for frame in frames[..in_kernel].iter_mut().skip(interrupted.into()) {
        frame.0 = frame.0.wrapping_sub(1);
    }
    frames[..in_kernel].iter().for_each(|frame| catalog.expect_kernel_address(frame.0));
    let starts_with = |frame: &Frame, prefixes: &[&str]| {
        catalog
            .kernel_function(frame.0)
            .is_some_and(|name| prefixes.iter().any(|it| name.starts_with(it)))
    };
    if interrupted {
        let is_probe = |frame: &Frame| {
            catalog
                .kernel_function(frame.0)
                .is_some_and(|name| own_functions.iter().any(|own| own == name))
        };
        let is_on_its_way =
            frames[..in_kernel].first().is_some_and(|leaf| starts_with(leaf, &TRACING_FRAMES[..1]));
        return is_on_its_way
            || frames[..in_kernel]
                .iter()
                .any(|frame| is_probe(frame) || starts_with(frame, &SCHEDULER_HOOKS));
    }
    // The probe itself has no name where the kernel hides those of BPF programs.
    let is_tracing = |frame: &&Frame| {
        starts_with(frame, &TRACING_FRAMES) || catalog.kernel_function(frame.0).is_none()
    };
    let own = frames[..in_kernel].iter().take_while(is_tracing).count();
    // Where no kernel frame has a name, one stays to show that the kernel was there.
    frames.drain(..own.min(in_kernel.saturating_sub(1)));
    false
}
