//! arm64's code that has no unwind data.

mod analysis;
mod known;
mod stack_state;

pub use analysis::analyse;
pub use known::known_functions;
