//! ELF, unwind tables and instruction analysis: pure functions of bytes.

pub mod bytes;
pub mod elf;
pub mod unwind;
