//! The capture file, which docs/capture-format.md describes.

mod framing;
mod read;
pub mod schema;

pub use framing::Writer;
pub use read::Capture;
