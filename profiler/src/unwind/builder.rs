//! Building tables on worker threads.

use super::table::Table;
use crate::common::frame::ModuleId;
use crate::process::Executables;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::VecDeque;
use tokio::task::{Id, JoinSet};

/// Each holds its file open.
const MAX_JOBS: usize = 16;

pub struct Built(pub(super) ModuleId, pub(super) Table);

/// It can start work before the probes are loaded.
#[derive(Default)]
pub struct Builder {
    /// Those that have a table, or a job.
    started: FxHashSet<ModuleId>,
    /// A stack waits for each of these.
    needed: FxHashSet<ModuleId>,
    expected: VecDeque<ModuleId>,
    jobs: JoinSet<Table>,
    modules: FxHashMap<Id, ModuleId>,
}

impl Builder {
    /// Has the table built when there is time, unless its file has been let go by then.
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
    }

    /// The next table to be ready; `None` if there is no work left.
    pub async fn next(&mut self, executables: &mut Executables) -> Option<Built> {
        let done = self.jobs.join_next_with_id().await?;
        self.start_jobs(executables);
        let (job, table) = done.unwrap_or_else(|failure| (failure.id(), Table::blank()));
        Some(Built(self.modules.remove(&job)?, table))
    }

    fn start_jobs(&mut self, executables: &mut Executables) {
        while self.jobs.len() < MAX_JOBS {
            let needed = self.needed.extract_if(|_| true).next();
            let Some(module) = needed.or_else(|| self.expected.pop_front()) else { return };
            let is_wanted = needed.is_some() || executables.held.get(module).is_some();
            if is_wanted && self.started.insert(module) {
                let file = executables.hold(module).map(|held| held.file.clone());
                let job = self
                    .jobs
                    .spawn_blocking(|| file.map_or_else(Table::blank, |it| Table::compile(&it)));
                self.modules.insert(job.id(), module);
            }
        }
    }
}
