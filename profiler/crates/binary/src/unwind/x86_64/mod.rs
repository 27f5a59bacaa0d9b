//! x86-64's code that has no unwind data.

mod analysis;
mod backward;
mod code;
mod effect;
mod frame;
mod known;
mod pointers;
mod rule_map;
mod stack_state;

pub use analysis::analyse;
pub use known::known_functions;
pub use pointers::taken_by;
