//! The executable ranges of one address space at one moment.

use super::{Birth, Executables, Program, Region};
use crate::common::frame::{ModuleId, ProcessAddress};
use crate::common::table::Mapping;

/// Sorted, and free of overlaps. Unmapping goes unseen, but no code runs there afterwards.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Layout {
    mappings: Vec<Mapping>,
    pub program: Program,
}

impl Layout {
    pub fn born(birth: Birth) -> Self {
        Self { mappings: Vec::new(), program: Program { birth, ..Program::default() } }
    }

    /// `tid` is a thread that has the region mapped.
    pub fn map(&mut self, tid: u32, region: &Region, executables: &mut Executables) {
        let mapping = executables.place(tid, region);
        self.program.note(region, &mapping, executables);
        self.insert(mapping);
    }

    pub fn mappings(&self) -> &[Mapping] {
        &self.mappings
    }

    /// The last mapping that starts at or before the address.
    pub fn near(&self, address: ProcessAddress) -> Option<&Mapping> {
        self.mappings[..self.mappings.partition_point(|mapping| mapping.start <= address)].last()
    }

    /// Whether all of the other's code is here too, in the same places.
    pub fn includes(&self, other: &Self) -> bool {
        let place = |mapping: &Mapping, address| {
            (mapping.module != ModuleId::ANONYMOUS)
                .then(|| (mapping.module, mapping.offset_of(address)))
        };
        other.mappings.iter().all(|theirs| {
            let ours = self.near(theirs.start).filter(|ours| theirs.start < ours.end);
            ours.is_some_and(|ours| place(ours, theirs.start) == place(theirs, theirs.start))
        })
    }

    /// Replaces whatever lay in the new mapping's range, as `mmap` does.
    fn insert(&mut self, new: Mapping) {
        if new.start >= new.end {
            return;
        }
        let first = self.mappings.partition_point(|old| old.end <= new.start);
        let last = self.mappings.partition_point(|old| old.start < new.end);
        let covered = &self.mappings[first..last];
        let before = covered.first().filter(|old| old.start < new.start);
        let before = before.map(|old| Mapping { end: new.start, ..*old });
        let after = covered.last().filter(|old| old.end > new.end).map(|old| Mapping {
            start: new.end,
            offset_at_start: old.offset_of(new.end).0,
            ..*old
        });
        self.mappings.splice(first..last, [before, Some(new), after].into_iter().flatten());
        // A JIT's many small ranges would otherwise outgrow what the probes can search.
        self.mappings.dedup_by(|next, kept| {
            let are_anonymous = [kept.module, next.module] == [ModuleId::ANONYMOUS; 2];
            let joins = are_anonymous && kept.end == next.start;
            if joins {
                kept.end = next.end;
            }
            joins
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn each_address_belongs_to_the_last_mapping_over_it(
            ranges in prop::collection::vec((0u64..60, 0u64..20, 0u32..1000), 0..12),
        ) {
            let mappings: Vec<Mapping> = (0..).zip(ranges).map(|(module, (start, length, offset))| Mapping {
                start: ProcessAddress(start),
                end: ProcessAddress(start + length),
                offset_at_start: offset,
                module: ModuleId(module),
            }).collect();
            let mut layout = Layout::default();
            mappings.iter().for_each(|mapping| layout.insert(*mapping));
            for address in (0..80).map(ProcessAddress) {
                let holds = |mapping: &&Mapping| (mapping.start..mapping.end).contains(&address);
                let place = |mapping: &Mapping| (mapping.module, mapping.offset_of(address));
                let expected = mappings.iter().rfind(holds).map(place);
                prop_assert_eq!(layout.near(address).filter(holds).map(place), expected);
            }
        }
    }
}
