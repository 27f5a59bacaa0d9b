//! The capture file, which docs/capture-format.md describes, and what else a report can read.

mod folded;
pub mod folder;
mod framing;
mod input;
mod live;
mod measured;
mod merge;
mod read;
mod repair;
pub mod schema;

pub use framing::Writer;
#[cfg(fuzzing)]
pub use framing::file_of;
pub use input::{Input, open, with_one_unit};
pub use read::{Capture, Part};

/// Times of day and dates are on the clock of the machine that was recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    SinceStart { ns: u64 },
    BeforeEnd { ns: u64 },
    TimeOfDay { ns: u64 },
    Date { local_ns: u64 },
    Unix { ns: u64 },
}

/// From, and to.
pub type Stretch = [Option<Moment>; 2];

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

    /// An automatic threshold falls no lower.
    fn least_wait_threshold_ns(&self) -> u64 {
        0
    }
}
