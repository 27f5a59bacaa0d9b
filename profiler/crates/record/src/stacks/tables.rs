//! Building tables on worker threads.

use crate::process::Executables;
use hotwait_binary::unwind::table::Table;
use hotwait_common::frame::ModuleId;
use hotwait_sys::files;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::VecDeque;
use std::time::Duration;
use tokio::task::{Id, JoinSet};

/// Each holds its file open.
const MAX_JOBS: usize = 16;

const DEADLINE: Duration = Duration::from_secs(10);

pub struct BuiltTable(pub(super) ModuleId, pub(super) Table);

/// It can start work before the probes are loaded.
#[derive(Default)]
pub struct TableBuilder {
    /// Those that have a table, or a job.
    started: FxHashSet<ModuleId>,
    /// A stack waits for each of these.
    needed: FxHashSet<ModuleId>,
    expected: VecDeque<ModuleId>,
    /// Those whose files were not to be had, but may be again.
    blanks: FxHashSet<ModuleId>,
    failures: usize,
    jobs: JoinSet<Option<Table>>,
    modules: FxHashMap<Id, ModuleId>,
}

impl TableBuilder {
    /// Has the table built when there is time, unless its file has been closed by then.
    pub fn expect(&mut self, module: ModuleId, executables: &mut Executables) {
        self.expected.push_back(module);
        self.start_jobs(executables);
    }

    pub fn need(&mut self, module: ModuleId, executables: &mut Executables) {
        self.needed.insert(module);
        self.start_jobs(executables);
    }

    /// Its table has been evicted.
    pub fn forget(&mut self, module: ModuleId) {
        self.started.remove(&module);
        self.blanks.remove(&module);
    }

    pub fn is_building(&self, module: ModuleId) -> bool {
        self.modules.values().any(|it| *it == module)
    }

    /// The next table to be ready; `None` if there is no work left.
    pub async fn next(&mut self, executables: &mut Executables) -> Option<BuiltTable> {
        let done = self.jobs.join_next_with_id().await?;
        self.start_jobs(executables);
        let (job, table) = done.unwrap_or_else(|failure| (failure.id(), None));
        self.failures += usize::from(table.is_none());
        Some(BuiltTable(self.modules.remove(&job)?, table.unwrap_or_else(Table::blank)))
    }

    pub fn retry_blanks(&mut self, executables: &mut Executables) {
        let is_back = |module: &ModuleId| {
            executables.open_files.get(*module).is_some()
                && !self.modules.values().any(|it| it == module)
        };
        for module in self.blanks.extract_if(is_back).collect::<Vec<_>>() {
            self.forget(module);
            self.expect(module, executables);
        }
    }

    pub fn take_warning(&mut self) -> Option<String> {
        let failures = std::mem::take(&mut self.failures);
        (failures > 0).then(|| format!("the unwind data of {failures} of the executables could not be read in {} s, so their frames may end a stack", DEADLINE.as_secs()))
    }

    fn start_jobs(&mut self, executables: &mut Executables) {
        while self.jobs.len() < MAX_JOBS {
            let needed = self.needed.extract_if(|_| true).next();
            let Some(module) = needed.or_else(|| self.expected.pop_front()) else { return };
            let is_wanted = needed.is_some() || executables.open_files.get(module).is_some();
            if is_wanted && self.started.insert(module) {
                let file = executables.hold(module).map(|held| held.file.clone());
                self.blanks.extend(
                    (file.is_none() && executables[module].unread.is_none()).then_some(module),
                );
                let build = || {
                    file.map_or_else(Table::blank, |it| {
                        Table::compile(&it, hotwait_runtimes::runtime_code)
                    })
                };
                let job = self.jobs.spawn_blocking(|| files::with_timeout(DEADLINE, build));
                self.modules.insert(job.id(), module);
            }
        }
    }
}
