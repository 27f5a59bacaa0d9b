//! Working memory. A tick or a wake-up can interrupt another probe, so each CPU has several slots.

use crate::kernel::atomic;
use crate::kernel::constants::setting;
use crate::kernel::helpers::{BREAK, CONTINUE, repeat};
use aya_ebpf::helpers::bpf_get_smp_processor_id;
use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use hotwait_common::event::EventMessage;
use hotwait_common::frame::{Frame, MAX_FRAMES, MAX_KERNEL_FRAMES, MAX_USER_FRAMES};
use hotwait_common::interpreter::CodeMessage;
use hotwait_common::interpreter::machine::Machine;
use hotwait_common::managed::{Callee, ManagedMessage};
use hotwait_common::message::{RunMessage, SampleMessage, Snapshot, StackHeader, WaitMessage};
use hotwait_common::settings::{SCRATCH_SLOTS, SPARE_UPROBE_SLOTS};
use hotwait_common::socket::SocketState;
use hotwait_common::table::AddressSpace;
use hotwait_common::unwind::{Cursor, Step};

#[map]
static SCRATCH: Array<Scratch> = Array::with_max_entries(1, 0);

#[repr(C)]
pub struct StackMessage {
    pub header: StackHeader,
    pub frames: [Frame; MAX_FRAMES],
}

impl StackMessage {
    #[inline(always)]
    pub fn push(&mut self, frame: Frame) {
        let count = self.header.frames as usize;
        if let Some(place) = self.frames.get_mut(count) {
            *place = frame;
            self.header.frames = count as u32 + 1;
        }
    }
}

/// Which pages are copied, in up to two runs: an alternate signal stack and then the thread's own, or
/// the two ends of a long stack.
#[repr(C)]
pub struct CopiedPages {
    pub first: u64,
    pub second_base: u64,
    pub all: u64,
}

/// No more of a poll's files than this are looked at.
pub const WATCHED: usize = 32;

/// The files that a blocked thread watches.
#[repr(C)]
pub struct WatchedFiles {
    /// The process's array of files, and its length.
    pub files: u64,
    pub descriptors: u64,
    pub is_epoll: u64,
    /// The entry that is the root of epoll's tree.
    pub root: u64,
    pub count: u64,
    pub entries: [u64; WATCHED],
    /// `select`'s sets to read and to write, and the word of them that is being listed.
    pub sets: [u64; 32],
    pub word: u64,
    /// Of the entry that is being looked at.
    pub file: u64,
    pub events: u64,
    pub role: u32,
    pub rank: u32,
    pub socket: SocketState,
}

impl WatchedFiles {
    #[inline(always)]
    pub fn push(&mut self, entry: u64) {
        if let Some(place) = self.entries.get_mut(self.count as usize) {
            *place = entry;
            self.count += 1;
        }
    }
}

#[repr(C)]
pub struct InterpreterScratch {
    /// The places of the native user frames in the stack.
    pub first_native: u32,
    pub natives_end: u32,
    /// Those of them that the interpreter has generated.
    pub jit_frames: u64,
    pub steps: u64,
    /// In the search for the lock's holder: a node of the list of threads, and the task that is found.
    pub sibling: u64,
    pub holder: u64,
    /// How many of the message's are made.
    pub copies: u64,
    pub machine: Machine,
    pub code: CodeMessage,
}

/// A power of two, so that a mask keeps an index inside.
pub const STACK_POINTERS: usize = (MAX_KERNEL_FRAMES + MAX_USER_FRAMES).next_power_of_two();

#[repr(C)]
pub struct Scratch {
    in_use: u64,
    pub hash: u64,
    /// Not 0 where the stack has JIT frames.
    pub has_jit_frames: u64,
    /// Not 0 where what names one of its frames found no room in the ring.
    pub has_lost_code: u64,
    pub is_waker: u64,
    /// The managed frames that no cache had, and what has cost as much.
    pub managed_steps: u64,
    pub mappings_changed_ns: u64,
    pub space: AddressSpace,
    /// Its number in `MEMOS`. Only the first of a CPU's slots has one.
    pub cache: u32,
    /// The count of frames at which the stack is too deep.
    pub frames_end: u32,
    pub cursor: Cursor,
    pub callee: Callee,
    pub managed: ManagedMessage,
    /// Not 0 once a step has ended the walk.
    pub has_ended: u64,
    pub copied: CopiedPages,
    pub sample: SampleMessage,
    pub wait: WaitMessage,
    pub watched: WatchedFiles,
    pub event: EventMessage,
    pub run: RunMessage,
    pub snapshot: Snapshot,
    pub interpreter: InterpreterScratch,
    pub stack: StackMessage,
    /// That of each native user frame, by its place in `stack`.
    pub stack_pointers: [u64; STACK_POINTERS],
}

impl Scratch {
    #[inline(always)]
    pub fn end_walk_unless_caller(&mut self, step: Step) {
        self.stack.header.incomplete = match step {
            Step::Caller => return,
            Step::Root => 0,
            Step::Failed(reason) => reason as u32,
            Step::NeedsTable => {
                self.stack.header.is_partial = 1;
                0
            }
        };
        self.has_ended = 1;
    }
}

/// A sweep may sleep, and so has the first slot to itself.
#[inline(always)]
pub fn for_sweep() -> Option<&'static mut Scratch> {
    slot(0)
}

/// Whether the caller has interrupted a probe at work.
#[inline(always)]
pub fn is_nested() -> bool {
    slot(first_of_cpu()).is_some_and(|scratch| atomic::load(&scratch.in_use) != 0)
}

/// Lends a free slot of this CPU to `work`.
#[inline(always)]
pub fn with<T>(work: impl FnOnce(&mut Scratch) -> T) -> Option<T> {
    let index = claim();
    let scratch = slot(index)?;
    scratch.cache = if index % SCRATCH_SLOTS == 1 { index / SCRATCH_SLOTS + 1 } else { u32::MAX };
    let result = work(scratch);
    atomic::replace_if(&mut scratch.in_use, 1, 0);
    Some(result)
}

/// The same for a uprobe, whose slot must not make the clock take other threads for a probe.
#[inline(always)]
pub fn with_in_uprobe<T>(work: impl FnOnce(&mut Scratch) -> T) -> Option<T> {
    let nth = claim_for_uprobe();
    let scratch = uprobe_slot(nth)?;
    let cpus = setting!(cpus) as u32;
    scratch.cache = if nth < cpus { 1 + cpus + nth } else { u32::MAX };
    let result = work(scratch);
    atomic::replace_if(&mut scratch.in_use, 1, 0);
    Some(result)
}

#[inline(never)]
fn claim_for_uprobe() -> u32 {
    extern "C" fn attempt(round: u64, found: &mut u32) -> u64 {
        // SAFETY: the helper has no preconditions.
        let own = unsafe { bpf_get_smp_processor_id() };
        let nth = if round == 0 { own } else { (setting!(cpus) + round - 1) as u32 };
        if !uprobe_slot(nth).is_some_and(|it| atomic::replace_if(&mut it.in_use, 0, 1)) {
            return CONTINUE;
        }
        *found = nth;
        BREAK
    }
    // Past the last slot. As it is no constant, no verifier takes the loop to leave it so.
    // SAFETY: the helper has no preconditions.
    let mut found = unsafe { bpf_get_smp_processor_id() } | 1 << 30;
    repeat(1 + SPARE_UPROBE_SLOTS, attempt, &mut found);
    found
}

#[inline(always)]
fn uprobe_slot(nth: u32) -> Option<&'static mut Scratch> {
    slot((1 + setting!(cpus) as u32 * SCRATCH_SLOTS).wrapping_add(nth))
}

/// Returns an index rather than the slot, so that the verifier sees one outcome and not four.
#[inline(never)]
fn claim() -> u32 {
    let first = first_of_cpu();
    let is_claimed =
        |index: &u32| slot(*index).is_some_and(|it| atomic::replace_if(&mut it.in_use, 0, 1));
    (0..SCRATCH_SLOTS).map(|nth| first + nth).find(is_claimed).unwrap_or(u32::MAX)
}

#[inline(always)]
fn first_of_cpu() -> u32 {
    // SAFETY: the helper has no preconditions.
    1 + unsafe { bpf_get_smp_processor_id() } * SCRATCH_SLOTS
}

#[inline(always)]
fn slot(index: u32) -> Option<&'static mut Scratch> {
    // SAFETY: an array's entry lives as long as the program, and `in_use` guards the rest of it.
    SCRATCH.get_ptr_mut(index).map(|scratch| unsafe { &mut *scratch })
}
