//! The capture file, which docs/capture-format.md describes.

mod framing;
mod read;
pub mod schema;

pub use framing::Writer;
#[cfg(fuzzing)]
pub use framing::file_of;
pub use read::Capture;
