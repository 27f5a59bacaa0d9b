//! The thread that reads tasks, and the messages to and from it.

use super::budget::fair_share;
use super::chains::{self, Moment};
use super::pace::{Pace, SECOND, TICK_NS, Tick};
use super::process::{Instant, MAX_TASKS, Process};
use super::tally::{Sum, SumKey};
use crate::bpf::socket_query::SocketQuery;
use hotwait_common::frame::ModuleId;
use hotwait_runtimes::managed::Loaded;
use hotwait_runtimes::tasks::{self, Recognized};
use hotwait_sys::clock::now_ns;
use hotwait_sys::files::{FileVersion, TIMEOUT};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

const OUTPUT_INTERVAL: Tick = SECOND / 4;
const FIT_INTERVAL: Tick = SECOND / 8;
/// With more than this waiting for the recorder, the thread waits too.
const MAX_OUTPUTS: usize = 256;
const MAX_FILES: usize = 1 << 10;
/// Until it has called `exec`, a child may share its parent's memory.
const FORK_DELAY: Tick = SECOND / 20;

pub struct NewProcess {
    pub loaded: Loaded,
    pub is_fork: bool,
    /// The kernel's address of its first thread.
    pub leader: u64,
    /// The one that may have tasks.
    pub executable: (ModuleId, FileVersion),
    pub file: Arc<File>,
}

pub enum Command {
    /// With the origin of the shared instants.
    Start(u64),
    Add(NewProcess),
    SetLeader(u32, u64),
    Remove(u32),
    UseSockets(SocketQuery),
}

/// Its times count from the origin. Each entry comes with its pid.
#[derive(Default)]
pub struct Output {
    pub sums: Vec<(u32, SumKey, Sum)>,
    pub moments: Vec<Moment>,
    /// With a clause that says why.
    pub unread: Vec<(u32, String)>,
    pub lost_ns: u64,
}

pub struct Sampler {
    commands: mpsc::Sender<Command>,
    outputs: mpsc::Receiver<Output>,
    busy: Arc<Busy>,
}

/// The pid whose file or memory is being read, or 0; and above it, a count of such reads.
#[derive(Default)]
struct Busy(AtomicU64);

impl Busy {
    fn with<T>(&self, pid: u32, work: impl FnOnce() -> T) -> T {
        let idle = (self.0.load(Ordering::Relaxed) >> 32).wrapping_add(1) << 32;
        self.0.store(idle | u64::from(pid), Ordering::Relaxed);
        let done = work();
        self.0.store(idle, Ordering::Relaxed);
        done
    }
}

impl Sampler {
    pub fn spawn(pace: Pace) -> io::Result<Self> {
        let ((commands, inbox), (outbox, outputs)) =
            (mpsc::channel(), mpsc::sync_channel(MAX_OUTPUTS));
        let busy = Arc::<Busy>::default();
        let (schedulers, processes, sockets, output) = Default::default();
        let worker = Worker {
            pace,
            seed: fastrand::u64(..),
            origin_ns: None,
            done: 0,
            fitted: (0, 0),
            schedulers,
            processes,
            sockets,
            output,
            busy: Arc::clone(&busy),
        };
        std::thread::Builder::new().spawn(move || worker.run(&inbox, &outbox))?;
        Ok(Self { commands, outputs, busy })
    }

    pub fn send(&self, command: Command) {
        let _ = self.commands.send(command);
    }

    pub fn outputs(&self) -> impl Iterator<Item = Output> {
        self.outputs.try_iter()
    }

    /// The pid that it is reading, with a number that stays the same only for as long as that one read takes.
    pub fn reading(&self) -> Option<(u32, u64)> {
        let busy = self.busy.0.load(Ordering::Relaxed);
        (busy as u32 != 0).then_some((busy as u32, busy >> 32))
    }

    /// Ends all waits, and gives what is left.
    pub fn finish(self) -> Vec<Output> {
        drop(self.commands);
        std::iter::from_fn(|| self.outputs.recv_timeout(TIMEOUT).ok()).collect()
    }
}

struct Worker {
    pace: Pace,
    seed: u64,
    origin_ns: Option<u64>,
    /// The end of the last stride that was read.
    done: Tick,
    /// When the budget was last shared out, and for which stride.
    fitted: (Tick, Tick),
    schedulers: FxHashMap<ModuleId, (FileVersion, Option<Recognized>)>,
    processes: BTreeMap<u32, Process>,
    sockets: Option<SocketQuery>,
    output: Output,
    busy: Arc<Busy>,
}

impl Worker {
    fn run(mut self, inbox: &mpsc::Receiver<Command>, outbox: &mpsc::SyncSender<Output>) {
        hotwait_sys::priority::wake_promptly();
        let mut next_output = 0;
        loop {
            let next = self.next_instant();
            let timeout = next.map_or(Duration::MAX, |(_, _, ns)| {
                Duration::from_nanos(ns.saturating_sub(self.now_ns()))
            });
            match inbox.recv_timeout(timeout) {
                Ok(command) => self.obey(command),
                Err(mpsc::RecvTimeoutError::Timeout) => {
                    next.into_iter().for_each(|(pace, start, _)| self.read(pace, start))
                }
                Err(mpsc::RecvTimeoutError::Disconnected) => break,
            }
            if self.done >= next_output || self.processes.is_empty() {
                next_output = self.done + OUTPUT_INTERVAL;
                if !self.send_output(outbox) {
                    return;
                }
            }
        }
        Vec::from_iter(self.processes.keys().copied()).into_iter().for_each(|pid| self.remove(pid));
        self.send_output(outbox);
    }

    /// Since the origin.
    fn now_ns(&self) -> u64 {
        self.origin_ns.map_or(0, |it| now_ns().saturating_sub(it))
    }

    /// That of the first stride in which something is due: its pace, its start, and its time.
    fn next_instant(&self) -> Option<(Pace, Tick, u64)> {
        self.origin_ns?;
        let due = self.processes.values().map(Process::next_due).min()?;
        let pace = self.pace.at(self.done, self.processes.values().map(Process::task_count).sum());
        let start = (due / pace.stride()).max(self.done.div_ceil(pace.stride())) * pace.stride();
        Some((pace, start, pace.instant_ns(start)))
    }

    fn obey(&mut self, command: Command) {
        match command {
            Command::Start(origin_ns) => self.origin_ns = Some(origin_ns),
            Command::Add(new) => {
                let pid = new.loaded.pid;
                self.remove(pid);
                if let Err(reason) = Arc::clone(&self.busy).with(pid, || self.add(&new)) {
                    self.output.unread.push((pid, reason));
                }
            }
            Command::SetLeader(pid, leader) => {
                self.processes.get_mut(&pid).into_iter().for_each(|it| it.leader = leader)
            }
            Command::Remove(pid) => self.remove(pid),
            Command::UseSockets(query) => self.sockets = Some(query),
        }
    }

    fn add(&mut self, new: &NewProcess) -> Result<(), String> {
        let ((module, version), pid) = (new.executable, new.loaded.pid);
        if self.schedulers.len() >= MAX_FILES {
            self.schedulers.clear();
        }
        if self.schedulers.get(&module).is_none_or(|it| it.0 != version) {
            self.schedulers.insert(module, (version, hotwait_runtimes::scheduler_in(&new.file)));
        }
        let Some(scheduler) = self.schedulers[&module].1.clone().transpose()? else {
            return Ok(());
        };
        let from = self.now_ns() / TICK_NS + if new.is_fork { FORK_DELAY } else { 0 };
        let list = tasks::attach(&*scheduler, new.loaded, new.is_fork)?;
        self.processes.extend(
            list.map(|list| (pid, Process::new(pid, new.leader, module, list, from, self.seed))),
        );
        Ok(())
    }

    fn remove(&mut self, pid: u32) {
        if let Some(mut process) = self.processes.remove(&pid) {
            process.finish();
            self.output.sums.extend(process.tally.take().map(|(key, sum)| (pid, key, sum)));
        }
    }

    fn read(&mut self, pace: Pace, start: Tick) {
        let (time_ns, stride) = (self.now_ns(), pace.stride());
        // An instant that is a little late still stands for its own stride.
        let start = start.max((time_ns / TICK_NS / stride).saturating_sub(1) * stride);
        let ticks = start..start + stride;
        if self.list(&ticks) || self.fitted.1 != stride || start >= self.fitted.0 + FIT_INTERVAL {
            let demands = self.processes.values().flat_map(Process::demands_ns);
            let share_ns = fair_share(demands.map(|it| it / stride as f64), pace.reading_ns());
            self.processes.values_mut().for_each(|it| it.fit(share_ns, stride));
            self.fitted = (start, stride);
        }
        let (mut seen, mut ended) = (Vec::new(), Vec::new());
        let instant = Instant { ticks, time_ns, sockets: self.sockets.as_ref() };
        for (pid, process) in &mut self.processes {
            self.busy.with(*pid, || process.read_due(&instant, &mut seen));
            match std::mem::take(&mut process.lost_ns) {
                0 => {}
                _ if process.memory.check().is_err() => ended.push(*pid),
                ns => self.output.lost_ns += ns,
            }
        }
        self.done = instant.ticks.end;
        self.output.moments.extend(chains::follow(&seen, time_ns));
        ended.into_iter().for_each(|pid| self.remove(pid));
    }

    /// Returns whether a crowd of new tasks has come.
    fn list(&mut self, ticks: &Range<Tick>) -> bool {
        let (mut has_crowd, mut failed) = (false, Vec::new());
        for (pid, process) in &mut self.processes {
            let had_room = process.task_count() < MAX_TASKS;
            match self.busy.with(*pid, || process.list_if_due(ticks)) {
                Ok(is_crowd) => has_crowd |= is_crowd,
                Err(reason) => failed.push((*pid, reason)),
            }
            if had_room && process.task_count() == MAX_TASKS {
                self.output
                    .unread
                    .push((*pid, format!("it has over {MAX_TASKS}, and only that many are read")));
            }
        }
        for (pid, reason) in failed {
            let is_alive = self.processes[&pid].memory.check().is_ok();
            self.output.unread.extend(is_alive.then_some((pid, reason)));
            self.remove(pid);
        }
        has_crowd
    }

    /// Returns whether the recorder still listens.
    fn send_output(&mut self, outbox: &mpsc::SyncSender<Output>) -> bool {
        for (pid, process) in &mut self.processes {
            self.output.sums.extend(process.tally.take().map(|(key, sum)| (*pid, key, sum)));
        }
        let output = std::mem::take(&mut self.output);
        let is_empty = output.sums.is_empty()
            && output.moments.is_empty()
            && output.unread.is_empty()
            && output.lost_ns == 0;
        is_empty || outbox.send(output).is_ok()
    }
}
