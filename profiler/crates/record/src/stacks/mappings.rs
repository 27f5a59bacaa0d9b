//! Keeps the probes' mappings and tables up with the target.

use super::jit::Compiled;
use crate::bpf::probes::{SpaceMaps, TableMaps, Unwinding};
use crate::bpf::sideband::SideBand;
use crate::catalog::Catalog;
use crate::process::{Current, Executables, Layout, Processes, Scope, needed};
use crate::stacks::copy::View;
use crate::stacks::spaces::Spaces;
use crate::stacks::store::Store;
use crate::stacks::tables::{Builder, Built};
use crate::{Options, Target};
use hotwait_common::frame::{Frame, FrameKind, Incomplete, ModuleId, ProcessAddress};
use hotwait_common::message::CopyHeader;
use hotwait_common::table::Rule;
use hotwait_common::unwind::Tables;
use hotwait_symbolize::KernelCode;
use hotwait_sys::clock::now_ns;
use hotwait_sys::procfs;
use rustc_hash::FxHashSet;
use std::os::fd::BorrowedFd;
use std::rc::Rc;
use std::time::Duration;

/// On a whole host, a table with more unwind data than this is built only once a stack needs it.
const EAGER_BYTES_ON_HOST: u64 = 512 << 10;
/// No message lies in the ring for longer than this while sweeps are running.
const HISTORY_NS: u64 = 2_000_000_000;
/// A process whose mappings can't be read is not tried again sooner.
const RESCAN_NS: u64 = 100_000_000;
/// From the probes' note of a change to its record in the side-band, unless its thread is held up.
const CHANGE_NS: u64 = 2_000_000;

pub struct Mappings {
    pub processes: Processes,
    pub compiled: Compiled,
    /// Code that the kernel has compiled, for the catalog to take.
    pub kernel_code: Vec<KernelCode>,
    /// The same for the processes whose mappings have changed, if anything wants those.
    pub changes: Option<Vec<(u32, Current)>>,
    builder: Builder,
    pub tables: Store,
    spaces: Spaces,
    pub side_band: SideBand,
    /// The side-band has been applied up to here.
    updated_ns: u64,
    /// `None` where no table is ever needed.
    eager_bytes: Option<u64>,
    /// The executables that have been considered for a table.
    considered: u32,
}

impl Mappings {
    /// Starts on the tables that the target is sure to need, while the probes are loading.
    pub fn forecast(options: &Options) -> (Processes, Builder) {
        let mut processes = Processes::new(match options.target {
            Target::Host => Scope::Everything,
            Target::Cgroup(_) | Target::Names(_) => Scope::Joining,
            _ if options.follows_children => Scope::Descendants,
            _ => Scope::NamedOnly,
        });
        processes.executables.held.sweep_length = options.chunk_length;
        let mut builder = Builder::default();
        if let Target::Command { pid, program, .. } = &options.target {
            processes.expect(*pid);
            for path in needed::files_of(program) {
                let module = processes.executables.expect(&path);
                if let Some(module) = module.filter(|_| options.unwinding != Unwinding::Fp) {
                    builder.expect(module, &mut processes.executables);
                }
            }
        }
        (processes, builder)
    }

    pub fn new(
        (processes, builder): (Processes, Builder),
        options: &Options,
        tables: TableMaps,
        spaces: SpaceMaps,
        side_band: SideBand,
    ) -> Self {
        let eager_bytes = match options.target {
            Target::Host => EAGER_BYTES_ON_HOST,
            _ => u64::MAX,
        };
        Self {
            processes,
            compiled: Compiled::new(options.jit),
            kernel_code: Vec::new(),
            changes: None,
            builder,
            tables: Store::new(tables),
            spaces: Spaces::new(spaces),
            side_band,
            updated_ns: 0,
            eager_bytes: (options.unwinding != Unwinding::Fp).then_some(eager_bytes),
            considered: 0,
        }
    }

    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.side_band.descriptors()
    }

    /// Applies the side-band. Returns whether any of it concerned the target.
    pub fn update(&mut self) -> bool {
        self.updated_ns = now_ns();
        let batch = self.side_band.drain();
        let mut is_relevant = false;
        self.kernel_code.extend(batch.kernel_code);
        for record in batch.records {
            is_relevant |= self.processes.apply(record.pid, record.time_ns, record.change);
        }
        if let Some(after_ns) = batch.lost_after_ns {
            log::debug!("side-band records were lost: reading /proc again");
            self.processes.recover_from_loss(after_ns, now_ns);
        }
        self.publish();
        is_relevant
    }

    /// Sees to a process that the probes have reported.
    pub fn follow(&mut self, pid: u32) {
        if self.processes.knows(pid) {
            return;
        }
        if self.processes.scope != Scope::Joining {
            return self.processes.scan(pid, now_ns());
        }
        self.update();
        if !self.processes.knows(pid) && !self.processes.replay(pid) {
            let (read_ns, found) = (now_ns(), procfs::regions(pid));
            self.update();
            if !self.processes.replay(pid) {
                self.processes.adopt(pid, read_ns, found, now_ns());
            }
        }
        self.publish();
    }

    pub fn end_sweep(&mut self, started_ns: u64, alive: &FxHashSet<u32>) {
        self.processes.prune(started_ns.saturating_sub(HISTORY_NS), |pid| alive.contains(&pid));
        self.spaces.recycle(started_ns);
        self.publish();
        let mapped = self.processes.mapped_modules(|pid| alive.contains(&pid));
        let gone = self.processes.executables.end_sweep(&mapped, |pid| alive.contains(&pid));
        let evicted = self.tables.make_room(gone, |module| mapped.contains_key(&module));
        evicted.into_iter().for_each(|module| self.builder.forget(module));
    }

    /// The mappings under which a stack was copied.
    pub fn layout_of(&mut self, copy: &CopyHeader) -> Option<Rc<Layout>> {
        if copy.time_ns > self.updated_ns {
            self.update();
        }
        if self.processes.scope == Scope::Joining {
            self.follow(copy.pid);
        }
        // The record of a change may be only a moment away, and /proc takes long for a large process.
        while self.processes.known_as_of(copy.pid).is_some_and(|it| it < copy.mappings_changed_ns)
            && now_ns() < copy.mappings_changed_ns + CHANGE_NS
        {
            std::thread::sleep(Duration::from_nanos(CHANGE_NS / 10));
            self.update();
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
        self.processes.scan(copy.pid, now_ns());
        self.publish();
        // Code that has only been added can at worst cut the stack short, which is then marked.
        let scanned = self.processes.layout_at(copy.pid, u64::MAX);
        layout.filter(|layout| scanned.is_none_or(|scanned| scanned.includes(layout)))
    }

    /// The probes take any address between a JIT's files for its code. Finds the first frame that was
    /// none, and why the stack ends there.
    pub fn first_stray(
        &self,
        pid: u32,
        time_ns: u64,
        frames: &[Frame],
    ) -> Option<(usize, Incomplete)> {
        frames.iter().find(|frame| frame.is_jit())?;
        let layout = self.layout_near(pid, time_ns)?;
        let is_stray =
            |frame: &Frame| matches!(frame.kind(), FrameKind::Jit(it) if !layout.has_code_at(it));
        let index = frames.iter().position(is_stray)?;
        let is_by_frame_pointer = match frames[..index].last().map(|callee| callee.kind()) {
            Some(FrameKind::Native(module, offset)) => {
                self.view(&layout).rule(module, offset) == Some(&Rule::FRAME_POINTER)
            }
            callee => matches!(callee, Some(FrameKind::Jit(_))),
        };
        Some((
            index,
            if is_by_frame_pointer { Incomplete::NoUnwindInfo } else { Incomplete::UnmappedCode },
        ))
    }

    fn layout_near(&self, pid: u32, time_ns: u64) -> Option<Rc<Layout>> {
        self.processes.layout_at(pid, time_ns).or_else(|| self.processes.last_layout(pid))
    }

    /// Those of a process's native and JIT frames, as they were at one time.
    pub fn locations(
        &mut self,
        pid: u32,
        time_ns: u64,
        frames: &[Frame],
        catalog: &mut Catalog,
    ) -> Vec<u32> {
        let birth = frames.iter().any(|frame| frame.is_jit()).then(|| {
            let layout = self.layout_near(pid, time_ns);
            layout.map_or_else(|| self.compiled.last_birth(pid), |it| it.program.birth)
        });
        let process = (pid, birth.unwrap_or_default());
        self.compiled.locations(process, time_ns, frames, &self.processes.executables, catalog)
    }

    pub fn view<'a>(&'a self, layout: &'a Layout) -> View<'a> {
        View { layout, store: self.eager_bytes.map(|_| &self.tables) }
    }

    pub fn ask_for_table(&mut self, module: ModuleId) {
        self.builder.need(module, &mut self.processes.executables);
    }

    pub async fn next_table(&mut self) -> Option<Built> {
        self.builder.next(&mut self.processes.executables).await
    }

    /// The executable in whose own data an address lies, and its ELF address there.
    pub fn variable_at(
        &self,
        pid: u32,
        time_ns: u64,
        address: ProcessAddress,
    ) -> Option<(ModuleId, u64)> {
        let layout = self.processes.layout_at(pid, time_ns)?;
        let code = layout.near(address).filter(|code| address.0 - code.start.0 < 1 << 31)?;
        let image = &self.processes.executables.get(code.module)?.image;
        let in_file = image.address_of(code.offset_of(address));
        image.segment_at(in_file).map(|_| (code.module, in_file))
    }

    /// Gives back the maps' memory.
    pub fn into_executables(self) -> Executables {
        self.processes.executables
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.processes
            .executables
            .warning()
            .into_iter()
            .chain(self.tables.warning())
            .chain(self.builder.warning())
            .chain(self.processes.executables.warning_of_interpreters())
            .chain(self.compiled.warnings())
    }

    fn publish(&mut self) {
        self.processes.look_at_moved_code(now_ns());
        let superseded = self.processes.take_superseded();
        if let Some(changes) = &mut self.changes {
            changes.extend(superseded);
        }
        for (pid, current) in self.processes.take_changes() {
            // Meanwhile its stacks come as copies, and each has us look again.
            let is_settled = !self.processes.may_be_moving_code(pid);
            self.spaces.publish(pid, current.clone().filter(|_| is_settled));
            if let Some((since_ns, layout)) = current {
                self.changes
                    .iter_mut()
                    .for_each(|it| it.push((pid, (since_ns, Rc::clone(&layout)))));
                self.compiled.notice(pid, &layout.program, &self.processes.executables);
            }
        }
        let executables = &mut self.processes.executables;
        for module in (self.considered..executables.count()).map(ModuleId) {
            if self.eager_bytes.is_some_and(|most| executables[module].unwind_info_bytes <= most) {
                self.builder.expect(module, executables);
            }
        }
        self.considered = executables.count();
        self.builder.retry_blanks(executables);
    }
}
