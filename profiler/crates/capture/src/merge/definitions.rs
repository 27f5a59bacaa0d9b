//! Giving the modules, locations, stacks and cgroups of several captures one set of numbers.
//!
//! An agent defines the same things in each file, and again within a file after it has forgotten them.
//! Those become one, as they would be in one recording.

use crate::capture::{Capture, StackNode};
use crate::ids::{LocationId, StackId};
use crate::schema::{Cgroup, Location, Module, SourceFrame, Symbol};
use rustc_hash::FxHashMap;

type ModuleKey = (Vec<u8>, Vec<u8>, u64, i64, bool);
/// With whether its address is exact, and with the names of code that no file backs.
type LocationKey = (Location, bool, Option<(Vec<SourceFrame>, bool)>);

#[derive(Default)]
pub struct Definitions {
    modules: FxHashMap<ModuleKey, u32>,
    locations: FxHashMap<LocationKey, u32>,
    stacks: FxHashMap<(StackId, LocationId), u32>,
    /// By host.
    cgroups: FxHashMap<(String, Cgroup), u32>,
}

/// The merged capture's numbers, by one capture's own.
pub struct Numbers {
    pub locations: Vec<u32>,
    pub stacks: Vec<u32>,
}

impl Definitions {
    /// Moves them into `whole`. The threads stay in `other`, with their cgroups' new numbers.
    pub fn take(&mut self, other: &mut Capture, whole: &mut Capture) -> Numbers {
        self.take_cgroups(other, whole);
        let modules = self.take_modules(other, whole);
        let locations = self.take_locations(other, &modules, whole);
        Numbers { stacks: self.take_stacks(other, &locations, whole), locations }
    }

    fn take_cgroups(&mut self, other: &mut Capture, whole: &mut Capture) {
        let number = |cgroup: Cgroup| {
            *self.cgroups.entry((other.recording.host.clone(), cgroup.clone())).or_insert_with(
                || {
                    whole.cgroups.push(cgroup);
                    whole.cgroups.len() as u32 - 1
                },
            )
        };
        let cgroups = Vec::from_iter(other.cgroups.drain(..).map(number));
        other
            .threads
            .iter_mut()
            .flat_map(|it| &mut it.cgroup)
            .for_each(|it| *it = cgroups[*it as usize]);
    }

    fn take_modules(&mut self, other: &mut Capture, whole: &mut Capture) -> Vec<u32> {
        let number = |module: Module| {
            let Module { path, build_id, bytes, modified_unix_ns, is_unread } = module.clone();
            let (bytes, modified) =
                if build_id.is_empty() { (bytes, modified_unix_ns) } else { (0, 0) };
            *self.modules.entry((path, build_id, bytes, modified, is_unread)).or_insert_with(|| {
                whole.modules.push(module);
                whole.modules.len() as u32 - 1
            })
        };
        let modules = Vec::from_iter(other.modules.drain(..).map(number));
        let searches = other.searches.drain();
        whole
            .searches
            .extend(searches.filter_map(|(at, it)| Some((*modules.get(at as usize)?, it))));
        modules
    }

    fn take_locations(
        &mut self,
        other: &Capture,
        modules: &[u32],
        whole: &mut Capture,
    ) -> Vec<u32> {
        let number = |(id, location): (u32, &Location)| {
            let (symbol, next) = (other.symbol(LocationId(id)), whole.locations.len() as u32);
            let mut location = location.clone();
            let is_in_file = location.is_in_file();
            if is_in_file {
                location.module = modules[location.module as usize];
            }
            let mut number = next;
            if other.recording.is_summed {
                let names =
                    symbol.filter(|_| !is_in_file).map(|it| (it.frames.clone(), it.is_interpreted));
                let key = (location.clone(), other.recording.has_addresses, names);
                number = *self.locations.entry(key).or_insert(next);
            }
            whole.locations.extend((number == next).then_some(location));
            let lacks_name = whole.symbol(LocationId(number)).is_none_or(|it| it.frames.is_empty());
            if let Some(symbol) = symbol.filter(|_| lacks_name) {
                whole.set_symbol(Symbol { location: number, ..symbol.clone() });
            }
            number
        };
        (0..).zip(&other.locations).map(number).collect()
    }

    fn take_stacks(
        &mut self,
        other: &mut Capture,
        locations: &[u32],
        whole: &mut Capture,
    ) -> Vec<u32> {
        let mut numbers = vec![StackId::EMPTY.0];
        for node in other.stacks.drain(..) {
            let callers = StackId(numbers[node.callers.index()]);
            let (leaf, next) =
                (LocationId(locations[node.leaf.index()]), whole.stacks.len() as u32 + 1);
            let number = match other.recording.is_summed {
                true => *self.stacks.entry((callers, leaf)).or_insert(next),
                false => next,
            };
            whole.stacks.extend((number == next).then_some(StackNode { callers, leaf, ..node }));
            numbers.push(number);
        }
        numbers
    }
}
