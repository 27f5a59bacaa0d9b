//! What a report can read.

mod folded;
mod input;

pub use input::{Input, open, with_one_unit};
