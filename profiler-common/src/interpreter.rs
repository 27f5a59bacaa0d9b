//! What all interpreters have in common. What is particular to one is in [`crate::runtimes`].

use crate::frame::CodeId;
use bytemuck::{Pod, Zeroable};

/// An object in the interpreter's heap, of which the first `bytes` could be copied.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Object {
    pub address: u64,
    pub bytes: u64,
}

/// Where the copy of each of a [`CodeMessage`]'s objects begins, and where the last ends.
pub const COPIES: [usize; 4] = [0, 256, 768, 2048];

/// What a piece of interpreted code is called. The probes send it, as the code may be freed before
/// the recorder could look.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct CodeMessage {
    pub tag: u32,
    pub pid: u32,
    pub id: CodeId,
    pub first_line: u32,
    /// One of [`crate::runtimes::kind`].
    pub kind: u16,
    /// The interpreter's, in whatever form its own code needs to decode the objects.
    pub version: u16,
    /// Its name, its file and its line table, in the interpreter's own representation.
    pub objects: [Object; 3],
    pub copies: [u8; COPIES[3]],
}
