//! The capture file, which docs/capture-format.md describes, and what else a report can read.

mod folded;
mod framing;
mod input;
mod live;
mod measured;
mod merge;
mod read;
pub mod schema;

pub use framing::Writer;
#[cfg(fuzzing)]
pub use framing::file_of;
pub use input::{Input, open, with_one_unit};
pub use read::{Capture, Part};

/// Where a recording's chunks go.
pub trait Sink {
    fn append(&mut self, chunk: schema::Chunk) -> anyhow::Result<()>;

    fn bytes_written(&self) -> u64 {
        0
    }

    /// The recording ends when nothing wants its chunks.
    fn wants_more(&self) -> bool {
        true
    }
}
