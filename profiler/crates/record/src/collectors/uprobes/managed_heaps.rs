//! The garbage-collected heaps whose runtimes report their own allocations. Each is read on a thread of its own.

use super::blocks::Blocks;
use crate::capture::CaptureBuilder;
use crate::process::{ExecId, Executables, Program};
use crate::stacks::{ProcessTracker, frame_of};
use hotwait_capture::schema::{Allocation, Collection};
use hotwait_common::message::ThreadInfo;
use hotwait_runtimes::managed::heap::HeapEvent;
use hotwait_runtimes::{Engine, ProcessRoot};
use hotwait_sys::files;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

/// With more than this waiting, the runtime's own buffers fill, and it counts what it drops.
const MAX_WAITING: usize = 1 << 16;
const MAX_WATCHED: usize = 256;
const LAST_EVENTS_WITHIN: Duration = Duration::from_secs(10);

enum Report {
    /// With its pid and its time.
    Event(u32, u64, HeapEvent),
    Warning(String),
}

pub struct ManagedHeaps {
    may_ask: bool,
    /// With whether its threads have the ids that we know them by.
    watched: FxHashMap<u32, (ExecId, bool)>,
    threads: FxHashMap<(u32, u32), ThreadInfo>,
    sender: Option<mpsc::SyncSender<Report>>,
    inbox: mpsc::Receiver<Report>,
    /// Until the next sweep, by which their threads are known.
    waiting: Vec<(u32, u64, HeapEvent)>,
    stops: Arc<AtomicBool>,
    lost: u64,
    pub warnings: BTreeSet<String>,
}

impl ManagedHeaps {
    pub fn new(may_ask: bool) -> Self {
        let (sender, inbox) = mpsc::sync_channel(MAX_WAITING);
        let (watched, threads, waiting, stops, warnings) = Default::default();
        Self {
            may_ask,
            watched,
            threads,
            sender: Some(sender),
            inbox,
            waiting,
            stops,
            lost: 0,
            warnings,
        }
    }

    pub fn add_process(&mut self, pid: u32, program: &Program, executables: &Executables) {
        let Some((module, load_bias)) = program.virtual_machine else { return };
        let Some(Engine::VirtualMachine(machine)) = &executables[module].engine else { return };
        let is_known =
            self.watched.get(&pid).is_some_and(|(exec_id, _)| *exec_id == program.exec_id);
        // A runtime's child only execs.
        let (Some(heap), Some(sender), false) =
            (machine.heap(), self.sender.clone(), is_known || program.exec_id.pid != pid)
        else {
            return;
        };
        let name = machine.name();
        if !self.may_ask {
            self.warnings.insert(format!(
                "--alloc sees the objects on {name}'s own heap only with --jit-attach"
            ));
            return;
        }
        if self.watched.len() >= MAX_WATCHED {
            self.warnings.insert(format!(
                "--alloc asked only {MAX_WATCHED} of {name}'s processes at once for their objects"
            ));
            return;
        }
        let Some(Ok(root)) = files::with_timeout(files::TIMEOUT, move || ProcessRoot::of(pid))
        else {
            return;
        };
        self.watched.insert(pid, (program.exec_id, root.inner_pid == pid));
        let stops = Arc::clone(&self.stops);
        let watch = move || {
            let outcome = heap.watch(&root, load_bias, &stops, &mut |time_ns, event| {
                _ = sender.send(Report::Event(pid, time_ns, event))
            });
            if let Err(error) = outcome {
                let _ = sender.send(Report::Warning(format!(
                    "--alloc lacks objects on {name}'s own heap: {error:#}"
                )));
            }
        };
        if std::thread::Builder::new().spawn(watch).is_err() {
            self.warnings
                .insert(format!("--alloc could start no thread to ask {name} for its objects"));
        }
    }

    pub fn add_thread(&mut self, thread: &ThreadInfo) {
        if self.watched.contains_key(&thread.pid) {
            self.threads.insert((thread.pid, thread.tid), *thread);
        }
    }

    /// Call this before a sweep, and [`Self::write`] after it.
    pub fn poll(&mut self) {
        self.inbox
            .try_iter()
            .take(MAX_WAITING)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|report| self.keep(report));
    }

    /// Ends the runtimes' sessions, and waits for their last events.
    pub fn stop(&mut self) {
        self.stops.store(true, Ordering::Relaxed);
        self.sender = None;
        while let Ok(report) = self.inbox.recv_timeout(LAST_EVENTS_WITHIN) {
            self.keep(report);
        }
    }

    fn keep(&mut self, report: Report) {
        match report {
            Report::Event(_, _, HeapEvent::Lost(count)) => self.lost += count,
            Report::Event(pid, time_ns, event) => self.waiting.push((pid, time_ns, event)),
            Report::Warning(warning) => _ = self.warnings.insert(warning),
        }
    }

    /// Returns how many events were lost since the last call.
    pub fn write(
        &mut self,
        blocks: &mut Blocks,
        capture: &mut CaptureBuilder,
        tracker: &mut ProcessTracker,
    ) -> u64 {
        for (pid, raw_ns, event) in self
            .waiting
            .drain(..)
            .filter(|(_, time_ns, _)| capture.window.holds(*time_ns))
            .collect::<Vec<_>>()
        {
            let has_our_ids = self.watched.get(&pid).is_some_and(|(_, has_our_ids)| *has_our_ids);
            let tid = match event {
                HeapEvent::Allocated { tid, .. } if has_our_ids => tid,
                _ => pid,
            };
            let Some(thread) = self.threads.get(&(pid, tid)).or(self.threads.get(&(pid, pid)))
            else {
                self.lost += 1;
                continue;
            };
            let (thread, time_ns) = (capture.thread(thread).0, capture.time(raw_ns));
            match event {
                HeapEvent::Allocated { kind, weight, frames, .. } => {
                    let mut locations =
                        vec![capture.interner.function(frame_of(format!("new {kind}")), true)];
                    let location =
                        |it: &Arc<_>| tracker.managed.location(it, &mut capture.interner);
                    locations.extend(frames.iter().map(location));
                    let stack = capture.stack(&locations, None).0;
                    let sample = Allocation {
                        thread,
                        stack,
                        time_ns,
                        bytes: 0,
                        weight,
                        is_unfollowed: true,
                        is_sampled: true,
                    };
                    blocks.define(sample, capture.measured());
                }
                HeapEvent::Collected { generation, survived_bytes: all } => {
                    let survived_bytes = all[generation.min(2) as usize];
                    let collection = Collection {
                        thread,
                        time_ns,
                        generation,
                        survived_bytes,
                        young_survived_bytes: all[0],
                    };
                    capture.measured().collections.push(collection);
                }
                HeapEvent::Lost(_) => {}
            }
        }
        std::mem::take(&mut self.lost)
    }

    pub fn forget(&mut self, gone: &FxHashSet<u32>) {
        self.watched.retain(|pid, _| !gone.contains(pid));
        self.threads.retain(|(pid, _), _| !gone.contains(pid));
    }
}

/// Whatever ends the recording, the runtimes go on as before.
impl Drop for ManagedHeaps {
    fn drop(&mut self) {
        self.stops.store(true, Ordering::Relaxed);
    }
}
