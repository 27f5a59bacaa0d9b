//! The way from a thread's system stack back to the stack of the goroutine that it works for.
//!
//! ```text
//! thread-local word ─> g (the system stack's) ─> m ─> curg ─> g: top of its stack, saved sp and pc
//! ```
//!
//! A goroutine's stack moves as it grows, so only its `g` knows where it is now.

use crate::frame::Incomplete;
use crate::memory::Memory;
use crate::table::{Rule, RuleKind};

/// In a `g`, from Go 1.18 on.
pub const STACK_TOP: u64 = 8;
pub const THREAD: u64 = 48;
pub const SAVED_SP: u64 = 56;
pub const SAVED_PC: u64 = 64;

/// Where one program keeps its threads' goroutines.
#[derive(Clone, Copy)]
pub struct GoroutineLocator {
    /// Below zero, the distance from the thread pointer to the thread-local word. A shared library has
    /// that distance in a word of its own, and this is then the way there from the frame's address.
    pub thread_local: i32,
    /// That of `curg` in an `m`.
    pub offset: i32,
}

impl GoroutineLocator {
    /// A rule of one of the kinds that need this. It borrows two fields that Go's code has no use for.
    pub const fn rule(self, kind: RuleKind, rest: Rule) -> Rule {
        Rule { kind, addend: self.offset, rbx_offset: self.thread_local, ..rest }
    }
}

/// The `g` that the thread works for; 0 where it has none.
#[inline(always)]
pub fn current_goroutine(
    rule: &Rule,
    thread_pointer: u64,
    address: u64,
    memory: &impl Memory,
) -> Result<u64, Incomplete> {
    let mut distance = i64::from(rule.rbx_offset) as u64;
    if rule.rbx_offset > 0 {
        distance = memory.word(address.wrapping_add(distance))?;
    }
    let running = memory.word(thread_pointer.wrapping_add(distance))?;
    let thread = memory.word(running.wrapping_add(THREAD))?;
    memory.word(thread.wrapping_add_signed(rule.addend.into()))
}

/// The stack pointer from which C was called. The word at `slot` is its distance from the top of the
/// stack of the `g` in the next word, or the pointer itself where that is 0.
#[inline(always)]
pub fn before_call_to_c(slot: u64, memory: &impl Memory) -> Result<u64, Incomplete> {
    let depth = memory.word(slot)?;
    match memory.word(slot.wrapping_add(8))? {
        0 => Ok(depth),
        goroutine => Ok(memory.word(goroutine.wrapping_add(STACK_TOP))?.wrapping_sub(depth)),
    }
}
