//! A recording's stacks at a coarser resolution: a frame is a whole function, so that many of the
//! recorder's stacks become one.

use hotwait_capture::schema::{Chunk, Location, LocationKind, Module, SourceFrame, Symbol};
use hotwait_capture::{LocationId, StackId, StackTree};
use rustc_hash::FxHashMap;
use std::hash::{BuildHasher, RandomState};

#[derive(PartialEq, Hash)]
enum Function<'a> {
    Kernel(&'a Location),
    Native { module: u32, start: Option<u64>, frames: &'a [SourceFrame] },
    Managed { is_interpreted: bool, frames: &'a [SourceFrame] },
}

/// Its ids are its own. Modules keep the recorder's.
#[derive(Default)]
pub struct Stacks {
    pub modules: Vec<Module>,
    pub locations: Vec<(Location, Option<Symbol>)>,
    pub tree: StackTree,
    /// The locations whose symbols came late, with the last chunk.
    pub resymbolized: Vec<LocationId>,
    /// By the recorder's ids.
    of_locations: Vec<LocationId>,
    of_stacks: Vec<StackId>,
    /// By the hash of each, which spares a second copy of its names.
    functions: FxHashMap<u64, LocationId>,
    hasher: RandomState,
}

impl Stacks {
    /// Takes the chunk's modules, locations and stacks.
    pub fn add(&mut self, chunk: &mut Chunk) {
        self.modules.append(&mut chunk.modules);
        let mut symbols: FxHashMap<u32, Symbol> =
            chunk.symbols.drain(..).map(|it| (it.location, it)).collect();
        for location in chunk.locations.drain(..) {
            let id = self.add_location(location, symbols.remove(&(self.of_locations.len() as u32)));
            self.of_locations.push(id);
        }
        self.resymbolized.clear();
        for (location, symbol) in symbols {
            let id = self.location(LocationId(location));
            self.locations[id.index()].1 = Some(symbol);
            self.resymbolized.push(id);
        }
        let parents_back = std::mem::take(&mut chunk.stack_parents_back);
        for (back, leaf) in parents_back.into_iter().zip(chunk.stack_locations.drain(..)) {
            let callers = self.stack(StackId(self.of_stacks.len() as u32 + 1 - back));
            let (id, _) = self.tree.insert(callers, self.location(LocationId(leaf)));
            self.of_stacks.push(id);
        }
    }

    pub fn stack(&self, recorded: StackId) -> StackId {
        recorded.index().checked_sub(1).map_or(StackId::EMPTY, |index| self.of_stacks[index])
    }

    pub fn location(&self, recorded: LocationId) -> LocationId {
        self.of_locations[recorded.index()]
    }

    fn add_location(&mut self, mut location: Location, mut symbol: Option<Symbol>) -> LocationId {
        if location.kind() == LocationKind::Kernel {
            location.address = 0;
        } else if let Some(symbol) = &mut symbol
            && (location.kind() == LocationKind::Native || symbol.is_shown_by_name)
        {
            symbol.frames.iter_mut().for_each(|frame| (frame.file, frame.line) = (Vec::new(), 0));
            symbol.frames.shrink_to_fit();
            location.address = symbol.function_start.unwrap_or(location.address);
        }
        let (entry, next) = ((location, symbol), LocationId(self.locations.len() as u32));
        if let Some(function) = function_of(&entry) {
            let id = *self.functions.entry(self.hasher.hash_one(&function)).or_insert(next);
            if self.locations.get(id.index()).and_then(function_of) == Some(function) {
                return id;
            }
        }
        self.locations.push(entry);
        next
    }
}

/// What the locations of one function share; `None` where that function is not known.
fn function_of((location, symbol): &(Location, Option<Symbol>)) -> Option<Function<'_>> {
    match (location.kind(), symbol) {
        (LocationKind::Kernel, _) => Some(Function::Kernel(location)),
        (LocationKind::Native, Some(Symbol { function_start, frames, .. }))
            if function_start.is_some() || !frames.is_empty() =>
        {
            Some(Function::Native { module: location.module, start: *function_start, frames })
        }
        (
            LocationKind::Jit,
            Some(Symbol { is_shown_by_name: true, is_interpreted, frames, .. }),
        ) => Some(Function::Managed { is_interpreted: *is_interpreted, frames }),
        _ => None,
    }
}
