//! Frames that a virtual machine keeps on the native stack, whether it interprets or has compiled them.
//!
//! The unwinder notes which code each runs, and enough about that code to tell it from any that takes
//! its place later. The recorder reads the names from the process, and checks them against that note.

use crate::arch;
use crate::frame::{Frame, ModuleId, mix};
use crate::memory::Memory;
use crate::runtimes::{RuntimeInfo, clr, hotspot, kind, v8};
use crate::table::CompactRule;
use crate::unwind::{Cursor, Step, Tables};
use bytemuck::{Pod, Zeroable};

/// A word that could not be read is 0.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct ManagedFrame {
    /// Each runtime numbers its own kinds of frame from 1. 0 for a native one.
    pub kind: u64,
    /// The same wherever in a function the frame is.
    pub function: [u64; 4],
    pub place: [u64; 4],
}

impl ManagedFrame {
    /// Stands for it in stacks.
    #[inline(always)]
    pub fn key(&self, seed: u64, pid: u32) -> Frame {
        Frame::managed(self.place.into_iter().fold(self.function_key(seed, pid).0, mix))
    }

    /// The same for every place in its function.
    #[inline(always)]
    pub fn function_key(&self, seed: u64, pid: u32) -> Frame {
        let start = mix(seed, u64::from(pid) << 32 | self.kind);
        Frame::managed(self.function.into_iter().fold(start, mix))
    }
}

/// Comes before the first stack that has the key.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct ManagedMessage {
    pub tag: u32,
    pub pid: u32,
    pub time_ns: u64,
    pub key: Frame,
    pub frame: ManagedFrame,
    /// Copies of its [`name_objects`], all 0 where there is none. A thread's last wait ends with its
    /// process, which is gone before the recorder can look.
    pub names: Names,
}

pub type Names = [[u8; 256]; 3];

/// The frame that the cursor was at before its last step.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Callee {
    pub pc: u64,
    pub sp: u64,
    pub is_interrupted: u32,
    /// Not 0 where no file backs its code.
    pub is_anonymous: u32,
    /// It lasts from one frame to the next, but no longer than a walk.
    pub memo: v8::Memo,
    /// A probe's own stack has no room for it.
    code: clr::Code,
}

impl Callee {
    #[inline(always)]
    fn move_to(&mut self, cursor: &Cursor) {
        (self.pc, self.sp) = (cursor.pc(), cursor.stack_pointer());
        (self.is_interrupted, self.is_anonymous) = (cursor.is_interrupted().into(), 0);
    }
}

/// Comes before each [`Cursor::step`], and takes its place unless it gives `None`. It may describe the
/// frame in either case. [`Step::NeedsTable`] asks for the recorder, which can read more than a probe.
#[inline(always)]
pub fn step(
    runtime: &RuntimeInfo,
    callee: &mut Callee,
    cursor: &mut Cursor,
    tables: &impl Tables,
    memory: &impl Memory,
    found: &mut ManagedFrame,
) -> Option<Step> {
    found.kind = 0;
    callee.move_to(cursor);
    if runtime.is(kind::HOTSPOT) {
        return hotspot::step(runtime.layout(), cursor, memory, found);
    }
    if is_clr(runtime) && is_anonymous(cursor, tables) {
        return clr::step(runtime.layout(), cursor, memory, &mut callee.code, found);
    }
    None
}

/// Its unwind codes are known only for x86-64.
#[inline(always)]
const fn is_clr(runtime: &RuntimeInfo) -> bool {
    arch::LINK.is_none() && runtime.is(kind::CLR)
}

#[inline(always)]
fn is_anonymous(cursor: &Cursor, tables: &impl Tables) -> bool {
    let address = cursor.address();
    let is_in_file = tables.mapping_near(address).is_some_and(|it| {
        it.start <= address && address < it.end && it.module != ModuleId::ANONYMOUS
    });
    !is_in_file && tables.may_be_anonymous_code(address)
}

/// The rule that has left this frame, if its address will always have the same frame and rule.
#[inline(always)]
pub fn lasting_rule(runtime: &RuntimeInfo, found: &ManagedFrame) -> Option<CompactRule> {
    if is_clr(runtime) { clr::lasting_rule(found) } else { None }
}

/// For a runtime that has no symbols to show it: whether this thread keeps the others paused for garbage
/// collection. `tid` is in the process's own PID namespace.
#[inline(always)]
pub fn leads_pause(
    runtime: &RuntimeInfo,
    memory: &impl Memory,
    tid: impl Fn() -> u32,
    is_waker: bool,
) -> bool {
    is_clr(runtime) && clr::leads_pause(runtime.layout(), memory, tid, is_waker)
}

/// Comes after each [`Cursor::step`], for runtimes whose frames that can leave without help.
#[inline(always)]
pub fn identify(
    runtime: &RuntimeInfo,
    callee: &mut Callee,
    cursor: &Cursor,
    memory: &impl Memory,
    found: &mut ManagedFrame,
) {
    if runtime.is(kind::V8) {
        v8::identify(runtime.layout(), callee, cursor, memory, found);
    }
}

/// The addresses of the objects that name the frame's function, where a few reads lead to them.
#[inline(always)]
pub fn name_objects(runtime: &RuntimeInfo, memory: &impl Memory, found: &ManagedFrame) -> [u64; 3] {
    if runtime.is(kind::HOTSPOT) {
        hotspot::name_objects(runtime.layout(), memory, found)
    } else {
        // A probe's read of this fails at once, while one of 0 takes a page fault.
        [u64::MAX; 3]
    }
}
