//! The capture file, which docs/capture-format.md describes: its schema, reading and merging.

pub mod cgroup;
pub mod folder;
mod framing;
mod ids;
mod interner;
mod live;
mod measured;
mod merge;
mod read;
mod repair;
pub mod schema;
mod stack_tree;
mod time;
mod weight;

pub use framing::{Encoder, file_of, header, is_capture};
pub use ids::{LocationId, StackId, ThreadId};
pub use interner::Interner;
pub use read::{Capture, MAX_DEPTH, Node, Part};
pub use stack_tree::StackTree;
pub use time::{Moment, TimeRange};
pub use weight::{scaled, sum};
