//! Which executables get an unwind table, and when.

use super::copy::ProcessTables;
use super::store::TableStore;
use super::tables::TableBuilder;
use crate::bpf::probes::Unwinding;
use crate::options::Options;
use crate::process::{Executables, Layout};
use crate::target::Target;
use hotwait_common::frame::{Frame, FrameKind, Incomplete, ModuleId};
use hotwait_common::table::Rule;
use hotwait_common::unwind::Tables;

/// On a whole host, a table with more unwind data than this is built only once a stack needs it.
const EAGER_BYTES_ON_HOST: u64 = 512 << 10;

pub struct UnwindTables {
    pub builder: TableBuilder,
    pub store: TableStore,
    /// `None` where no table is ever needed.
    eager_bytes: Option<u64>,
}

impl UnwindTables {
    pub fn new(options: &Options) -> Self {
        let eager_bytes = match options.target {
            Target::Host => EAGER_BYTES_ON_HOST,
            _ => u64::MAX,
        };
        Self {
            builder: TableBuilder::default(),
            store: TableStore::new(),
            eager_bytes: (options.unwinding != Unwinding::Fp).then_some(eager_bytes),
        }
    }

    /// Starts on the tables of the executables that are new since the last call.
    pub fn build_new(&mut self, executables: &mut Executables) {
        for module in executables.take_new() {
            if self.eager_bytes.is_some_and(|most| executables[module].unwind_info_bytes <= most) {
                self.builder.expect(module, executables);
            }
        }
        self.builder.retry_blanks(executables);
    }

    pub fn evict(&mut self, gone: Vec<ModuleId>, is_mapped: impl Fn(ModuleId) -> bool) {
        self.store.evict(gone, is_mapped).into_iter().for_each(|it| self.builder.forget(it));
    }

    pub fn of<'a>(&'a self, layout: &'a Layout) -> ProcessTables<'a> {
        let store = self.eager_bytes.map(|_| &self.store);
        ProcessTables { layout, store, jit: layout.program.jit_frames() }
    }

    /// The probes take any address between a JIT's files for its code. Finds the first frame that was
    /// none, and why the stack ends there.
    pub fn first_unmapped(&self, frames: &[Frame], layout: &Layout) -> Option<(usize, Incomplete)> {
        let is_unmapped =
            |frame: &Frame| matches!(frame.kind(), FrameKind::Jit(it) if !layout.has_code_at(it));
        let index = frames.iter().position(is_unmapped)?;
        let is_by_frame_pointer = match frames[..index].last().map(|callee| callee.kind()) {
            Some(FrameKind::Native(module, offset)) => {
                self.of(layout).rule(module, offset) == Some(&Rule::FRAME_POINTER)
            }
            callee => matches!(callee, Some(FrameKind::Jit(_))),
        };
        Some((
            index,
            if is_by_frame_pointer { Incomplete::NoUnwindInfo } else { Incomplete::UnmappedCode },
        ))
    }

    pub fn take_warnings(&mut self) -> impl Iterator<Item = String> + use<> {
        self.store.take_warning().into_iter().chain(self.builder.take_warning())
    }
}
