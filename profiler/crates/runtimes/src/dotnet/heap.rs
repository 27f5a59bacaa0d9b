//! The garbage collector's events: a sample of the allocations in about each 100 kB, and what each
//! collection leaves.

use super::diagnostics;
use super::nettrace;
use super::nettrace::{Event, Stream};
use crate::jit::ProcessRoot;
use crate::jit::heap::{Heap, HeapEvent};
use anyhow::{Context, Result};
use hotwait_binary::bytes::at;
use std::io::Read;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

const START_TRACING: [u8; 2] = [2, 3];
const STOP_TRACING: [u8; 2] = [2, 1];
const PROVIDER: &str = "Microsoft-Windows-DotNETRuntime";
const BUFFER_MEGABYTES: u32 = 64;
const NETTRACE: u32 = 1;
const GC_KEYWORD: u64 = 1;
const VERBOSE: u32 = 5;
/// A runtime opens its socket early in its start, before any managed code runs.
const START_TIMEOUT: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(2);

mod id {
    pub const COLLECTION_ENDS: u32 = 2;
    pub const HEAP_STATISTICS: u32 = 4;
    pub const ALLOCATION_TICK: u32 = 10;
}

pub struct GcHeap;

impl Heap for GcHeap {
    fn watch(
        &self,
        process: &ProcessRoot,
        stops: &AtomicBool,
        take: &mut dyn FnMut(u64, HeapEvent),
    ) -> Result<()> {
        let mut stream = await_socket(process, stops)?;
        let session = diagnostics::command(&mut stream, START_TRACING, &request())?
            .context("it refused to start an EventPipe session")?;
        stream.set_read_timeout(None)?;
        let has_ended = AtomicBool::new(false);
        std::thread::scope(|scope| {
            // The runtime answers only once the rest of its events have been read.
            scope.spawn(|| {
                while !has_ended.load(Ordering::Relaxed) && !stops.load(Ordering::Relaxed) {
                    std::thread::sleep(10 * PAUSE);
                }
                let _ = diagnostics::connect(process)
                    .and_then(|mut it| diagnostics::command(&mut it, STOP_TRACING, &session));
                let _ = stream.shutdown(Shutdown::Read);
            });
            let outcome = read(std::io::BufReader::new(&stream), take);
            has_ended.store(true, Ordering::Relaxed);
            outcome
        })
    }
}

fn await_socket(process: &ProcessRoot, stops: &AtomicBool) -> Result<UnixStream> {
    let started = Instant::now();
    loop {
        match diagnostics::connect(process) {
            Err(_)
                if started.elapsed() < START_TIMEOUT
                    && !stops.load(Ordering::Relaxed)
                    && process.is_alive() =>
            {
                std::thread::sleep(PAUSE)
            }
            outcome => return outcome,
        }
    }
}

/// The buffer and the format; no rundown of methods; one provider, with no arguments.
fn request() -> Vec<u8> {
    let name: Vec<u8> = PROVIDER.encode_utf16().chain([0]).flat_map(u16::to_le_bytes).collect();
    let [buffer, format, providers, level, length, none] =
        [BUFFER_MEGABYTES, NETTRACE, 1, VERBOSE, name.len() as u32 / 2, 0].map(u32::to_le_bytes);
    [
        &buffer[..],
        &format,
        &[0],
        &providers,
        &GC_KEYWORD.to_le_bytes(),
        &level,
        &length,
        &name,
        &none,
    ]
    .concat()
}

pub fn read(input: impl Read, take: &mut dyn FnMut(u64, HeapEvent)) -> Result<()> {
    let (mut stream, mut generation) = (Stream::default(), None);
    let outcome = stream.read(input, &mut |event| {
        translate(&event, &mut generation).into_iter().for_each(|it| take(event.time_ns, it));
    });
    take(0, HeapEvent::Lost(stream.lost));
    outcome
}

/// `generation` is that of the collection whose statistics come next.
fn translate(event: &Event, generation: &mut Option<u32>) -> Option<HeapEvent> {
    let payload = Some(event.payload).filter(|_| event.provider == PROVIDER)?;
    match event.id {
        id::COLLECTION_ENDS => {
            *generation = at(payload, 4);
            None
        }
        id::HEAP_STATISTICS => {
            // Each generation's size, and what survived of it. That of large objects counts as the oldest.
            let [_, young, _, middle, _, old, _, large] = at::<[u64; 8]>(payload, 0)?;
            Some(HeapEvent::Collected {
                generation: generation.take()?,
                survived_bytes: [young, middle, old.saturating_add(large)],
            })
        }
        id::ALLOCATION_TICK => Some(HeapEvent::Allocated {
            tid: event.tid as u32,
            weight: at(payload, 10)?,
            kind: nettrace::text(payload.get(26..)?).0,
            frames: event.stack.to_vec(),
        }),
        _ => None,
    }
}
