//! One frame of a stack, and the ways in which a stack can end.

use bytemuck::{Pod, Zeroable};

pub const MAX_USER_FRAMES: usize = 1024;
/// The kernel's own default for `kernel.perf_event_max_stack`.
pub const MAX_KERNEL_FRAMES: usize = 127;
/// With a marker for each entry from native code.
pub const MAX_INTERPRETER_FRAMES: usize = 1024;
/// Rounded up, so that frames can be hashed in whole rounds.
pub const MAX_FRAMES: usize =
    (MAX_KERNEL_FRAMES + MAX_USER_FRAMES + MAX_INTERPRETER_FRAMES).next_multiple_of(64);

/// An address in a process, valid only beside that process's mappings at one moment.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
pub struct ProcessAddress(pub u64);

/// An ELF virtual address, less that of the executable's first code segment.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
pub struct CodeOffset(pub u32);

/// An executable's number within one recording.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
pub struct ModuleId(pub u32);

impl ModuleId {
    /// Code that no file backs.
    pub const ANONYMOUS: Self = Self(u32::MAX);
}

/// Names a piece of an interpreter's code, such as a function's, in 40 bits.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct CodeId(pub u64);

impl CodeId {
    pub const fn of_hash(hash: u64) -> Self {
        Self(hash >> 24)
    }
}

/// The native frame in which an interpreter runs the frames before this marker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Entry {
    /// Counted from the innermost user frame.
    Frame(u32),
    /// The one that holds this address of the stack, where the probe didn't unwind that far.
    Holding(u64),
    /// Unknown, since the interpreter's frames end here too soon.
    Cut(Incomplete),
}

impl Entry {
    /// The interpreter leaves no address, so its native frames must be counted.
    pub const COUNTED: Self = Self::Holding(0);
    /// Stands before each interpreter's frames where a process has several, in any order.
    pub const NEXT_INTERPRETER: Self = Self::Holding(1);
}

/// A frame, tagged in its top four bits. Kernel addresses have those all set already.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Frame(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FrameKind {
    Native(ModuleId, CodeOffset),
    Jit(ProcessAddress),
    /// The key of a [`crate::managed::ManagedFrame`].
    Managed,
    Kernel(u64),
    /// With the number of its instruction. These follow all native frames.
    Interpreted(CodeId, u32),
    Entry(Entry),
}

impl Frame {
    const TAG_SHIFT: u32 = 60;
    const PAYLOAD: u64 = (1 << Self::TAG_SHIFT) - 1;
    const NATIVE: u64 = 1;
    const JIT: u64 = 2;
    const INTERPRETED: u64 = 3;
    const ENTRY_FRAME: u64 = 4;
    const ENTRY_HOLDING: u64 = 5;
    const CUT: u64 = 6;
    const MANAGED: u64 = 7;
    const INSTRUCTION_BITS: u32 = 20;
    /// Stands for this instruction and all later ones.
    pub const LAST_INSTRUCTION: u32 = (1 << Self::INSTRUCTION_BITS) - 1;

    /// Comes first among the user frames of a thread that [leads a pause](crate::managed::leads_pause).
    pub const PAUSE: Self = Self::managed(0);

    pub const fn native(module: ModuleId, offset: CodeOffset) -> Self {
        let payload = (module.0 as u64) << 32 | offset.0 as u64;
        Self(Self::NATIVE << Self::TAG_SHIFT | payload & Self::PAYLOAD)
    }

    pub const fn jit(address: ProcessAddress) -> Self {
        Self(Self::JIT << Self::TAG_SHIFT | address.0 & Self::PAYLOAD)
    }

    pub const fn managed(hash: u64) -> Self {
        Self(Self::MANAGED << Self::TAG_SHIFT | hash & Self::PAYLOAD)
    }

    pub fn interpreted(code: CodeId, instruction: u64) -> Self {
        let instruction = instruction.min(Self::LAST_INSTRUCTION.into());
        Self(Self::INTERPRETED << Self::TAG_SHIFT | code.0 << Self::INSTRUCTION_BITS | instruction)
    }

    pub const fn entry(entry: Entry) -> Self {
        let (tag, payload) = match entry {
            Entry::Frame(index) => (Self::ENTRY_FRAME, index as u64),
            Entry::Holding(address) => (Self::ENTRY_HOLDING, address),
            Entry::Cut(reason) => (Self::CUT, reason as u64),
        };
        Self(tag << Self::TAG_SHIFT | payload & Self::PAYLOAD)
    }

    /// The same for a cut, by the number of its reason.
    pub const fn cut(reason: u64) -> Self {
        Self(Self::CUT << Self::TAG_SHIFT | reason & Self::PAYLOAD)
    }

    pub const fn is_jit(self) -> bool {
        self.0 >> Self::TAG_SHIFT == Self::JIT
    }

    pub fn kind(self) -> FrameKind {
        let payload = self.0 & Self::PAYLOAD;
        match self.0 >> Self::TAG_SHIFT {
            Self::NATIVE => {
                FrameKind::Native(ModuleId((payload >> 32) as u32), CodeOffset(payload as u32))
            }
            Self::JIT => FrameKind::Jit(ProcessAddress(payload)),
            Self::MANAGED => FrameKind::Managed,
            Self::INTERPRETED => FrameKind::Interpreted(
                CodeId(payload >> Self::INSTRUCTION_BITS),
                payload as u32 & Self::LAST_INSTRUCTION,
            ),
            Self::ENTRY_FRAME => FrameKind::Entry(Entry::Frame(payload as u32)),
            Self::ENTRY_HOLDING => FrameKind::Entry(Entry::Holding(payload)),
            Self::CUT => FrameKind::Entry(Entry::Cut(
                Incomplete::from_code(payload as u32).unwrap_or(Incomplete::BadFrame),
            )),
            _ => FrameKind::Kernel(self.0),
        }
    }
}

/// Why a stack did not reach its root. This one list feeds the `[incomplete: …]` frames, the
/// counts and the manual.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Incomplete {
    TooDeep = 1,
    NoUnwindInfo,
    UnsupportedRule,
    UnreadableStack,
    BadFrame,
    UnmappedCode,
    CopyTooShort,
    MappingsLost,
    Compat32,
    KernelStack,
    /// An event arrived without its stack.
    Lost,
    TableNotReady,
}

impl Incomplete {
    pub const ALL: [Self; 12] = [
        Self::TooDeep,
        Self::NoUnwindInfo,
        Self::UnsupportedRule,
        Self::UnreadableStack,
        Self::BadFrame,
        Self::UnmappedCode,
        Self::CopyTooShort,
        Self::MappingsLost,
        Self::Compat32,
        Self::KernelStack,
        Self::Lost,
        Self::TableNotReady,
    ];

    /// The reason with this number; 0 stands for a complete stack.
    pub fn from_code(code: u32) -> Option<Self> {
        Self::ALL.into_iter().find(|reason| *reason as u32 == code)
    }

    pub const fn label(self) -> &'static str {
        match self {
            Self::TooDeep => "too deep",
            Self::NoUnwindInfo => "no unwind info",
            Self::UnsupportedRule => "unsupported unwind rule",
            Self::UnreadableStack => "unreadable stack",
            Self::BadFrame => "bad frame",
            Self::UnmappedCode => "unmapped code",
            Self::CopyTooShort => "stack copy too short",
            Self::MappingsLost => "mappings lost",
            Self::Compat32 => "32-bit process",
            Self::KernelStack => "kernel stack cut",
            Self::Lost => "stack lost",
            Self::TableNotReady => "unwind table not ready",
        }
    }
}

/// Names a stack in messages and counts: the hash of its frames, or a copy's serial number.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct StackKey(pub u64);

impl StackKey {
    pub const NONE: Self = Self(0);
    const COPY: u64 = 1;
    const HASH: u64 = 1 << 63;

    pub const fn of_hash(hash: u64) -> Self {
        Self(hash & !Self::COPY | Self::HASH)
    }

    pub const fn of_copy(serial: u64) -> Self {
        Self(serial << 1 | Self::COPY)
    }

    /// No stack's, so that one set can hold both the stacks and the code that have been sent.
    pub const fn of_code(code: CodeId) -> Self {
        Self(code.0 << 1)
    }

    /// Nor is this any stack's or any code's.
    pub const fn of_managed(frame: Frame) -> Self {
        Self(frame.0 & !Self::COPY)
    }

    pub const fn is_copy(self) -> bool {
        self.0 & Self::COPY != 0
    }
}

/// Folds a word into a stack's hash. Each round is a bijection, so two stacks that differ in one
/// frame never share a state.
pub const fn mix(hash: u64, word: u64) -> u64 {
    let mut x = (hash ^ word).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    x = (x ^ x >> 32).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ x >> 29
}
