//! The file around the chunks: a header, then each chunk compressed, behind its length and checksums.

use super::Sink;
use super::schema::Chunk;
use crate::files::NewFile;
use crate::text::quoted;
use anyhow::{Context, Result, anyhow, bail, ensure};
use prost::Message;
use std::io::{Read, Write};
use zstd::bulk::Compressor;

const MAGIC: &[u8; 8] = b"HOTWAIT\0";
const VERSION: u32 = 1;
const FRAME_BYTES: usize = 12;
/// Of one chunk, packed or not: a second of the busiest host takes a small part of this.
const MAX_CHUNK_BYTES: u64 = 1 << 30;

/// Whether a file that starts so is a capture, or the stump of one.
pub fn is_capture(start: &[u8]) -> bool {
    start.starts_with(MAGIC) || MAGIC.starts_with(start)
}

fn header() -> Vec<u8> {
    [&MAGIC[..], &VERSION.to_le_bytes()].concat()
}

fn frame(chunk: &Chunk, compressor: &mut Compressor) -> Result<Vec<u8>> {
    ensure!(chunk.encoded_len() as u64 <= MAX_CHUNK_BYTES, "a chunk is over 1 GiB: lower -F");
    let packed = compressor.compress(&chunk.encode_to_vec())?;
    let mut bytes = [packed.len() as u32, crc32fast::hash(&packed)].map(u32::to_le_bytes).concat();
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes.extend(packed);
    Ok(bytes)
}

pub struct Writer {
    output: NewFile,
    compressor: Compressor<'static>,
    bytes_written: u64,
}

impl Writer {
    pub fn new(output: NewFile) -> Self {
        Self { output, compressor: Compressor::default(), bytes_written: 0 }
    }
}

impl Sink for Writer {
    fn bytes_written(&self) -> u64 {
        self.bytes_written
    }

    /// The first chunk gives the file its name, replacing an older capture.
    fn append(&mut self, chunk: Chunk) -> Result<()> {
        let mut bytes = if self.bytes_written == 0 { header() } else { Vec::new() };
        bytes.extend(frame(&chunk, &mut self.compressor)?);
        self.output.file.write_all(&bytes).map_err(|error| {
            anyhow!(
                "can't write {}: {error}\n  What it holds so far still opens. Make room, or choose \
                 another place with -o.",
                quoted(self.output.path())
            )
        })?;
        self.bytes_written += bytes.len() as u64;
        self.output.publish()
    }
}

/// Reads whole chunks, until the file ends or is cut.
pub struct Reader<R> {
    input: R,
    /// The end of what has been found whole.
    pub position: u64,
}

impl<R: Read> Reader<R> {
    pub fn new(input: R) -> Result<Self> {
        let mut reader = Self { input, position: header().len() as u64 };
        let found = reader.take(reader.position)?;
        ensure!(!found.is_empty(), "it is empty\n  Record it again with `hotwait record`.");
        ensure!(
            is_capture(&found),
            "it is not a hotwait capture\n  Name the file that `hotwait record` wrote."
        );
        let version = found.get(MAGIC.len()..).and_then(|bytes| bytes.try_into().ok());
        match u32::from_le_bytes(
            version.context("it is cut short inside its header\n  Copy or record it again.")?,
        ) {
            0 => bail!("its header is damaged\n  Copy or record it again."),
            VERSION => Ok(reader),
            newer => bail!(
                "it has format version {newer}, and this hotwait reads up to {VERSION}\n  Upgrade hotwait."
            ),
        }
    }

    pub fn next_chunk(&mut self) -> Result<Option<Chunk>> {
        let Ok(frame) = <[u8; FRAME_BYTES]>::try_from(self.take(FRAME_BYTES as u64)?) else {
            return Ok(None);
        };
        let [length, checksum, frame_checksum] =
            bytemuck::cast::<_, [[u8; 4]; 3]>(frame).map(u32::from_le_bytes);
        if crc32fast::hash(&frame[..8]) != frame_checksum {
            // After a crash, a file system may show zeros for what it never wrote.
            let is_zero = |bytes: &[u8]| bytes.iter().all(|byte| *byte == 0);
            if is_zero(&frame) && is_zero(&self.take(MAX_CHUNK_BYTES)?) {
                return Ok(None);
            }
            return Err(self.damaged("a chunk's length fails its checksum"));
        }
        let packed = self.take(u64::from(length).min(MAX_CHUNK_BYTES))?;
        if packed.len() < length as usize {
            return Ok(None);
        }
        if crc32fast::hash(&packed) != checksum {
            return Err(self.damaged("a chunk fails its checksum"));
        }
        let chunk = unpack(&packed).map_err(|error| self.damaged(error))?;
        self.position += (FRAME_BYTES + packed.len()) as u64;
        Ok(Some(chunk))
    }

    pub fn damaged(&self, how: impl std::fmt::Display) -> anyhow::Error {
        let at = self.position;
        let rescue = format!(" `head -c {at}` keeps the part before the damage, which opens.");
        let rescue = if at > header().len() as u64 { rescue.as_str() } else { "" };
        anyhow!("it is damaged after byte {at}: {how}\n  Copy or record it again.{rescue}")
    }

    fn take(&mut self, bytes: u64) -> Result<Vec<u8>> {
        let mut taken = Vec::new();
        (&mut self.input).take(bytes).read_to_end(&mut taken)?;
        Ok(taken)
    }
}

fn unpack(packed: &[u8]) -> Result<Chunk> {
    let mut bytes = Vec::new();
    zstd::Decoder::with_buffer(packed)?.take(MAX_CHUNK_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_CHUNK_BYTES, "a chunk unpacks to over 1 GiB");
    Ok(Chunk::decode(&bytes[..])?)
}

#[cfg(any(test, fuzzing))]
pub fn file_of(chunks: &[Chunk]) -> Vec<u8> {
    chunks.iter().fold(header(), |bytes, chunk| {
        [bytes, frame(chunk, &mut Compressor::default()).unwrap()].concat()
    })
}
