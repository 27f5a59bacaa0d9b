//! Unwind tables and mappings, as the kernel and user space both read them.
//!
//! An executable's table is a run of [`Row`]s, sorted by offset; a row holds until the next one.
//! Rows point at [`Rule`]s, of which a whole machine has a few thousand distinct ones.

use crate::arch::{self, Register};
use crate::frame::{CodeOffset, ModuleId, ProcessAddress};
use crate::interpreter::InterpreterInfo;
use crate::runtimes::RuntimeInfo;
use bytemuck::{NoUninit, Pod, Zeroable};

/// Bisection is bounded by these, for the verifier.
pub const ROW_BITS: u32 = 24;
/// Rows lie in segments of this many bits, which are made as they are needed.
pub const SEGMENT_BITS: u32 = 18;
pub const SEGMENTS: u32 = 1 << (ROW_BITS - SEGMENT_BITS);
pub const MAPPING_BITS: u32 = 13;

pub const MAX_RULES: u32 = 1 << 16;
pub const MAX_MODULES: u32 = 1 << 16;

/// A run of entries in one of the shared arrays.
#[repr(C, align(8))]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Span {
    pub first: u32,
    pub count: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Row {
    pub start: CodeOffset,
    pub rule: u32,
}

/// One executable range of a process.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Mapping {
    pub start: ProcessAddress,
    pub end: ProcessAddress,
    /// The [`CodeOffset`] that `start` has; it wraps where the range begins before the code does.
    pub offset_at_start: u32,
    pub module: ModuleId,
}

impl Mapping {
    pub const fn offset_of(&self, address: ProcessAddress) -> CodeOffset {
        CodeOffset((address.0.wrapping_sub(self.start.0) as u32).wrapping_add(self.offset_at_start))
    }
}

/// A process's mappings, as user space last published them.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct AddressSpace {
    /// They hold every change up to this time. After a later one they are stale.
    pub as_of_ns: u64,
    pub mappings: Span,
    /// The same wherever the mappings are, as in a server's forked workers.
    pub digest: u64,
    /// Not 0 where code that no file backs may lie anywhere between the mappings. A JIT's ranges are
    /// too many to list here, so the recorder checks such frames.
    pub has_anonymous_code: u64,
    pub interpreter: InterpreterInfo,
    pub virtual_machine: RuntimeInfo,
}

impl AddressSpace {
    #[inline(always)]
    pub const fn has_interpreters_jit(&self) -> bool {
        (self.has_anonymous_code != 0) & (self.interpreter.jit.frame.0 != 0)
    }

    #[inline(always)]
    pub const fn has_jit(&self) -> bool {
        (self.virtual_machine.kind != 0) | self.has_interpreters_jit()
    }
}

/// How a frame's CFA (the caller's stack pointer) and return address are found.
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, NoUninit)]
pub enum RuleKind {
    /// No unwind information: try the frame pointer.
    FramePointer,
    /// CFA = base + offset.
    Offset,
    /// CFA = *(base + offset) + addend: realigned stacks, and OpenSSL's assembly.
    Load,
    /// As `Load`, from a word that is r9 words further on: OpenSSL's Montgomery multiplication.
    LoadIndexed,
    /// A lazy-binding stub, which has pushed a word from byte `addend` of its sixteen on.
    Plt,
    /// As `Offset`, with the return address in the register `addend`: the link register, or as in
    /// x86-64's `vfork`.
    ReturnInRegister,
    /// Just after `clone`: as at a function's entry in the parent, and the root in the child.
    Clone,
    /// The kernel's signal frame, which holds the interrupted registers.
    Signal,
    Root,
    /// A root that never called anything: a fiber's first function was only made to return here.
    FiberRoot,
    /// As `Offset`, from the stack pointer that the thread's goroutine has saved.
    Goroutine,
    /// The caller is where the thread's goroutine will resume. Without one, this is the root.
    GoroutineResumes,
    /// As `Offset`, from the stack pointer that Go noted, `addend` bytes above its own, to call C.
    GoroutineCallsC,
    /// As `Offset`, in code that gives the thread a goroutine which the callers have nothing to do with.
    GoroutineIsNew,
    Unsupported,
}

/// Where a frame keeps its caller's value of a register.
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, NoUninit)]
pub enum SavedAt {
    Unchanged,
    Cfa,
    Fp,
    Unknown,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, NoUninit)]
pub struct Rule {
    pub kind: RuleKind,
    pub base: Register,
    pub fp: SavedAt,
    /// Only x86-64 has frames that hang on a second register.
    pub rbx: SavedAt,
    pub offset: i32,
    pub addend: i32,
    pub fp_offset: i32,
    pub rbx_offset: i32,
    /// From the CFA.
    pub return_offset: i32,
}

impl Rule {
    pub const FRAME_POINTER: Self = Self::of_kind(RuleKind::FramePointer);
    pub const UNSUPPORTED: Self = Self::of_kind(RuleKind::Unsupported);
    /// That of a function's first instruction.
    pub const ENTRY: Self = match arch::LINK {
        Some(link) => Self { addend: link.0 as i32, ..Self::of_kind(RuleKind::ReturnInRegister) },
        None => Self::of_kind(RuleKind::Offset),
    };

    /// A rule of this kind for a function that has not touched the stack yet.
    pub const fn of_kind(kind: RuleKind) -> Self {
        Self {
            kind,
            base: arch::STACK_POINTER,
            fp: SavedAt::Unchanged,
            rbx: SavedAt::Unchanged,
            offset: arch::CALL_BYTES,
            addend: 0,
            fp_offset: 0,
            rbx_offset: 0,
            return_offset: -8,
        }
    }
}

/// The rules of nearly all frames, in a form that is quick to apply.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct CompactRule {
    /// Twice the CFA's distance from its base, plus one where that is the frame pointer. 0 for a root.
    pub cfa: u32,
    /// From the CFA; 0 where the register is unchanged.
    pub fp_offset: i16,
    /// The same for rbx, or for the link register where there is one.
    pub other_offset: i16,
}

impl CompactRule {
    #[inline(always)]
    pub fn of(rule: &Rule) -> Option<Self> {
        if rule.kind == RuleKind::Root {
            return Some(Self::zeroed());
        }
        let saved = |place, offset: i32| match place {
            SavedAt::Unchanged => Some(0),
            SavedAt::Cfa if offset != 0 => offset.try_into().ok(),
            _ => None,
        };
        let is_usual = rule.kind == RuleKind::Offset
            && (arch::LINK.is_some() || rule.return_offset == -8)
            && rule.offset > 0
            && matches!(rule.base, arch::STACK_POINTER | arch::FRAME_POINTER);
        is_usual.then_some(Self {
            cfa: (rule.offset as u32) << 1 | u32::from(rule.base == arch::FRAME_POINTER),
            fp_offset: saved(rule.fp, rule.fp_offset)?,
            other_offset: match arch::LINK {
                Some(_) => saved(SavedAt::Cfa, rule.return_offset)?,
                None => saved(rule.rbx, rule.rbx_offset)?,
            },
        })
    }
}

/// The last index in `span` for which `starts_at_or_before` holds, else its first. `None` where
/// the span is empty or an entry can't be read.
#[inline(always)]
pub fn bisect(
    span: Span,
    bits: u32,
    starts_at_or_before: impl Fn(u32) -> Option<bool>,
) -> Option<u32> {
    let Span { mut first, mut count } = span;
    for _ in 0..bits {
        if count <= 1 {
            break;
        }
        let half = count / 2;
        let middle = first.wrapping_add(half);
        if starts_at_or_before(middle)? {
            first = middle;
        }
        count -= half;
    }
    (count == 1).then_some(first)
}
