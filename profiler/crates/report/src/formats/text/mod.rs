//! Plain text, for people.

mod diff;
mod functions;
mod lines;
mod memory;
mod modules;
mod overview;
mod partial;
mod processes;
mod runqueue;
mod screen;
mod summary;
mod table;
mod timeline;
mod timers;
mod waits;

pub use diff::diff;
pub use functions::{function_table, functions};
pub use lines::lines;
pub use memory::{address_space, lifetimes};
pub use modules::modules;
pub use overview::{Next, overview};
pub use partial::partial;
pub use processes::processes;
pub use runqueue::run_queue;
pub use screen::Screen;
pub use summary::{heading, summary, trust};
pub use table::Table;
pub use timeline::timeline;
pub use timers::timers;
pub use waits::{lock_table, locks, stall_table, stalls};
