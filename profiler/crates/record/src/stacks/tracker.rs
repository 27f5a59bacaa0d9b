//! Follows the target's mappings by the side-band and /proc, and passes each change on at once: to
//! the probes, the unwind tables, and whatever names code without a file.

use super::jit::JitSymbols;
use super::managed::ManagedCode;
use super::spaces::Spaces;
use super::unwinding::UnwindTables;
use crate::backend::Backend;
use crate::bpf::probes::{SpaceMaps, TableMaps};
use crate::options::Options;
use crate::process::{Current, Executables, Layout, Processes, Scope, needed};
use crate::target::Target;
use hotwait_common::frame::ModuleId;
use hotwait_common::managed::ManagedMessage;
use hotwait_common::message::CopyHeader;
use hotwait_symbolize::KernelCode;
use hotwait_sys::procfs;
use rustc_hash::FxHashSet;
use std::rc::Rc;
use std::time::Duration;

/// No message lies in the ring for longer than this while sweeps are running.
const HISTORY_NS: u64 = 2_000_000_000;
/// A process whose mappings can't be read is not tried again sooner.
const RESCAN_NS: u64 = 100_000_000;
/// From the probes' note of a change to its record in the side-band, unless its thread is held up.
const CHANGE_NS: u64 = 2_000_000;
/// The side-band is read this many times within that.
const READS_FOR_CHANGE: u64 = 10;

pub struct ProcessTracker {
    pub processes: Processes,
    pub tables: UnwindTables,
    pub jit: JitSymbols,
    pub managed: ManagedCode,
    /// Code that the kernel has compiled, for the recorder to take.
    pub kernel_code: Vec<KernelCode>,
    /// The same for the processes whose mappings have changed.
    pub changes: Vec<(u32, Current)>,
    /// `None` without live probes.
    spaces: Option<Spaces>,
    /// The side-band has been applied up to here.
    updated_ns: u64,
}

impl ProcessTracker {
    /// Starts on the tables that a command is sure to need.
    pub fn new(options: &Options) -> Self {
        let mut processes = Processes::new(match options.target {
            Target::Host => Scope::Everything,
            Target::Cgroup(_) | Target::Names(_) => Scope::Joining,
            _ if options.follows_children => Scope::Descendants,
            _ => Scope::NamedOnly,
        });
        processes.executables.open_files.sweep_length = options.chunk_length;
        let mut tables = UnwindTables::new(options);
        let mut launched = None;
        if let Target::Command { pid, program, .. } = &options.target {
            launched = Some(*pid);
            processes.expect(*pid);
            for path in needed::files_of(program) {
                processes.executables.expect(&path);
                tables.build_new(&mut processes.executables);
            }
        }
        Self {
            processes,
            tables,
            jit: JitSymbols::new(launched),
            managed: ManagedCode::default(),
            kernel_code: Vec::new(),
            changes: Vec::new(),
            spaces: None,
            updated_ns: 0,
        }
    }

    /// Call this before any table is added or any mapping is known.
    pub fn publish_in(&mut self, tables: TableMaps, spaces: SpaceMaps) {
        self.tables.store.publish_in(tables);
        self.spaces = Some(Spaces::new(spaces));
    }

    /// Applies the side-band. Returns whether any of it concerned the target.
    pub fn update(&mut self, backend: &mut dyn Backend) -> bool {
        self.updated_ns = backend.now_ns();
        let batch = backend.read_side_band();
        let mut is_relevant = false;
        self.kernel_code.extend(batch.kernel_code);
        for record in batch.records {
            is_relevant |= self.processes.apply(record.pid, record.time_ns, record.change);
        }
        if let Some(after_ns) = batch.lost_after_ns {
            log::debug!("side-band records were lost: reading /proc again");
            self.processes.recover_from_loss(after_ns, || backend.now_ns());
        }
        self.publish(backend);
        is_relevant
    }

    /// Starts to follow a process that the probes have reported.
    pub fn follow(&mut self, pid: u32, backend: &mut dyn Backend) {
        if self.processes.knows(pid) {
            return;
        }
        if self.processes.scope != Scope::Joining {
            return self.processes.scan(pid, backend.now_ns());
        }
        self.update(backend);
        if !self.processes.knows(pid) && !self.processes.replay(pid) {
            let (read_ns, found) = (backend.now_ns(), procfs::regions(pid));
            self.update(backend);
            if !self.processes.replay(pid) {
                self.processes.adopt(pid, read_ns, found, backend.now_ns());
            }
        }
        self.publish(backend);
    }

    pub fn end_sweep(&mut self, started_ns: u64, alive: &FxHashSet<u32>, backend: &dyn Backend) {
        let is_alive = |pid| alive.contains(&pid);
        self.processes.prune(started_ns.saturating_sub(HISTORY_NS), is_alive);
        self.spaces.iter_mut().for_each(|it| it.recycle(started_ns));
        self.publish(backend);
        self.managed.end_sweep(|process| {
            let layout = self.processes.layout_near(process.pid, u64::MAX);
            is_alive(process.pid) && layout.is_some_and(|it| it.program.exec_id == process)
        });
        let mapped = self.processes.mapped_modules(is_alive);
        let gone = self.processes.executables.end_sweep(&mapped, is_alive);
        self.tables.evict(gone, |module| mapped.contains_key(&module));
    }

    /// Forgets the executables that nothing has used for a while, and returns them.
    pub fn forget_executables(
        &mut self,
        is_needed: impl Fn(ModuleId) -> bool,
    ) -> FxHashSet<ModuleId> {
        let mapped = self.processes.mapped_modules(|_| false);
        let is_mapped = |module| mapped.contains_key(&module);
        let is_needed = |it| is_mapped(it) || is_needed(it) || self.tables.builder.is_building(it);
        let forgotten = self.processes.executables.forget_unused(is_needed);
        self.tables.evict(Vec::from_iter(forgotten.iter().copied()), is_mapped);
        forgotten
    }

    /// The mappings under which a stack was copied.
    pub fn layout_of(
        &mut self,
        copy: &CopyHeader,
        backend: &mut dyn Backend,
    ) -> Option<Rc<Layout>> {
        if copy.time_ns > self.updated_ns {
            self.update(backend);
        }
        if self.processes.scope == Scope::Joining {
            self.follow(copy.pid, backend);
        }
        // The record of a change may be only a moment away, and /proc takes long for a large process.
        for _ in 0..READS_FOR_CHANGE {
            let changed_ns = copy.mappings_changed_ns;
            let is_known = self.processes.known_as_of(copy.pid).is_none_or(|it| it >= changed_ns);
            if is_known || backend.now_ns() >= changed_ns + CHANGE_NS {
                break;
            }
            std::thread::sleep(Duration::from_nanos(CHANGE_NS / READS_FOR_CHANGE));
            self.update(backend);
        }
        let layout = self.processes.layout_at(copy.pid, copy.time_ns);
        // The probes know of a change that the side-band didn't bring, or the process is unknown.
        let is_behind = self.processes.known_as_of(copy.pid).is_none_or(|as_of_ns| {
            as_of_ns < copy.mappings_changed_ns
                || layout.is_none() && as_of_ns + RESCAN_NS < copy.time_ns
        });
        if !is_behind {
            return layout;
        }
        self.processes.scan(copy.pid, backend.now_ns());
        self.publish(backend);
        // Code that has only been added can at worst cut the stack short, which is then marked.
        let scanned = self.processes.layout_at(copy.pid, u64::MAX);
        layout.filter(|layout| scanned.is_none_or(|scanned| scanned.includes(layout)))
    }

    pub fn add_managed_frame(&mut self, message: &ManagedMessage) {
        if let Some(layout) = self.processes.layout_near(message.pid, message.time_ns) {
            self.managed.add_message(layout.program.exec_id, message);
        }
    }

    /// Gives back the maps' memory.
    pub fn into_executables(self) -> Executables {
        self.processes.executables
    }

    /// Of what has happened since the last call, or still holds.
    pub fn take_warnings(&mut self) -> Vec<String> {
        let executables = &mut self.processes.executables;
        (executables.take_warning().into_iter())
            .chain(self.tables.take_warnings())
            .chain(executables.warning_of_interpreters())
            .chain(self.jit.take_warnings())
            .chain(self.managed.take_warnings())
            .collect()
    }

    fn publish(&mut self, backend: &dyn Backend) {
        let now_ns = backend.now_ns();
        self.processes.check_moved_code(now_ns);
        self.changes.extend(self.processes.take_superseded());
        self.managed.poll(now_ns).into_iter().for_each(|pid| self.processes.mark_changed(pid));
        for (pid, current) in self.processes.take_changes() {
            if let Some((_, layout)) = &current {
                self.jit.add_process(pid, &layout.program);
                self.managed.add_process(&layout.program, &self.processes.executables, now_ns);
            }
            if let Some(spaces) = &mut self.spaces {
                let process = current.as_ref().map(|it| it.1.program.exec_id).unwrap_or_default();
                // Meanwhile its stacks come as copies, and each has us check again.
                let is_stable =
                    !self.processes.may_be_moving_code(pid) && !self.managed.is_starting(process);
                spaces.publish(
                    pid,
                    current.clone().filter(|_| is_stable),
                    self.managed.info(process),
                );
            }
            self.changes.extend(current.map(|current| (pid, current)));
        }
        self.tables.build_new(&mut self.processes.executables);
    }
}
