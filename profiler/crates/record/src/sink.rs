//! Where a recording's chunks go: to a capture file, or to `top` or the agent.

use crate::bpf::probes::Probes;
use crate::capture::InUse;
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

    fn endless(&mut self) -> Option<&mut dyn EndlessSink> {
        None
    }
}

/// One that takes a recording for weeks, in parts. A part ends with a chunk that `is_last`, and the next
/// begins with one that has a `recording` and the same `end_ns`. Ids, times and threads' totals run on,
/// while `health` counts from each part's start.
pub trait EndlessSink {
    /// Four times a second.
    fn tick(&mut self, probes: &Probes);

    /// A change ends the part at once. It is never more than the options ask for.
    fn detail(&self) -> Detail;

    /// Whether the chunk that is about to end at this time is to be its part's last.
    fn ends_part(&mut self, time_ns: u64) -> bool;

    /// No later chunk refers to any other id.
    fn keep_only(&mut self, in_use: &InUse);
}

/// What can change while the probes stay loaded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Detail {
    pub frequency: u32,
    pub has_waits: bool,
    /// Otherwise a process's mappings are read only when a stack needs them, by when it may have ended.
    pub follows_mappings: bool,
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
