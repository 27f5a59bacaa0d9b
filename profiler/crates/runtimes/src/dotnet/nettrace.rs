//! Reading the stream of an EventPipe session, in version 4 of its format.
//!
//! ```text
//! "Nettrace", a signature, then objects: a Trace, and blocks of metadata, of stacks and of events.
//! A sequence point says how many events each thread has made, and ends the stacks' numbers.
//! ```

use anyhow::{Context, Result, bail, ensure};
use gimli::{EndianSlice, LittleEndian, Reader};
use hotwait_binary::bytes::at;
use rustc_hash::FxHashMap;
use std::io::{self, Read};

const OPENING: &[u8] = b"Nettrace\x14\0\0\0!FastSerialization.1";
const BEGIN_OBJECT: u8 = 5;
const TRACE_BYTES: usize = 48;
const MAX_BLOCK_BYTES: u32 = 16 << 20;
/// Of the kinds of events, the stacks and the threads that are remembered.
const MAX_ENTRIES: usize = 1 << 20;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

pub struct Event<'a> {
    pub provider: &'a str,
    pub id: u32,
    pub tid: u64,
    pub time_ns: u64,
    pub stack: &'a [u64],
    pub payload: &'a [u8],
}

/// Each field stays as it was in the event before, unless a flag says otherwise.
#[derive(Default)]
struct Header {
    kind: u64,
    serial: u32,
    writer: u64,
    tid: u64,
    stack: u64,
    time_ns: u64,
    payload_bytes: u64,
}

#[derive(Default)]
pub struct Stream {
    position: usize,
    kinds: FxHashMap<u64, (String, u32)>,
    stacks: FxHashMap<u64, Vec<u64>>,
    /// The last serial number of each thread that writes events.
    serials: FxHashMap<u64, u32>,
    pub lost: u64,
}

/// A string of UTF-16 with its NUL, and what follows it.
pub fn text(bytes: &[u8]) -> (String, &[u8]) {
    let units: Vec<u16> = bytes
        .as_chunks()
        .0
        .iter()
        .map(|it| u16::from_le_bytes(*it))
        .take_while(|it| *it != 0)
        .collect();
    (String::from_utf16_lossy(&units), bytes.get(2 * units.len() + 2..).unwrap_or_default())
}

impl Stream {
    /// To its end. A process that is killed just stops writing, which is no error.
    pub fn read(&mut self, mut input: impl Read, take: &mut dyn FnMut(Event)) -> Result<()> {
        let outcome = self.read_objects(&mut input, take);
        let is_cut = |error: &anyhow::Error| {
            error
                .downcast_ref::<io::Error>()
                .is_some_and(|it| it.kind() == io::ErrorKind::UnexpectedEof)
        };
        outcome.or_else(|error| if is_cut(&error) { Ok(()) } else { Err(error) })
    }

    fn read_objects(&mut self, input: &mut dyn Read, take: &mut dyn FnMut(Event)) -> Result<()> {
        ensure!(
            self.bytes(input, OPENING.len())? == OPENING,
            "its event stream is not in the nettrace format"
        );
        while self.bytes(input, 1)? == [BEGIN_OBJECT] {
            // Two tags and two versions, and the length of the object's name.
            let name_bytes = at::<u8>(&self.bytes(input, 14)?, 10).unwrap_or(0);
            let mut name = self.bytes(input, usize::from(name_bytes) + 1)?;
            name.pop();
            let content =
                if name == b"Trace" { self.bytes(input, TRACE_BYTES)? } else { self.block(input)? };
            let content = Bytes::new(&content, LittleEndian);
            match &name[..] {
                b"MetadataBlock" | b"EventBlock" => self.events(content, take),
                b"StackBlock" => self.add_stacks(content),
                b"SPBlock" => self.sequence_point(content),
                _ => Ok(()),
            }
            .ok()
            .context("its event stream is malformed")?;
            if self.kinds.len() + self.stacks.len() + self.serials.len() > MAX_ENTRIES {
                bail!("its event stream defines over a million event types and stacks");
            }
            self.bytes(input, 1)?;
        }
        Ok(())
    }

    fn bytes(&mut self, input: &mut dyn Read, count: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; count];
        self.position += count;
        input.read_exact(&mut bytes).map(|()| bytes)
    }

    fn block(&mut self, input: &mut dyn Read) -> Result<Vec<u8>> {
        let bytes: u32 = at(&self.bytes(input, 4)?, 0).unwrap_or(0);
        ensure!(bytes <= MAX_BLOCK_BYTES, "a block of its events is over 16 MiB");
        self.bytes(input, self.position.next_multiple_of(4) - self.position)?;
        Ok(self.bytes(input, bytes as usize)?)
    }

    fn events(&mut self, mut block: Bytes, take: &mut dyn FnMut(Event)) -> gimli::Result<()> {
        let header_bytes = block.read_u16()?;
        block.skip(usize::from(header_bytes).saturating_sub(2))?;
        let mut header = Header::default();
        while !block.is_empty() {
            header.read(&mut block)?;
            let payload = block.split(header.payload_bytes as usize)?.slice();
            if header.kind == 0 {
                let (provider, rest) = text(payload.get(4..).unwrap_or_default());
                let [number, id] = [payload, rest].map(|it| at::<u32>(it, 0).unwrap_or(0));
                self.kinds.insert(number.into(), (provider, id));
                continue;
            }
            self.count_up_to(header.writer, header.serial, 1);
            if let Some((provider, id)) = self.kinds.get(&header.kind) {
                let stack = self.stacks.get(&header.stack).map_or(&[][..], Vec::as_slice);
                take(Event {
                    provider,
                    id: *id,
                    tid: header.tid,
                    time_ns: header.time_ns,
                    stack,
                    payload,
                });
            }
        }
        Ok(())
    }

    /// A lower number than before is that of a new thread with an old id.
    fn count_up_to(&mut self, writer: u64, serial: u32, seen: u32) {
        let before = self.serials.insert(writer, serial).unwrap_or(0);
        self.lost += u64::from(serial.saturating_sub(before).saturating_sub(seen));
    }

    fn add_stacks(&mut self, mut block: Bytes) -> gimli::Result<()> {
        let (first, count) = (u64::from(block.read_u32()?), u64::from(block.read_u32()?));
        for number in first..first + count {
            let bytes = block.read_u32()? as usize;
            let frames = block.split(bytes)?.slice().as_chunks().0.iter();
            self.stacks.insert(number, frames.map(|it| u64::from_le_bytes(*it)).collect());
        }
        Ok(())
    }

    fn sequence_point(&mut self, mut block: Bytes) -> gimli::Result<()> {
        self.stacks.clear();
        block.skip(8)?;
        for _ in 0..block.read_u32()? {
            self.count_up_to(block.read_u64()?, block.read_u32()?, 0);
        }
        Ok(())
    }
}

impl Header {
    fn read(&mut self, block: &mut Bytes) -> gimli::Result<()> {
        let flags = block.read_u8()?;
        let has = |bit: u8| flags >> bit & 1 != 0;
        if has(0) {
            self.kind = block.read_uleb128()?;
        }
        if has(1) {
            self.serial = self.serial.wrapping_add(block.read_uleb128()? as u32);
            self.writer = block.read_uleb128()?;
            // The processor.
            block.read_uleb128()?;
        }
        self.serial = self.serial.wrapping_add((has(1) || self.kind != 0).into());
        for (bit, field) in [(2, &mut self.tid), (3, &mut self.stack)] {
            if has(bit) {
                *field = block.read_uleb128()?;
            }
        }
        self.time_ns = self.time_ns.wrapping_add(block.read_uleb128()?);
        // The ids of two activities.
        block.skip(16 * (usize::from(has(4)) + usize::from(has(5))))?;
        if has(7) {
            self.payload_bytes = block.read_uleb128()?;
        }
        Ok(())
    }
}
