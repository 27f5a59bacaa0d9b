//! What the probes and the recorder both know of each language's runtime, one file for each.

pub mod go;
pub mod python;

/// The interpreters that the probes can walk. 0 stands for none.
pub mod kind {
    pub const PYTHON: u32 = 1;
}
