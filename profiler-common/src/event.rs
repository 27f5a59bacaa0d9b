//! The events beside the clock and the waits: counters' overflows, page faults, allocations and
//! calls. Each is one message, with six words of its own.

use crate::frame::{CodeId, StackKey};
use crate::message::ThreadInfo;
use bytemuck::{Pod, Zeroable};

/// Where an event comes from. The counters are numbered from 0.
pub mod source {
    pub const MAX_COUNTERS: u32 = 16;
    pub const MINOR_FAULT: u32 = 16;
    pub const MAJOR_FAULT: u32 = 17;
    pub const ALLOCATION: u32 = 18;
    pub const RELEASE: u32 = 19;
    pub const CALL: u32 = 20;
    pub const COUNT: u32 = 21;
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct EventMessage {
    pub tag: u32,
    /// One of [`source`].
    pub source: u32,
    pub thread: ThreadInfo,
    /// [`StackKey::NONE`] where it needs none, or none could be taken.
    pub stack: StackKey,
    pub time_ns: u64,
    /// An [`Overflow`], a [`Fault`], a [`Block`] or a [`Call`].
    pub detail: [u64; 6],
}

/// Counters take turns where the PMU has too few.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Overflow {
    pub count: u64,
    pub enabled_ns: u64,
    pub running_ns: u64,
    pub unused: [u64; 3],
}

pub mod segment {
    /// Another thread was changing the mappings.
    pub const UNKNOWN: u64 = 0;
    pub const ANONYMOUS: u64 = 1;
    pub const HEAP: u64 = 2;
    pub const STACK: u64 = 3;
    pub const FILE: u64 = 4;
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Fault {
    pub address: u64,
    /// One of [`segment`].
    pub kind: u64,
    pub start: u64,
    pub end: u64,
    pub file: CodeId,
    pub unused: u64,
}

/// A mapped file's name. The probes send it, as the mapping may be gone before the recorder could look.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct FileMessage {
    pub tag: u32,
    pub unused: u32,
    pub id: CodeId,
    pub name: [u8; 256],
}

/// A block's place: tells one address space from another, and an address in it.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
pub struct BlockKey {
    pub space: u64,
    pub address: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Block {
    pub key: BlockKey,
    pub bytes: u64,
    /// The bytes that it stands for.
    pub weight: u64,
    /// Of the function that gave or took it: one of [`role`].
    pub role: u32,
    /// Not 0 where there was no room to look out for its release.
    pub is_untracked: u32,
    /// What `mremap` has moved.
    pub moved_from: u64,
}

/// The start or the end of a call.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Call {
    pub site: Site,
    /// The two together tell one frame from the others of its thread.
    pub stack_pointer: u64,
    pub return_address: u64,
    /// The thread's time on a CPU so far, and the part of that which its uprobes have cost.
    pub running_ns: u64,
    pub cost_ns: u64,
    /// Counts the thread's events, so that a loss shows.
    pub serial: u64,
}

/// What an allocator's function does, by where it has its arguments.
pub mod role {
    pub const NONE: u32 = 0;
    pub const MALLOC: u32 = 1;
    pub const CALLOC: u32 = 2;
    pub const REALLOC: u32 = 3;
    pub const MEMALIGN: u32 = 4;
    pub const POSIX_MEMALIGN: u32 = 5;
    pub const MMAP: u32 = 6;
    pub const MREMAP: u32 = 7;
    pub const FREE: u32 = 8;
    pub const MUNMAP: u32 = 9;
}

/// All that one probed instruction is. This is its uprobe's cookie.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Site(pub u64);

impl Site {
    /// An allocator's function, or a timed one, returns with this instruction.
    pub const ENDS_ALLOCATION: Self = Self(1 << 8);
    pub const ENDS_CALL: Self = Self(1 << 9);
    /// A timed function has just returned to it.
    pub const FOLLOWS_CALL: Self = Self(1 << 10);
    /// With [`Self::ENDS_ALLOCATION`]: it is a jump to `memset`, which returns its first argument.
    pub const CLEARS_BLOCK: Self = Self(1 << 11);
    pub const CLASSES: usize = 8;

    /// A trap costs far more where the kernel can't emulate the instruction, and which ones it can
    /// depends on its version. So each class of them has a cost of its own.
    pub const fn of_class(class: usize) -> Self {
        Self((class as u64) << 16)
    }

    pub const fn class(self) -> usize {
        (self.0 >> 16) as usize % Self::CLASSES
    }

    /// The first instruction of an allocator's function.
    pub const fn of_role(role: u32) -> Self {
        Self(role as u64)
    }

    /// The first instruction of a timed function.
    pub const fn of_timer(timer: u32) -> Self {
        Self((timer as u64 + 1) << 32)
    }

    pub const fn role(self) -> u32 {
        self.0 as u8 as u32
    }

    pub const fn timer(self) -> Option<u32> {
        ((self.0 >> 32) as u32).checked_sub(1)
    }

    pub const fn has_any(self, marks: Self) -> bool {
        self.0 & marks.0 != 0
    }

    pub const fn and(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}
