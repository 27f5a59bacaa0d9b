//! The formats, one to a file. They know nothing of BPF.

pub mod firefox;
pub mod folded;
pub mod html;
pub mod json;
pub mod pprof;
mod source;
pub mod speedscope;
pub mod svg;
pub mod text;

pub use source::Sources;
