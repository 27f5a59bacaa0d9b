//! Where a recording's chunks go: to a capture file, or to `top` or the agent.

use anyhow::{Result, anyhow};
use hotwait_capture::schema::Chunk;
use hotwait_capture::{Encoder, header};
use hotwait_sys::files::NewFile;
use hotwait_text::quoted;
use std::io::{self, Write};

pub trait Sink {
    fn append(&mut self, chunk: Chunk) -> Result<()>;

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

pub struct Writer {
    output: NewFile,
    encoder: Encoder,
    bytes_written: u64,
    has_chunks: bool,
}

impl Writer {
    pub fn new(output: NewFile) -> Self {
        Self { output, encoder: Encoder::default(), bytes_written: 0, has_chunks: false }
    }

    /// Otherwise it comes with the first chunk.
    pub fn write_header(&mut self) -> Result<()> {
        if self.bytes_written == 0 { self.write(&header()) } else { Ok(()) }
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.output.file.write_all(bytes).map_err(|error| {
            let kept = if self.has_chunks {
                "What it holds so far still opens."
            } else {
                "Nothing was saved."
            };
            let cure = match error.kind() {
                io::ErrorKind::FileTooLarge => "Raise `ulimit -f`",
                io::ErrorKind::BrokenPipe => "Keep its reader running",
                _ => "Make room",
            };
            anyhow!(
                "can't write {}: {error}\n  {kept} {cure}, or choose another place with -o.",
                quoted(self.output.path())
            )
        })?;
        self.bytes_written += bytes.len() as u64;
        Ok(())
    }
}

impl Sink for Writer {
    fn bytes_written(&self) -> u64 {
        self.bytes_written
    }

    /// The first chunk gives the file its name, replacing an older capture.
    fn append(&mut self, chunk: Chunk) -> Result<()> {
        let bytes = self.encoder.encode(&chunk)?;
        self.write_header()?;
        self.write(&bytes)?;
        self.has_chunks = true;
        self.output.publish()
    }
}
