//! The instructions that a walker is made of. They can only read the target.

use bytemuck::{Pod, Zeroable};

pub const MAX_INSTRUCTIONS: usize = 512;
pub const REGISTERS: usize = 256;
/// Of one [`opcode::READ`].
pub const MAX_READ_BYTES: usize = 248;

/// Walks the frames of one build of an interpreter.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Walker {
    /// Its name, padded with zeros.
    pub language: [u8; 8],
    pub instructions: [Instruction; MAX_INSTRUCTIONS],
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Instruction {
    pub opcode: u8,
    /// A register.
    pub result: u8,
    /// The instruction to jump to, or the bytes to read.
    pub argument: u16,
    pub left: Operand,
    pub right: Operand,
}

/// Some bits of a register, plus a constant: a field of a struct needs no instruction of its own.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Operand {
    pub register: u8,
    /// The register is shifted by these, in this order.
    pub up: u8,
    pub down: u8,
    pub padding: u8,
    pub addend: i32,
}

pub mod opcode {
    /// Ends the walk. `right` is the number of the reason why it is incomplete, or 0.
    pub const STOP: u8 = 0;
    /// Into the registers from `result` on, from the address `right`. A failure leaves zeros.
    pub const READ: u8 = 1;
    pub const JUMP_IF_EQUAL: u8 = 2;
    pub const JUMP_IF_UNEQUAL: u8 = 3;
    pub const JUMP_IF_BELOW: u8 = 4;
    pub const JUMP_IF_AT_LEAST: u8 = 5;
    pub const ADD: u8 = 6;
    pub const SUBTRACT: u8 = 7;
    pub const MULTIPLY: u8 = 8;
    pub const AND: u8 = 9;
    /// Folds both operands into the hash in `result`.
    pub const HASH: u8 = 10;
    /// The thread's own register with the number `right`.
    pub const THREAD_REGISTER: u8 = 11;
    /// The marker for the native frame that holds the address `right`.
    pub const LOCATE: u8 = 12;
    /// Adds a marker to the stack: `right`, with `left` in its top byte.
    pub const MARK: u8 = 13;
    /// Adds a frame of the code with the hash `left`, at the instruction `right`. It jumps if the
    /// recorder has that code's names.
    pub const FRAME: u8 = 14;
    /// Adds the memory at `right` to the names of the last frame's code.
    pub const COPY: u8 = 15;
    /// Sends those names, with the registers from `result` on.
    pub const SEND: u8 = 16;
}

/// The registers that hold something as a walk starts, or are looked at as it ends.
pub mod register {
    pub const ZERO: u8 = 0;
    /// How far the interpreter's file is from its ELF addresses.
    pub const LOAD_BIAS: u8 = 1;
    pub const THREAD_POINTER: u8 = 2;
    /// To start a hash with. It changes when the recorder has forgotten the names.
    pub const SEED: u8 = 3;
    pub const PID: u8 = 4;
    /// Not 0 where the native stack was unwound to its root.
    pub const HAS_WHOLE_STACK: u8 = 5;
    /// The address of the futex that the thread is in a call on, or 0.
    pub const FUTEX: u8 = 6;
    /// It lasts from one walk of a thread to the next.
    pub const KEPT: u8 = 7;
    /// Set by the walker where that futex is the interpreter's global lock: its holder's `pthread_t`.
    pub const LOCK_HOLDER: u8 = 8;
    /// Not 0 where the native stack has a frame of the interpreter's JIT, or may have one.
    pub const MAY_BE_IN_JIT: u8 = 9;
    pub const FIRST_FREE: u8 = 10;
}
