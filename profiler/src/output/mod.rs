//! The formats, one to a file. They know nothing of BPF.

pub mod folded;
pub mod json;
pub mod svg;
pub mod text;
