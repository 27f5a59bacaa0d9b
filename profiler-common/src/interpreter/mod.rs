//! Interpreters, whose frames live on their heaps. The probes know none of them: the recorder gives
//! them a [`Walker`] for each build that it meets, and they run that.
//!
//! So the kernel verifies one small loop, however many languages there are.

pub mod bytecode;
pub mod machine;

use crate::frame::{CodeId, Frame};
use crate::table::CompactRule;
pub use bytecode::Walker;
use bytemuck::{Pod, Zeroable};

/// So many builds of interpreters can run at one time.
pub const MAX_WALKERS: u32 = 1024;

/// One process's interpreter.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct InterpreterInfo {
    /// The key of its walker; 0 in a process that has none.
    pub walker: u64,
    pub load_bias: u64,
    pub jit: JitFrames,
}

/// The machine code that an interpreter generates has no unwind data and no frame pointer, but all of
/// its frames are alike.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct JitFrames {
    /// Where it may be, from the first address to before the second.
    pub code: [u64; 2],
    /// The same for the interpreter's own code, which is all that calls it.
    pub callers: [u64; 2],
    /// The interpreter's function that it takes the place of.
    pub frame: Frame,
    pub rule: CompactRule,
}

pub const CODE_WORDS: usize = 16;
pub const COPY_BYTES: usize = 256;
pub const MAX_COPIES: usize = 12;

/// A piece of the interpreter's heap, of which the first `bytes` could be read.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct HeapCopy {
    pub address: u64,
    pub bytes: u64,
    pub content: [u8; COPY_BYTES],
}

/// What a piece of interpreted code is called. The probes send it, as the code may be freed before
/// the recorder could look. It ends after the last copy that was made.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct CodeMessage {
    pub tag: u32,
    pub pid: u32,
    pub id: CodeId,
    pub language: [u8; 8],
    /// Mostly addresses and lengths. Only the language's own code knows what they mean.
    pub words: [u64; CODE_WORDS],
    pub copies: [HeapCopy; MAX_COPIES],
}
