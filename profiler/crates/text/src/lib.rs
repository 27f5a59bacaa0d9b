//! Names, numbers and messages as people read them.

pub mod failure;
pub mod progress;
mod words;

pub use words::*;
