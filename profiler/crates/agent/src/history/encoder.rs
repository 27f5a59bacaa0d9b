//! Writing events as a capture of their own, which defines only what they use.

use super::definitions::Definitions;
use super::ids::IdMap;
use hotwait_capture::schema::{Chunk, Location, LocationKind, Thread};
use hotwait_capture::{Interner, LocationId, StackId, ThreadId};
use rustc_hash::FxHashMap;

/// Each map leads from the agent's ids to the capture's.
#[derive(Default)]
pub struct Encoder {
    interner: Interner,
    modules: FxHashMap<u32, u32>,
    cgroups: FxHashMap<u32, u32>,
    locations: FxHashMap<LocationId, LocationId>,
    stacks: FxHashMap<StackId, StackId>,
    threads: FxHashMap<ThreadId, ThreadId>,
}

impl Encoder {
    /// Gives the events the capture's ids, and adds the definitions that are new.
    pub fn encode(&mut self, mut events: Chunk, definitions: &Definitions) -> Chunk {
        definitions.threads.forgotten.iter().for_each(|id| _ = self.threads.remove(id));
        for id in &definitions.stacks.resymbolized {
            self.copy_symbol(*id, definitions);
        }
        Copier { encoder: self, definitions }.apply(&mut events);
        // `stacks` has them by a cheaper key.
        self.interner.rotate_stacks();
        let new = self.interner.take_chunk();
        Chunk {
            modules: new.modules,
            cgroups: new.cgroups,
            locations: new.locations,
            symbols: new.symbols,
            stack_parents_back: new.stack_parents_back,
            stack_locations: new.stack_locations,
            threads: new.threads,
            ..events
        }
    }

    /// Only for a location that the capture has.
    fn copy_symbol(&mut self, id: LocationId, definitions: &Definitions) {
        let symbol = &definitions.stacks.locations[id.index()].1;
        if let Some((location, symbol)) = self.locations.get(&id).zip(symbol.as_ref()) {
            self.interner.set_symbol(*location, symbol.clone());
        }
    }
}

/// Copies each definition into the capture the first time that an event uses it.
struct Copier<'a> {
    encoder: &'a mut Encoder,
    definitions: &'a Definitions,
}

impl IdMap for Copier<'_> {
    fn thread(&mut self, id: ThreadId) -> ThreadId {
        let (Encoder { interner, threads, cgroups, .. }, from) =
            (&mut *self.encoder, &self.definitions.threads);
        *threads.entry(id).or_insert_with(|| {
            let thread = from.all.get(&id).cloned().unwrap_or_default();
            let cgroup = thread.cgroup.map(|it| {
                let define = || interner.define_cgroup(from.cgroups[it as usize].clone());
                *cgroups.entry(it).or_insert_with(define)
            });
            interner.define_thread(Thread { cgroup, ..thread })
        })
    }

    fn stack(&mut self, id: StackId) -> StackId {
        let (mut missing, mut known) = (Vec::new(), id);
        while !self.encoder.stacks.contains_key(&known)
            && let Some((callers, leaf)) = self.definitions.stacks.tree.get(known)
        {
            missing.push((known, leaf));
            known = callers;
        }
        let mut copy = self.encoder.stacks.get(&known).copied().unwrap_or(StackId::EMPTY);
        for (stack, leaf) in missing.into_iter().rev() {
            let leaf = self.location(leaf);
            copy = self.encoder.interner.call(copy, leaf);
            self.encoder.stacks.insert(stack, copy);
        }
        copy
    }

    fn location(&mut self, id: LocationId) -> LocationId {
        let (Encoder { interner, modules, locations, .. }, from) =
            (&mut *self.encoder, &self.definitions.stacks);
        if let Some(known) = locations.get(&id) {
            return *known;
        }
        let location = &from.locations[id.index()].0;
        let module = match location.kind() {
            LocationKind::Native | LocationKind::Variable => {
                let module = &from.modules[location.module as usize];
                let define = || interner.define_module(module.clone());
                *modules.entry(location.module).or_insert_with(define)
            }
            _ => 0,
        };
        let copy = interner.define_location(Location { module, ..location.clone() });
        locations.insert(id, copy);
        self.encoder.copy_symbol(id, self.definitions);
        copy
    }
}
