//! The executable ranges of one address space at one moment.

use super::executable::Executables;
use super::program::{ExecId, Program};
use hotwait_common::frame::{ModuleId, ProcessAddress};
use hotwait_common::table::Mapping;
use hotwait_sys::region::Region;
use rangemap::RangeSet;
use rpds::RedBlackTreeMap;
use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

/// Unmapping goes unseen, but no code runs there afterwards.
///
/// There is one of these for each change, so a clone shares all that it holds.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    /// Those of files, and the kernel's own pages. By their starts, and free of overlaps.
    mappings: RedBlackTreeMap<ProcessAddress, Mapping>,
    /// Where code without a file has been at any time since the `exec`, in any fork.
    anonymous: Rc<RefCell<RangeSet<u64>>>,
    pub program: Program,
}

impl Layout {
    pub fn after(exec_id: ExecId) -> Self {
        Self { program: Program::after(exec_id), ..Self::default() }
    }

    /// `tid` is a thread that has the region mapped. Returns the region's executable.
    pub fn map(&mut self, tid: u32, region: &Region, executables: &mut Executables) -> ModuleId {
        let mapping = executables.place(tid, region);
        if mapping.module != ModuleId::ANONYMOUS {
            self.add_file(mapping, executables);
        } else if region.is_kernel_mapping() {
            self.insert(mapping);
        } else if !region.addresses.is_empty() {
            self.program.note_anonymous(region);
            self.clear(region.addresses.clone());
            self.anonymous.borrow_mut().insert(region.addresses.clone());
        }
        mapping.module
    }

    pub fn add_file(&mut self, mapping: Mapping, executables: &Executables) {
        self.program.note_file(&mapping, executables);
        self.insert(mapping);
    }

    /// In the order of their addresses.
    pub fn mappings(&self) -> impl ExactSizeIterator<Item = &Mapping> {
        self.mappings.values()
    }

    /// The last mapping that starts at or before the address.
    pub fn near(&self, address: ProcessAddress) -> Option<&Mapping> {
        self.mappings.range(..=address).next_back().map(|(_, mapping)| mapping)
    }

    pub fn has_code_at(&self, address: ProcessAddress) -> bool {
        self.near(address).is_some_and(|mapping| address < mapping.end)
            || self.anonymous.borrow().contains(&address.0)
    }

    /// The mappings that reach into these addresses, whole.
    pub fn overlapping(&self, addresses: Range<u64>) -> impl Iterator<Item = &Mapping> {
        let before_end = self.mappings.range(..ProcessAddress(addresses.end)).rev();
        before_end.map(|(_, mapping)| mapping).take_while(move |it| it.end.0 > addresses.start)
    }

    /// The parts of a mapping in whose place there is code without a file.
    pub fn anonymous_parts(&self, mapping: Mapping) -> Vec<Mapping> {
        let (anonymous, addresses) = (self.anonymous.borrow(), mapping.start.0..mapping.end.0);
        anonymous.overlapping(&addresses).filter_map(|it| part_of(mapping, it.clone())).collect()
    }

    /// Whether all of the other's mappings are here too, in the same places.
    pub fn includes(&self, other: &Self) -> bool {
        other.mappings().all(|theirs| self.holding(theirs).is_some())
    }

    /// Whether this can be the earlier one's address space. An `exec` moves nearly everything, while a
    /// program unloads only some of its libraries.
    pub fn continues(&self, earlier: &Self) -> bool {
        let kept = earlier.mappings().filter(|theirs| self.holding(theirs).is_some()).count();
        2 * kept > earlier.mappings.size() || earlier.mappings.is_empty()
    }

    /// Whether nothing has changed since the other was cloned to make this.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.mappings.ptr_eq(&other.mappings) && self.program == other.program
    }

    /// For a layout that was read anew from the address space of an earlier one.
    pub fn inherit_from(&mut self, earlier: &Self) {
        self.program.exec_id = earlier.program.exec_id;
        let found = std::mem::replace(&mut self.anonymous, Rc::clone(&earlier.anonymous));
        self.anonymous.borrow_mut().extend(found.take());
    }

    /// The mapping that has the same code as this one at its start.
    fn holding(&self, theirs: &Mapping) -> Option<&Mapping> {
        let place = |it: &Mapping| (it.module, it.offset_of(theirs.start));
        self.near(theirs.start)
            .filter(|ours| theirs.start < ours.end && place(ours) == place(theirs))
    }

    /// Replaces whatever lay in the new mapping's range, as `mmap` does.
    fn insert(&mut self, new: Mapping) {
        if new.start < new.end && self.holding(&new).is_none_or(|old| old.end < new.end) {
            self.clear(new.start.0..new.end.0);
            self.mappings.insert_mut(new.start, new);
        }
    }

    fn clear(&mut self, addresses: Range<u64>) {
        for old in self.overlapping(addresses.clone()).copied().collect::<Vec<_>>() {
            self.mappings.remove_mut(&old.start);
            let outside = [0..addresses.start, addresses.end..u64::MAX];
            for rest in outside.into_iter().filter_map(|it| part_of(old, it)) {
                self.mappings.insert_mut(rest.start, rest);
            }
        }
    }
}

/// What a mapping has of these addresses.
pub fn part_of(mapping: Mapping, addresses: Range<u64>) -> Option<Mapping> {
    let start = mapping.start.max(ProcessAddress(addresses.start));
    let end = mapping.end.min(ProcessAddress(addresses.end));
    (start < end).then(|| Mapping {
        start,
        end,
        offset_at_start: mapping.offset_of(start).0,
        ..mapping
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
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
