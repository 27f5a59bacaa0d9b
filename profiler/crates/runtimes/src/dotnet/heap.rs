//! The garbage collector's events: a sample of the allocations in about each 100 kB, and what each
//! collection leaves.

use super::diagnostics;
use super::layout::Build;
use super::nettrace;
use super::nettrace::{Event, Stream};
use super::stacks::StackNames;
use crate::managed::Loaded;
use crate::managed::heap::{Heap, HeapEvent};
use crate::process_root::ProcessRoot;
use anyhow::{Context, Result};
use hotwait_binary::bytes::at;
use hotwait_common::frame::MAX_USER_FRAMES;
use std::io::Read;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

const START_TRACING: [u8; 2] = [2, 3];
const STOP_TRACING: [u8; 2] = [2, 1];
const PROVIDER: &str = "Microsoft-Windows-DotNETRuntime";
const RUNDOWN_PROVIDER: &str = "Microsoft-Windows-DotNETRuntimeRundown";
/// Of the events that wait for the rundown.
const MAX_WAITING_FRAMES: usize = 1 << 20;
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
    /// In the rundown.
    pub const METHOD: u32 = 144;
}

pub struct GcHeap(pub Build);

impl Heap for GcHeap {
    fn watch(
        &self,
        process: &ProcessRoot,
        load_bias: u64,
        stops: &AtomicBool,
        take: &mut dyn FnMut(u64, HeapEvent),
    ) -> Result<()> {
        let mut names = StackNames::new(self.0.clone(), Loaded { pid: process.pid, load_bias });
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
            let outcome = read(std::io::BufReader::new(&stream), &mut names, take);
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

/// The buffer and the format; a rundown; one provider, with no arguments.
fn request() -> Vec<u8> {
    let name: Vec<u8> = PROVIDER.encode_utf16().chain([0]).flat_map(u16::to_le_bytes).collect();
    let [buffer, format, providers, level, length, none] =
        [BUFFER_MEGABYTES, NETTRACE, 1, VERBOSE, name.len() as u32 / 2, 0].map(u32::to_le_bytes);
    [
        &buffer[..],
        &format,
        &[1],
        &providers,
        &GC_KEYWORD.to_le_bytes(),
        &level,
        &length,
        &name,
        &none,
    ]
    .concat()
}

pub fn read(
    input: impl Read,
    names: &mut StackNames,
    take: &mut dyn FnMut(u64, HeapEvent),
) -> Result<()> {
    let (mut stream, mut generation) = (Stream::default(), None);
    let (mut waiting, mut waiting_frames) = (Vec::new(), 0);
    let mut finish = |(time_ns, mut event, stack): (u64, HeapEvent, Vec<_>), names: &StackNames| {
        if let HeapEvent::Allocated { frames, .. } = &mut event {
            let named = |(address, found): (u64, Option<_>)| {
                found.unwrap_or_else(|| names.after_rundown(address))
            };
            *frames = stack.into_iter().map(named).collect();
        }
        take(time_ns, event);
    };
    let outcome = stream.read(input, &mut |event| {
        if (event.provider, event.id) == (RUNDOWN_PROVIDER, id::METHOD) {
            names.add_method(event.payload);
        }
        let Some(translated) = translate(&event, &mut generation) else { return };
        // They are return addresses.
        let addresses = event.stack.iter().take(MAX_USER_FRAMES).map(|it| it.wrapping_sub(1));
        let stack = Vec::from_iter(addresses.map(|address| (address, names.now(address))));
        if stack.iter().any(|(_, found)| found.is_none()) && waiting_frames < MAX_WAITING_FRAMES {
            waiting_frames += stack.len();
            waiting.push((event.time_ns, translated, stack));
        } else {
            finish((event.time_ns, translated, stack), names);
        }
    });
    waiting.into_iter().for_each(|it| finish(it, names));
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
            frames: Vec::new(),
        }),
        _ => None,
    }
}
