//! The capture file, which docs/capture-format.md describes: its schema, reading and merging.

mod append;
mod capture;
pub mod cgroup;
pub mod directory;
mod framing;
mod health;
mod ids;
mod interner;
mod live;
mod measured;
mod merge;
mod read;
mod repair;
mod rows;
pub mod schema;
mod stack_tree;
mod time;
mod totals;
mod weight;

pub use capture::{Capture, HealthSnapshot, RecordingSpan};
pub use framing::{Encoder, file_of, header, is_capture};
pub use ids::{LocationId, StackId, ThreadId};
pub use interner::Interner;
pub use merge::merged_name;
pub use stack_tree::StackTree;
pub use time::{DAY_NS, TimeRange, TimeSpec};
pub use weight::{scaled, sum};
