//! What a profile can be made of: captures and folded text.

mod folded;
mod input;
mod merge;

pub use input::{Input, open};
pub use merge::{folded_unit_ns, merge};
