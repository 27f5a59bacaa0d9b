//! Writing a capture's definitions. An id is a definition's position in the file, so whatever writes
//! chunks gets its ids here, and the definitions go out with the next chunk.

use crate::ids::{LocationId, StackId, ThreadId};
use crate::schema::{Cgroup, Chunk, Location, LocationKind, Module, SourceFrame, Symbol, Thread};
use crate::stack_tree::StackTree;
use rustc_hash::FxHashMap;

/// The `define_` methods always give a new id: they are for callers that remember ids by a cheaper
/// key of their own. The others give equal values one id.
#[derive(Default)]
pub struct Interner {
    /// The next chunk, to which callers add their events.
    pub chunk: Chunk,
    modules: u32,
    cgroups: u32,
    threads: u32,
    locations: u32,
    location_ids: FxHashMap<Location, LocationId>,
    /// By the frame, and whether it is interpreted.
    function_ids: FxHashMap<(SourceFrame, bool), LocationId>,
    stacks: StackTree,
}

fn define<T>(pending: &mut Vec<T>, count: &mut u32, value: T) -> u32 {
    pending.push(value);
    *count += 1;
    *count - 1
}

impl Interner {
    pub fn take_chunk(&mut self) -> Chunk {
        std::mem::take(&mut self.chunk)
    }

    pub fn define_module(&mut self, module: Module) -> u32 {
        define(&mut self.chunk.modules, &mut self.modules, module)
    }

    pub fn define_cgroup(&mut self, cgroup: Cgroup) -> u32 {
        define(&mut self.chunk.cgroups, &mut self.cgroups, cgroup)
    }

    pub fn define_thread(&mut self, thread: Thread) -> ThreadId {
        ThreadId(define(&mut self.chunk.threads, &mut self.threads, thread))
    }

    pub fn define_location(&mut self, location: Location) -> LocationId {
        LocationId(define(&mut self.chunk.locations, &mut self.locations, location))
    }

    pub fn location(&mut self, location: Location) -> LocationId {
        self.location_ids.get(&location).copied().unwrap_or_else(|| {
            let id = self.define_location(location.clone());
            self.location_ids.insert(location, id);
            id
        })
    }

    /// A function, or one of its lines, that no file backs.
    pub fn function(&mut self, frame: SourceFrame, is_interpreted: bool) -> LocationId {
        let key = (frame, is_interpreted);
        self.function_ids.get(&key).copied().unwrap_or_else(|| {
            let kind = LocationKind::Jit.into();
            let id = self.define_location(Location { kind, ..Location::default() });
            let frames = vec![key.0.clone()];
            self.set_symbol(id, Symbol { frames, is_interpreted, ..Symbol::default() });
            self.function_ids.insert(key, id);
            id
        })
    }

    /// It replaces any earlier one.
    pub fn set_symbol(&mut self, location: LocationId, symbol: Symbol) {
        self.chunk.symbols.push(Symbol { location: location.0, ..symbol });
    }

    pub fn stack(&mut self, root_first: impl IntoIterator<Item = LocationId>) -> StackId {
        root_first.into_iter().fold(StackId::EMPTY, |callers, leaf| self.call(callers, leaf))
    }

    /// The stack of `leaf` called from `callers`.
    pub fn call(&mut self, callers: StackId, leaf: LocationId) -> StackId {
        let (id, is_new) = self.stacks.insert(callers, leaf);
        if is_new {
            self.chunk.stack_parents_back.push(id.0 - callers.0);
            self.chunk.stack_locations.push(leaf.0);
        }
        id
    }

    pub fn stacks(&self) -> &StackTree {
        &self.stacks
    }

    /// See [`StackTree::rotate`].
    pub fn rotate_stacks(&mut self) {
        self.stacks.rotate();
    }

    /// Those that are forgotten get new ids if they come again.
    pub fn retain_locations(&mut self, is_kept: impl Fn(LocationId) -> bool) {
        self.location_ids.retain(|_, id| is_kept(*id));
        self.function_ids.retain(|_, id| is_kept(*id));
    }

    pub fn thread_count(&self) -> u32 {
        self.threads
    }

    pub fn location_count(&self) -> u32 {
        self.locations
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stack_outlives_one_rotation_and_ids_go_on() {
        let mut interner = Interner::default();
        let locations = |interner: &Interner, stack| {
            interner.stacks().locations(stack).map(|it| it.0).collect::<Vec<_>>()
        };
        let first = interner.stack([7, 8].map(LocationId));
        assert_eq!(interner.stack([7, 8].map(LocationId)), first);
        interner.rotate_stacks();
        let second = interner.stack([7, 9].map(LocationId));
        assert_eq!((locations(&interner, first), second), (vec![8, 7], StackId(4)));
        interner.rotate_stacks();
        assert_eq!([first, second].map(|it| locations(&interner, it)), [vec![], vec![9, 7]]);
        assert_eq!(interner.chunk.stack_parents_back, [1, 1, 3, 1]);
    }

    #[test]
    fn a_definition_goes_out_once_and_keeps_its_id_in_later_chunks() {
        let mut interner = Interner::default();
        let at = |address| Location { address, ..Location::default() };
        let frame = || SourceFrame { name: "main".into(), ..SourceFrame::default() };
        let first = [interner.location(at(1)), interner.function(frame(), true)];
        let chunk = interner.take_chunk();
        assert_eq!((chunk.locations.len(), chunk.symbols[0].location), (2, first[1].0));
        assert_eq!([interner.location(at(1)), interner.function(frame(), true)], first);
        assert_eq!(interner.location(at(2)), LocationId(2));
        assert_eq!(interner.take_chunk().locations, [at(2)]);
    }
}
