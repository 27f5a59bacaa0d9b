//! Building tables on worker threads, and keeping them where the probes and the recorder both
//! find them.

use super::table::Table;
use crate::common::frame::{CodeOffset, ModuleId};
use crate::common::table::{MAX_MODULES, MAX_RULES, ROW_BITS, Row, Rule, Span};
use crate::kernel::probes::TableMaps;
use crate::process::Executables;
use rustc_hash::{FxHashMap, FxHashSet};
use tokio::task::{Id, JoinSet};

/// The tables that have been asked for. It can start work before the probes are loaded.
#[derive(Default)]
pub struct Builder {
    asked: FxHashSet<ModuleId>,
    jobs: JoinSet<Table>,
    modules: FxHashMap<Id, ModuleId>,
}

pub struct Built(ModuleId, Table);

impl Builder {
    pub fn ask(&mut self, module: ModuleId, executables: &Executables) {
        if self.asked.insert(module) {
            let file = executables[module].file.clone();
            let job = self
                .jobs
                .spawn_blocking(|| file.map_or_else(Table::blank, |it| Table::compile(&it)));
            self.modules.insert(job.id(), module);
        }
    }

    /// The next table to be ready; `None` if there is no work left.
    pub async fn next(&mut self) -> Option<Built> {
        let done = self.jobs.join_next_with_id().await?;
        let (job, table) = done.unwrap_or_else(|failure| (failure.id(), Table::blank()));
        Some(Built(self.modules.remove(&job)?, table))
    }
}

enum Place {
    Kernel(Span),
    /// There was no room, so stacks through this executable are finished from copies.
    Here(Vec<Row>),
}

pub struct Store {
    maps: TableMaps,
    rows_used: u32,
    rules: Vec<Rule>,
    rule_numbers: FxHashMap<Rule, u32>,
    places: FxHashMap<ModuleId, Place>,
}

impl Store {
    pub fn new(maps: TableMaps) -> Self {
        let (rules, rule_numbers, places) = Default::default();
        Self { maps, rows_used: 0, rules, rule_numbers, places }
    }

    pub fn add(&mut self, Built(module, Table { mut rows, rules }): Built) {
        let numbers: Vec<u32> = rules.into_iter().map(|rule| self.number(rule)).collect();
        rows.iter_mut().for_each(|row| row.rule = numbers[row.rule as usize]);
        let room = (self.maps.rows.capacity() - self.rows_used).min(1 << ROW_BITS);
        let fits = rows.len() <= room as usize
            && module.0 < MAX_MODULES
            && numbers.iter().all(|number| *number < MAX_RULES);
        log::debug!("executable {} has {} unwind rows; they fit: {fits}", module.0, rows.len());
        let place = if fits {
            let span = Span { first: self.rows_used, count: rows.len() as u32 };
            self.maps.rows.write(span.first, &rows);
            self.maps.modules.write(module.0, &[span]);
            self.rows_used += span.count;
            Place::Kernel(span)
        } else {
            Place::Here(rows)
        };
        self.places.insert(module, place);
    }

    pub fn rule(&self, module: ModuleId, offset: CodeOffset) -> Option<&Rule> {
        let rows = match self.places.get(&module)? {
            Place::Kernel(span) => {
                &self.maps.rows.entries()[span.first as usize..][..span.count as usize]
            }
            Place::Here(rows) => rows,
        };
        let row = rows[..rows.partition_point(|row| row.start <= offset)].last()?;
        self.rules.get(row.rule as usize)
    }

    pub fn warning(&self) -> Option<String> {
        let left_out = self.places.values().filter(|place| matches!(place, Place::Here(_))).count();
        (left_out > 0).then(|| {
            format!(
                "{left_out} of the unwind tables did not fit in the kernel, so stacks through them \
                 were copied, which costs more: record fewer processes"
            )
        })
    }

    fn number(&mut self, rule: Rule) -> u32 {
        *self.rule_numbers.entry(rule).or_insert_with(|| {
            let number = self.rules.len() as u32;
            self.rules.push(rule);
            if number < MAX_RULES {
                self.maps.rules.write(number, &[rule]);
            }
            number
        })
    }
}
