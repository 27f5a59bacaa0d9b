//! The file around the chunks: a header, then each chunk compressed, behind its length and checksums.

use crate::repair;
use crate::schema::Chunk;
use anyhow::{Context, Result, bail, ensure};
use prost::Message;
use std::io::{self, Read};
use zstd::bulk::Compressor;

const MAGIC: &[u8; 8] = b"HOTWAIT\0";
const VERSION: u32 = 1;
const HEADER_BYTES: usize = 12;
const FRAME_BYTES: usize = 12;
/// Of one chunk, packed or not: a second of the busiest host takes a small part of this.
const MAX_CHUNK_BYTES: u64 = 1 << 30;

/// Whether a file that starts so is a capture, or the stump of one.
pub fn is_capture(start: &[u8]) -> bool {
    let has_magic = start.starts_with(MAGIC) || MAGIC.starts_with(start);
    let first_frame = start.get(HEADER_BYTES..HEADER_BYTES + FRAME_BYTES);
    has_magic || first_frame.and_then(|it| Frame::parse(it.try_into().ok()?)).is_some()
}

/// What a capture starts with.
pub fn header() -> Vec<u8> {
    [&MAGIC[..], &VERSION.to_le_bytes()].concat()
}

/// Turns chunks into the bytes that follow the header.
pub struct Encoder(Compressor<'static>);

impl Default for Encoder {
    fn default() -> Self {
        let mut compressor = Compressor::default();
        // zstd's own checksum is what proves a repair right. This fails only on a compressor
        // that is in the midst of its work.
        let _ = compressor.include_checksum(true);
        Self(compressor)
    }
}

impl Encoder {
    pub fn encode(&mut self, chunk: &Chunk) -> Result<Vec<u8>> {
        ensure!(chunk.encoded_len() as u64 <= MAX_CHUNK_BYTES, "a chunk is over 1 GiB: lower -F");
        let packed = self.0.compress(&chunk.encode_to_vec())?;
        let mut bytes =
            [packed.len() as u32, crc32fast::hash(&packed)].map(u32::to_le_bytes).concat();
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes.extend(packed);
        Ok(bytes)
    }
}

/// What stands before each chunk.
struct Frame {
    length: u32,
    checksum: u32,
}

impl Frame {
    fn parse(bytes: [u8; FRAME_BYTES]) -> Option<Self> {
        let [length, checksum, own_checksum] =
            bytemuck::cast::<_, [[u8; 4]; 3]>(bytes).map(u32::from_le_bytes);
        (crc32fast::hash(&bytes[..8]) == own_checksum && u64::from(length) <= MAX_CHUNK_BYTES)
            .then_some(Self { length, checksum })
    }

    /// With one byte changed. The chunk's checksum will show whether that was right.
    fn repaired(bytes: [u8; FRAME_BYTES]) -> Option<Self> {
        let mut changes = (0..FRAME_BYTES).flat_map(|at| (1..=u8::MAX).map(move |bits| (at, bits)));
        changes.find_map(|(at, bits)| {
            let mut changed = bytes;
            changed[at] ^= bits;
            Self::parse(changed)
        })
    }
}

pub enum Next {
    Chunk(Box<Chunk>),
    /// Some bytes from this one on can't be read. Chunks may follow them.
    Damage {
        at: u64,
    },
    /// Or a cut.
    End,
}

/// Reads whole chunks, until the file ends or is cut.
pub struct Reader<R> {
    input: R,
    position: u64,
    /// Found while passing over damage, and not used yet.
    frame: Option<Frame>,
    has_failed: bool,
    /// The bytes that were wrong, and have been repaired.
    pub repairs: u64,
}

impl<R: Read> Reader<R> {
    pub fn new(input: R) -> Result<Self> {
        let mut reader = Self { input, position: 0, frame: None, has_failed: false, repairs: 0 };
        let mut found = reader.take(HEADER_BYTES as u64)?;
        ensure!(!found.is_empty(), "it is empty\n  Record it again with `hotwait record`.");
        let wrong = found.iter().zip(header()).filter(|(found, right)| *found != right).count();
        // Another first byte of the version is a later version; no other change can be.
        if wrong == 1 && found.get(MAGIC.len()).is_some_and(|it| u32::from(*it) <= VERSION) {
            found = header()[..found.len()].to_vec();
            reader.repairs += 1;
        }
        ensure!(
            is_capture(&found),
            "it is not a hotwait capture, or its header is damaged\n  Name the file that `hotwait record` wrote."
        );
        let version = found.get(MAGIC.len()..).and_then(|bytes| bytes.try_into().ok());
        match u32::from_le_bytes(
            version.context("it is cut short inside its header\n  Copy or record it again.")?,
        ) {
            VERSION => Ok(reader),
            newer => bail!(
                "it has format version {newer}, and this hotwait reads up to {VERSION}\n  Upgrade hotwait."
            ),
        }
    }

    /// It says what was recorded, and without that nothing can be shown.
    pub fn first_chunk(&mut self) -> Result<Chunk> {
        match self.read_next()? {
            Next::Chunk(chunk) => Ok(*chunk),
            Next::Damage { .. } => {
                bail!("it is damaged in its first chunk\n  Copy or record it again.")
            }
            Next::End => {
                bail!("it is cut short inside its first chunk\n  Copy or record it again.")
            }
        }
    }

    /// A bad sector, or bad gzip data, is damage that nothing follows.
    pub fn next_chunk(&mut self) -> Next {
        if self.has_failed {
            return Next::End;
        }
        let at = self.position;
        self.read_next().unwrap_or_else(|error| {
            log::debug!("can't read on from byte {at}: {error}");
            self.has_failed = true;
            Next::Damage { at }
        })
    }

    fn read_next(&mut self) -> io::Result<Next> {
        let (at, mut repairs) = (self.position, 0);
        let Frame { length, checksum } = match self.frame.take() {
            Some(frame) => frame,
            None => {
                let Ok(bytes) = self.take(FRAME_BYTES as u64)?.try_into() else {
                    return Ok(Next::End);
                };
                let repaired = || Frame::repaired(bytes).inspect(|_| repairs += 1);
                match Frame::parse(bytes).or_else(repaired) {
                    Some(frame) => frame,
                    None if self.find_frame(bytes)? => return Ok(Next::Damage { at }),
                    None => return Ok(Next::End),
                }
            }
        };
        let mut packed = self.take(length.into())?;
        if packed.len() < length as usize {
            return Ok(Next::End);
        }
        let chunk = if crc32fast::hash(&packed) == checksum {
            unpack(&packed).ok()
        } else {
            repairs += 1;
            unpack_repaired(&mut packed, checksum)
        };
        let Some(chunk) = chunk else { return Ok(Next::Damage { at }) };
        self.repairs += repairs;
        Ok(Next::Chunk(chunk.into()))
    }

    /// Moves on to the next frame, or the end. Returns whether that passed over anything but zeros up
    /// to the end, which after a crash a file system may show for what it never wrote.
    fn find_frame(&mut self, mut window: [u8; FRAME_BYTES]) -> io::Result<bool> {
        let mut has_data = window != [0; FRAME_BYTES];
        while self.frame.is_none() {
            window.rotate_left(1);
            match self.input.read_exact(&mut window[FRAME_BYTES - 1..]) {
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => break,
                read => read?,
            }
            self.position += 1;
            has_data |= window[FRAME_BYTES - 1] != 0;
            self.frame = Frame::parse(window);
        }
        Ok(has_data)
    }

    fn take(&mut self, bytes: u64) -> io::Result<Vec<u8>> {
        let mut taken = Vec::new();
        self.position += (&mut self.input).take(bytes).read_to_end(&mut taken)? as u64;
        Ok(taken)
    }
}

/// Where zstd has no checksum to confirm it, as in the first release's captures, only a single bit is
/// believed: a false candidate is then 32 times rarer.
fn unpack_repaired(packed: &mut [u8], checksum: u32) -> Option<Chunk> {
    const DESCRIPTOR: usize = 4;
    const HAS_CHECKSUM: u8 = 4;
    repair::candidates(packed, checksum).find_map(|(at, bits)| {
        packed[at] ^= bits;
        let is_confirmed = packed.get(DESCRIPTOR).is_some_and(|it| it & HAS_CHECKSUM != 0);
        let chunk = (is_confirmed || bits.is_power_of_two()).then(|| unpack(packed).ok());
        packed[at] ^= bits;
        chunk?
    })
}

fn unpack(packed: &[u8]) -> Result<Chunk> {
    let mut bytes = Vec::new();
    zstd::Decoder::with_buffer(packed)?.take(MAX_CHUNK_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_CHUNK_BYTES, "a chunk unpacks to over 1 GiB");
    Ok(Chunk::decode(&bytes[..])?)
}

/// A whole capture of these chunks, for tests and fuzzers.
pub fn file_of(chunks: &[Chunk]) -> Vec<u8> {
    chunks
        .iter()
        .fold(header(), |bytes, chunk| [bytes, Encoder::default().encode(chunk).unwrap()].concat())
}
