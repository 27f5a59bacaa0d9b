//! What views and formats write with: the screen, aligned tables, sparklines and JSON.

mod json;
mod margin;
mod screen;
mod sparkline;
mod table;

pub use json::{write_compact_json, write_json};
pub use margin::with_margin;
pub use screen::{BOLD, Screen, cut};
pub use sparkline::sparkline;
pub use table::{Table, duration_us, or_dash};
