//! Keeping tables where the probes and the recorder both find them.

use super::tables::BuiltTable;
use crate::bpf::probes::TableMaps;
use hotwait_binary::unwind::table::Table;
use hotwait_common::frame::{CodeOffset, ModuleId};
use hotwait_common::table::{MAX_MODULES, MAX_RULES, ROW_BITS, Row, Rule, Span, bisect};
use range_alloc::RangeAllocator;
use rustc_hash::FxHashMap;
use std::ops::Range;

/// Beyond either of these, the tables that no process needs are evicted.
const KEPT_ROWS: u32 = 2 << 20;
const KEPT_TABLES: usize = 1024;
const ROWS_AT_ONCE: usize = 1 << 16;

enum StoredTable {
    InKernel(Span),
    /// It is being loaded, or there was no room. Stacks through this executable are finished from copies.
    InMemory(Vec<Row>),
}

struct Loading {
    module: ModuleId,
    range: Range<u32>,
    written: usize,
}

pub struct TableStore {
    /// `None` without live probes.
    maps: Option<TableMaps>,
    free: RangeAllocator<u32>,
    rows_used: u32,
    rules: Vec<Rule>,
    rule_numbers: FxHashMap<Rule, u32>,
    tables: FxHashMap<ModuleId, StoredTable>,
    loading: Vec<Loading>,
    /// The most tables that were left out of the kernel after an eviction.
    left_out: usize,
}

impl TableStore {
    pub fn new() -> Self {
        let (rules, rule_numbers, tables, loading) = Default::default();
        let free = RangeAllocator::new(0..1 << ROW_BITS);
        Self { maps: None, free, rows_used: 0, rules, rule_numbers, tables, loading, left_out: 0 }
    }

    pub fn publish_in(&mut self, maps: TableMaps) {
        self.maps = Some(maps);
    }

    /// Call [`Self::load_some`] after this, until it is done.
    pub fn add(&mut self, BuiltTable(module, Table { mut rows, rules }): BuiltTable) {
        let numbers: Vec<u32> = rules.into_iter().map(|rule| self.intern_rule(rule)).collect();
        rows.iter_mut().for_each(|row| row.rule = numbers[row.rule as usize]);
        log::debug!("executable {} has {} unwind rows", module.0, rows.len());
        self.insert(module, rows);
    }

    /// Waits until the probes can read all that has been added.
    pub fn wait_until_loaded(&mut self) {
        self.maps.iter_mut().for_each(|maps| maps.rows.settle());
    }

    /// Evicts the tables of the executables that are gone and, once there are many, of all that aren't
    /// mapped. Returns whose they were. No probe can be reading them, as no mapping has led there for
    /// some time.
    pub fn evict(
        &mut self,
        gone: Vec<ModuleId>,
        is_mapped: impl Fn(ModuleId) -> bool,
    ) -> Vec<ModuleId> {
        let is_crowded = self.rows_used > KEPT_ROWS
            || self.tables.len() > KEPT_TABLES
            || self.outside_kernel() > 0;
        let mut evicted = if is_crowded { self.tables.keys().copied().collect() } else { gone };
        evicted.retain(|module| !is_mapped(*module) && self.tables.contains_key(module));
        for module in &evicted {
            if let Some(StoredTable::InKernel(span)) = self.tables.remove(module)
                && let Some(maps) = &mut self.maps
            {
                maps.modules.write(module.0, &[Span::default()]);
                self.free.free_range(span.first..span.first + span.count);
                self.rows_used -= span.count;
            }
        }
        if !evicted.is_empty() {
            log::debug!("evicted {} unwind tables", evicted.len());
            let waiting: Vec<_> =
                self.tables.extract_if(|_, it| matches!(it, StoredTable::InMemory(_))).collect();
            for (module, table) in waiting {
                if let StoredTable::InMemory(rows) = table {
                    self.insert(module, rows);
                }
            }
            while self.load_some() {}
        }
        self.left_out = self.left_out.max(self.outside_kernel());
        evicted
    }

    pub fn rule(&self, module: ModuleId, offset: CodeOffset) -> Option<&Rule> {
        let row = match self.tables.get(&module)? {
            StoredTable::InKernel(span) => {
                let rows = &self.maps.as_ref()?.rows;
                rows.get(bisect(*span, ROW_BITS, |index| Some(rows.get(index)?.start <= offset))?)?
            }
            StoredTable::InMemory(rows) => {
                rows[..rows.partition_point(|row| row.start <= offset)].last()?
            }
        };
        self.rules.get(row.rule as usize)
    }

    pub fn take_warning(&mut self) -> Option<String> {
        let left_out = std::mem::take(&mut self.left_out);
        (left_out > 0).then(|| {
            format!(
                "{left_out} of the unwind tables did not fit in the kernel, so stacks through them were \
                 copied, which costs more: record fewer processes"
            )
        })
    }

    /// The recorder can use the rows at once, and the probes once they are loaded.
    fn insert(&mut self, module: ModuleId, rows: Vec<Row>) {
        let can_fit = self.maps.is_some()
            && rows.len() <= 1 << ROW_BITS
            && module.0 < MAX_MODULES
            && rows.iter().all(|row| row.rule < MAX_RULES);
        if let Some(Ok(range)) = can_fit.then(|| self.free.allocate_range(rows.len() as u32)) {
            self.loading.push(Loading { module, range, written: 0 });
        }
        self.tables.insert(module, StoredTable::InMemory(rows));
    }

    /// Takes a few milliseconds to give the probes some more rows. Returns whether any are left.
    pub fn load_some(&mut self) -> bool {
        let Some(Loading { module, range, written }) = self.loading.pop() else { return false };
        let Some(maps) = &mut self.maps else { return false };
        let rows = match self.tables.get(&module) {
            Some(StoredTable::InMemory(rows)) => rows.get(written..).unwrap_or_default(),
            _ => &[],
        };
        let (now, later) = rows.split_at(rows.len().min(ROWS_AT_ONCE));
        if now.is_empty() || maps.rows.write(range.start + written as u32, now).is_err() {
            self.free.free_range(range);
        } else if later.is_empty() {
            let span = Span { first: range.start, count: range.end - range.start };
            maps.modules.write(module.0, &[span]);
            self.rows_used += span.count;
            self.tables.insert(module, StoredTable::InKernel(span));
        } else {
            self.loading.push(Loading { module, range, written: written + now.len() });
        }
        !self.loading.is_empty()
    }

    fn outside_kernel(&self) -> usize {
        let in_memory = self.tables.values().filter(|it| matches!(it, StoredTable::InMemory(_)));
        if self.maps.is_some() { in_memory.count() } else { 0 }
    }

    fn intern_rule(&mut self, rule: Rule) -> u32 {
        *self.rule_numbers.entry(rule).or_insert_with(|| {
            let number = self.rules.len() as u32;
            self.rules.push(rule);
            if let Some(maps) = self.maps.as_mut().filter(|_| number < MAX_RULES) {
                maps.rules.write(number, &[rule]);
            }
            number
        })
    }
}
