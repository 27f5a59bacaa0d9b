//! Where CPython keeps what the probes read.
//!
//! ```text
//! _PyRuntime ─> interpreter ─> interpreter ─> …
//!                  └─> thread state ─> thread state ─> …     each with its pthread_t
//!                         └─> (C frame, until 3.12) ─> frame ─> frame ─> entry frame ─> frame …
//!                                                        └─> code: name, file, table of lines
//! ```
//!
//! Calls from Python to Python make no native frame. Each call from native code leaves something on
//! the native stack, whose address says where the frames before it belong: an entry frame, or in
//! 3.11 the C frame that goes with a frame marked as an entry.

use bytemuck::{Pod, Zeroable};

/// Stands for a field that this version lacks.
pub const ABSENT: u32 = u32::MAX;

/// A frame's owner from here up is the interpreter or the C stack.
pub const FIRST_ENTRY_OWNER: u8 = 3;

/// These are the same in every version that has a GIL.
pub mod fixed {
    pub const OBJECT_TYPE: u32 = 8;
    pub const OBJECT_LENGTH: u32 = 16;
    pub const STRING_HASH: u32 = 24;
    /// From the head of the list of interpreters.
    pub const MAIN_INTERPRETER: u32 = 8;
    pub const GIL_HOLDER: u32 = 8;
    pub const GIL_CONDITION: core::ops::Range<u64> = 32..80;
}

/// One process's interpreter: addresses, and then the offsets of fields in their structs.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Layout {
    /// The head of their list.
    pub interpreters: u64,
    pub code_type: u64,
    /// An address, or with `is_gil_in_interpreter` an offset in the main one.
    pub gil: u64,
    pub is_gil_in_interpreter: u32,
    pub interpreter_next: u32,
    pub interpreter_threads: u32,
    pub thread_next: u32,
    pub thread_id: u32,
    /// The frame, or the C frame where there is one.
    pub thread_frame: u32,
    pub c_frame_frame: u32,
    /// [`ABSENT`] where there are entry frames.
    pub c_frame_previous: u32,
    pub frame_previous: u32,
    pub frame_code: u32,
    pub frame_instruction: u32,
    /// A byte: the owner, or without entry frames whether it is an entry. It is the last to be read.
    pub frame_mark: u32,
    pub code_first_line: u32,
    pub code_file: u32,
    pub code_name: u32,
    pub code_lines: u32,
    pub code_instructions: u32,
    pub minor_version: u32,
}
