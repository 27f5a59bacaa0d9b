//! x86-64's code that has no unwind data.

mod analysis;
mod backward;
mod code;
mod effect;
mod found;
mod frame;
mod height;
mod known;
mod pointers;

pub use analysis::analyse;
pub use known::known_functions;
pub use pointers::taken_by;
