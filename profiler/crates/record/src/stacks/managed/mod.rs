//! Managed frames: the processes that have a virtual machine, and the names that are read from them.

pub mod copies;
mod machine;
mod names;

use super::copy::StackCopy;
use super::warnings::ProcessWarnings;
use crate::capture::InUse;
use crate::process::{ExecId, Executables, Layout, Program};
use copies::{FramePointers, HeapWords};
use hotwait_capture::{Interner, LocationId};
use hotwait_common::frame::Frame;
use hotwait_common::managed::{self, ManagedFrame, ManagedMessage};
use hotwait_common::runtimes::RuntimeInfo;
use hotwait_runtimes::Engine;
use hotwait_runtimes::managed::{Function, RemoteMemory};
use hotwait_sys::descriptors;
use hotwait_sys::files::TimeoutThread;
use machine::Machine;
pub use names::Named;
use names::{Names, unknown};
use rustc_hash::FxHashMap;
use std::fs::File;
use std::rc::Rc;
use std::sync::Arc;

/// Each holds one descriptor.
const MAX_PROCESSES: u64 = 4096;
/// Copies of its stacks may still be waiting for tables when a process has ended.
const SWEEPS_AFTER_END: u32 = 2;

struct Unread {
    process: ExecId,
    key: Frame,
    frame: ManagedFrame,
    copies: Option<Box<managed::Names>>,
}

#[derive(Default)]
pub struct ManagedCode {
    /// A fork only execs, and its frames until then are its parent's.
    machines: FxHashMap<ExecId, Machine>,
    reader: Rc<TimeoutThread>,
    /// They are read together, as each read waits for another thread to get a CPU.
    unread: Vec<Unread>,
    names: Names,
    /// The processes of which the probes must be told again.
    changed: Vec<u32>,
    is_over_capacity: bool,
    warnings: ProcessWarnings,
}

impl ManagedCode {
    /// Call this whenever a process's mappings change.
    pub fn add_process(&mut self, program: &Program, executables: &Executables, now_ns: u64) {
        let key = program.exec_id;
        let Some((module, load_bias)) = program.virtual_machine else { return };
        let Some(Engine::VirtualMachine(kind)) = &executables[module].engine else { return };
        if !self.machines.contains_key(&key) && self.machines.len() as u64 >= capacity() {
            self.is_over_capacity = true;
            return;
        }
        let machine = self.machines.entry(key).or_insert_with(|| {
            Machine::new(key.pid, (Arc::clone(kind), load_bias), Rc::clone(&self.reader))
        });
        if program.has_anonymous_code {
            machine.expect_start(now_ns);
        }
        machine.attach_if_due(now_ns);
    }

    /// Attaches to the machines that have started. Returns the processes whose [`Self::info`] has changed.
    pub fn poll(&mut self, now_ns: u64) -> Vec<u32> {
        for (key, machine) in &mut self.machines {
            if machine.attach_if_due(now_ns) && !machine.is_starting() {
                self.changed.push(key.pid);
            }
        }
        std::mem::take(&mut self.changed)
    }

    /// Whether its machine may run code at any moment, and the probes can't be told of it yet.
    pub fn is_starting(&self, process: ExecId) -> bool {
        self.machines.get(&process).is_some_and(Machine::is_starting)
    }

    pub fn info(&self, process: ExecId) -> RuntimeInfo {
        self.machines.get(&process).and_then(Machine::info).unwrap_or_default()
    }

    /// Reads what the rest of a copy's frames are likely to need, from its cursor on.
    pub fn look_ahead(&mut self, copy: &StackCopy, layout: &Layout) -> HeapWords {
        let (process, copy) = (layout.program.exec_id, copy.clone());
        let (info, tables) =
            (self.info(process), FramePointers(layout.mappings().copied().collect()));
        let work = move |file: &File| {
            copies::look_ahead(copy.header.cursor, &copy, &tables, &info, &RemoteMemory::of(file))
        };
        let (words, frames) =
            self.machines.get(&process).and_then(|it| it.memory.with(work)).unwrap_or_default();
        frames.into_iter().for_each(|(key, frame)| self.add_frame(process, key, frame));
        words
    }

    /// Call [`Self::read_names`] before its key is used.
    pub fn add_frame(&mut self, process: ExecId, key: Frame, frame: ManagedFrame) {
        self.add(Unread { process, key, frame, copies: None });
    }

    /// The same for a probe's.
    pub fn add_message(&mut self, process: ExecId, message: &ManagedMessage) {
        let ManagedMessage { key, frame, names, .. } = *message;
        self.add(Unread { process, key, frame, copies: Some(names.into()) });
    }

    fn add(&mut self, unread: Unread) {
        if self.names.frames.renew(&unread.key).is_none() {
            self.unread.push(unread);
        }
    }

    pub fn read_names(&mut self, interner: &mut Interner) {
        let mut unread = std::mem::take(&mut self.unread);
        unread.sort_unstable_by_key(|it| (it.process.pid, it.key.0));
        unread.dedup_by_key(|it| it.key);
        for of_one in unread.chunk_by(|a, b| a.process == b.process) {
            let process = of_one[0].process;
            let Some(machine) = self.machines.get_mut(&process) else { continue };
            let had_problem = machine.problem().is_some();
            let mut found = machine.resolve(of_one.iter().map(|it| it.frame).collect()).into_iter();
            self.changed
                .extend((machine.problem().is_some() != had_problem).then_some(process.pid));
            for Unread { key, frame, copies, .. } in of_one {
                let copied = || machine.inspector()?.function_in(frame, copies.as_ref()?);
                let otherwise = || copied().unwrap_or_else(|| unknown(machine.kind.language()));
                self.names.add((process, *key, frame), found.next().flatten(), otherwise, interner);
            }
        }
    }

    pub fn named(&mut self, key: Frame, interner: &mut Interner) -> Named {
        self.names.frames.get(&key).unwrap_or_else(|| self.names.unknown(interner))
    }

    /// For one that a runtime has reported itself.
    pub fn location(&mut self, function: &Function, interner: &mut Interner) -> LocationId {
        self.names.location(function, interner)
    }

    /// Of the keys that have come since the last rotation.
    pub fn count(&self) -> usize {
        self.names.frames.count()
    }

    pub fn rotate(&mut self) {
        self.names.frames.rotate();
    }

    pub fn keep_recent(&mut self, in_use: &mut InUse) {
        self.names.keep_recent(in_use);
    }

    pub fn end_sweep(&mut self, is_running: impl Fn(ExecId) -> bool) {
        self.machines.retain(|key, machine| {
            if let Some(problem) = machine.problem() {
                self.warnings.add(machine.kind.name(), problem.into(), key.pid);
            }
            machine.try_again_if_due();
            machine.sweeps_missed = if is_running(*key) { 0 } else { machine.sweeps_missed + 1 };
            machine.sweeps_missed <= SWEEPS_AFTER_END
        });
    }

    pub fn take_warnings(&mut self) -> impl Iterator<Item = String> + use<> {
        self.warnings.take_lines().chain(std::mem::take(&mut self.is_over_capacity).then(|| {
            format!(
                "over {} processes had a virtual machine at once, and the others have only native \
                 frames: raise `ulimit -Hn`",
                capacity()
            )
        }))
    }
}

fn capacity() -> u64 {
    (descriptors::limit() / 16).min(MAX_PROCESSES)
}
