//! arm64's code that has no unwind data.

mod analysis;
mod height;
mod known;

pub use analysis::analyse;
pub use known::known_functions;
