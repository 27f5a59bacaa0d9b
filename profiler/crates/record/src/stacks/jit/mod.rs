//! JIT frames: the processes that have any, and the names that each has published.

mod process;

use super::warnings::ProcessWarnings;
use crate::capture::InUse;
use crate::process::{ExecId, Processes, Program};
use hotwait_capture::{Interner, LocationId};
use hotwait_common::frame::ProcessAddress;
use hotwait_runtimes::ProcessRoot;
use hotwait_sys::descriptors;
use hotwait_sys::files;
use process::JitProcess;
pub use process::{frame_of, nameless};
use rustc_hash::{FxHashMap, FxHashSet};

/// Each holds four descriptors at most.
const MAX_PROCESSES: u64 = 4096;
/// Copies of its stacks may still be waiting for tables when a process has ended.
const SWEEPS_AFTER_END: u32 = 2;

pub struct JitSymbols {
    launched: Option<ProcessRoot>,
    processes: FxHashMap<(u32, ExecId), JitProcess>,
    /// Those whose files did not open in time.
    hung: FxHashSet<u32>,
    capacity: usize,
    is_over_capacity: bool,
    warnings: ProcessWarnings,
}

impl JitSymbols {
    pub fn new(launched: Option<u32>) -> Self {
        Self {
            launched: launched.and_then(|pid| ProcessRoot::of(pid).ok()),
            processes: FxHashMap::default(),
            hung: FxHashSet::default(),
            capacity: (descriptors::limit() / 16).min(MAX_PROCESSES) as usize,
            is_over_capacity: false,
            warnings: ProcessWarnings::default(),
        }
    }

    /// Call this whenever a process's mappings change: it may be gone by its first stack.
    pub fn add_process(&mut self, pid: u32, program: &Program) {
        let key = (pid, program.exec_id);
        if program.has_anonymous_code && !self.processes.contains_key(&key) {
            if self.processes.len() >= self.capacity {
                self.is_over_capacity = true;
            } else if let Some(root) = self.root_of(pid) {
                self.processes.insert(key, JitProcess::new(root));
            }
        }
        if let Some((process, path)) = self.processes.get_mut(&key).zip(program.jitdump.as_ref()) {
            process.add_jitdump(path);
        }
    }

    fn root_of(&mut self, pid: u32) -> Option<ProcessRoot> {
        let open = || files::with_timeout(files::TIMEOUT, move || ProcessRoot::of(pid));
        let found = (!self.hung.contains(&pid)).then(open).flatten();
        self.hung.extend(found.is_none().then_some(pid));
        found?.ok().or_else(|| Some(self.launched.as_ref()?.for_descendant(pid)))
    }

    pub fn named(
        &mut self,
        pid: u32,
        address: ProcessAddress,
        time_ns: u64,
        processes: &Processes,
        interner: &mut Interner,
    ) -> LocationId {
        let layout = processes.layout_near(pid, time_ns);
        let exec_id = layout.map_or_else(|| self.last_exec(pid), |it| it.program.exec_id);
        let lineage = [(pid, exec_id), (exec_id.pid, exec_id)];
        for key in &lineage[..1 + usize::from(exec_id.pid != pid)] {
            let process = self.processes.get_mut(key);
            if let Some(named) = process.and_then(|it| it.location(address.0, time_ns, interner)) {
                return named;
            }
        }
        let key = lineage.into_iter().find(|key| self.processes.contains_key(key));
        match key.and_then(|key| self.processes.get_mut(&key)) {
            Some(process) => process.unnamed(address.0, time_ns, interner),
            None => nameless(interner),
        }
    }

    /// For a process whose mappings are forgotten already.
    fn last_exec(&self, pid: u32) -> ExecId {
        let births = self.processes.keys().filter(|key| key.0 == pid).map(|key| key.1);
        births.max_by_key(|exec_id| exec_id.time_ns).unwrap_or_default()
    }

    /// Names what runtimes have published late.
    pub fn poll(&mut self, interner: &mut Interner) {
        self.processes.values_mut().for_each(|process| process.poll(interner));
    }

    pub fn end_sweep(&mut self, is_alive: impl Fn(u32) -> bool, interner: &mut Interner) {
        self.hung.retain(|pid| is_alive(*pid));
        let ended = self.processes.extract_if(|(pid, _), process| {
            process.sweeps_missed = if is_alive(*pid) { 0 } else { process.sweeps_missed + 1 };
            process.sweeps_missed > SWEEPS_AFTER_END
        });
        for (_, process) in ended.collect::<Vec<_>>() {
            self.close(process, interner);
        }
    }

    pub fn keep_only(&mut self, in_use: &InUse) {
        self.processes.values_mut().for_each(|process| process.keep_only(in_use));
    }

    pub fn finish(&mut self, interner: &mut Interner) {
        for process in std::mem::take(&mut self.processes).into_values() {
            self.close(process, interner);
        }
    }

    fn close(&mut self, mut process: JitProcess, interner: &mut Interner) {
        process.resolve_remaining(interner);
        if let Some(what) = process.warning() {
            self.warnings.add("a process", what, process.pid());
        }
    }

    pub fn take_warnings(&mut self) -> Vec<String> {
        for process in self.processes.values() {
            process
                .warning()
                .into_iter()
                .for_each(|it| self.warnings.add("a process", it, process.pid()));
        }
        let overflow = std::mem::take(&mut self.is_over_capacity).then(|| {
            format!(
                "over {} processes had JIT code at once, and the others' has no names: raise `ulimit -Hn`",
                self.capacity
            )
        });
        self.warnings.take_lines().chain(overflow).collect()
    }
}
