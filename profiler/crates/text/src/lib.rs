//! Names, numbers and messages as people read them.

mod decoding;
pub mod failure;
mod numbers;
mod paths;
pub mod progress;
mod quoting;
mod stderr;

pub use decoding::{FileText, decode, decode_os};
pub use numbers::{counted, date, duration, hex, percent, seconds, size, thousands};
pub use paths::file_name;
pub use quoting::{listed, printable, printable_bytes, quoted};
pub use stderr::{say, warn};
