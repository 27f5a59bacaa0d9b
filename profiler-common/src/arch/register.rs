//! Registers. Each architecture's file names its own.

use bytemuck::{Pod, Zeroable};

/// A register, by its place in its architecture's `pt_regs`.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Register(pub u8);
