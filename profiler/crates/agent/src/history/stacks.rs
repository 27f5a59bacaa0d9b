//! A recording's modules, locations and stacks, each once, for as long as they may be needed.
//!
//! They keep the ids that the recorder first gave them. These maps are trees, as those take no more
//! memory than their entries need, however many have come and gone.

use hotwait_capture::schema::{Chunk, Location, LocationKind, Module, Symbol};
use hotwait_capture::{LocationId, StackId};
use hotwait_record::InUse;
use hotwait_text::counted;
use rustc_hash::FxHashSet;
use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};

/// The hash of a symbol and its module, which all addresses in one function share.
pub type SymbolKey = u64;

#[derive(Clone, Copy)]
pub struct Node {
    pub callers: StackId,
    pub leaf: LocationId,
    /// A hash of its functions, whatever their lines.
    pub shape: u32,
}

#[derive(Default)]
pub struct Stacks {
    pub modules: BTreeMap<u32, Module>,
    pub locations: BTreeMap<LocationId, (Location, Option<SymbolKey>)>,
    pub symbols: BTreeMap<SymbolKey, Symbol>,
    pub nodes: BTreeMap<StackId, Node>,
    /// The locations whose symbols came late, with the last chunk.
    pub resymbolized: Vec<LocationId>,
    /// The kernel's frames have no lines, so one location stands for a whole function there.
    kernel_functions: BTreeMap<u64, LocationId>,
    location_aliases: BTreeMap<LocationId, LocationId>,
    /// The recorder defines a stack again in each of its generations.
    stack_ids: BTreeMap<(StackId, LocationId), StackId>,
    stack_aliases: BTreeMap<StackId, StackId>,
    modules_defined: u32,
    locations_defined: u32,
    stacks_defined: u32,
    hasher: RandomState,
    missed: u64,
}

impl Stacks {
    /// Takes the chunk's modules, locations, symbols and stacks.
    pub fn add(&mut self, chunk: &mut Chunk) {
        for module in chunk.modules.drain(..) {
            self.modules.insert(self.modules_defined, module);
            self.modules_defined += 1;
        }
        let first_new = self.locations_defined;
        chunk.locations.drain(..).for_each(|location| self.add_location(location));
        let late = chunk.symbols.iter().filter(|it| it.location < first_new);
        self.resymbolized = late.map(Symbol::location_id).collect();
        chunk.symbols.drain(..).for_each(|symbol| self.add_symbol(symbol));
        let parents_back = std::mem::take(&mut chunk.stack_parents_back);
        for (back, leaf) in parents_back.into_iter().zip(chunk.stack_locations.drain(..)) {
            self.stacks_defined += 1;
            let callers = self.stack(StackId(self.stacks_defined - back));
            let leaf = self.location(LocationId(leaf));
            self.add_stack(StackId(self.stacks_defined), callers, leaf);
        }
    }

    pub fn stack(&mut self, recorded: StackId) -> StackId {
        let id = self.stack_aliases.get(&recorded).copied().unwrap_or(recorded);
        self.missed += u64::from(id != StackId::EMPTY && !self.nodes.contains_key(&id));
        id
    }

    pub fn location(&mut self, recorded: LocationId) -> LocationId {
        let id = self.location_aliases.get(&recorded).copied().unwrap_or(recorded);
        self.missed += u64::from(!self.locations.contains_key(&id));
        id
    }

    /// The recorder promises that this never happens.
    pub fn take_warning(&mut self) -> Option<String> {
        let missed = Some(std::mem::take(&mut self.missed)).filter(|it| *it > 0)?;
        Some(format!(
            "{} had been forgotten and lack their names, which is a bug in hotwait",
            counted(missed, "frame")
        ))
    }

    pub fn shape_of(&self, stack: StackId) -> u32 {
        self.nodes.get(&stack).map_or(0, |it| it.shape)
    }

    /// `held` has the agent's own ids.
    pub fn keep_only(&mut self, in_use: &InUse, held: &InUse) {
        self.stack_aliases.retain(|id, _| in_use.has_stack(*id));
        self.location_aliases.retain(|id, _| in_use.locations.contains(id));
        let mut stacks =
            FxHashSet::from_iter(self.stack_aliases.values().chain(&held.stacks).copied());
        let mut locations =
            FxHashSet::from_iter(self.location_aliases.values().chain(&held.locations).copied());
        // Callers have the lower ids.
        for (id, node) in self.nodes.iter().rev() {
            if in_use.has_stack(*id) || stacks.contains(id) {
                stacks.extend([*id, node.callers]);
                locations.insert(node.leaf);
            }
        }
        self.nodes.retain(|id, _| stacks.contains(id));
        self.stack_ids.retain(|_, id| stacks.contains(id));
        self.locations.retain(|id, _| locations.contains(id) || in_use.locations.contains(id));
        self.kernel_functions.retain(|_, id| self.locations.contains_key(id));
        let symbols = FxHashSet::from_iter(self.locations.values().filter_map(|it| it.1));
        self.symbols.retain(|key, _| symbols.contains(key));
        let in_files = self.locations.values().filter(|it| it.0.is_in_file());
        let modules = FxHashSet::from_iter(in_files.map(|it| it.0.module));
        self.modules
            .retain(|number, _| modules.contains(number) || in_use.modules.contains(number));
    }

    fn add_location(&mut self, mut location: Location) {
        let id = LocationId(self.locations_defined);
        self.locations_defined += 1;
        if location.kind() == LocationKind::Kernel {
            location.address = 0;
            let first = *self.kernel_functions.entry(self.hasher.hash_one(&location)).or_insert(id);
            if first != id {
                self.location_aliases.insert(id, first);
                return;
            }
        }
        self.locations.insert(id, (location, None));
    }

    fn add_symbol(&mut self, mut symbol: Symbol) {
        let Some((location, key)) = self.locations.get_mut(&symbol.location_id()) else { return };
        symbol.location = 0;
        // The recorder gives the symbol of one address to all in that function.
        if location.kind() == LocationKind::Native {
            symbol.frames.iter_mut().for_each(|frame| (frame.file, frame.line) = (Vec::new(), 0));
        }
        symbol.frames.shrink_to_fit();
        let hash = *key.insert(self.hasher.hash_one((location.module, &symbol)));
        self.symbols.entry(hash).or_insert(symbol);
    }

    fn add_stack(&mut self, id: StackId, callers: StackId, leaf: LocationId) {
        let first = *self.stack_ids.entry((callers, leaf)).or_insert(id);
        if first != id {
            self.stack_aliases.insert(id, first);
            return;
        }
        let symbol = self.locations.get(&leaf).and_then(|it| self.symbols.get(it.1.as_ref()?));
        let function = symbol.and_then(|it| it.frames.first()).map(|it| &it.name).ok_or(leaf);
        let shape = self.hasher.hash_one((self.shape_of(callers), function)) as u32;
        self.nodes.insert(id, Node { callers, leaf, shape });
    }
}
