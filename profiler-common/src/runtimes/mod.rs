//! What the probes and the recorder both know of each language's runtime, one file or folder for each.

pub mod clr;
pub mod go;
pub mod hotspot;
mod info;
pub mod v8;

pub use info::RuntimeInfo;

/// The virtual machines that the probes can walk. 0 stands for none.
pub mod kind {
    pub const HOTSPOT: u32 = 2;
    pub const V8: u32 = 3;
    pub const CLR: u32 = 4;
}
