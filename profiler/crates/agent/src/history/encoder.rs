//! Writing events as a capture of their own, which defines only what they use.

use super::definitions::Definitions;
use super::ids::IdMap;
use super::stacks::SymbolKey;
use hotwait_capture::schema::{Chunk, Location, LocationKind, Thread};
use hotwait_capture::{Interner, LocationId, StackId, ThreadId};
use std::collections::BTreeMap;

/// Each map leads from the agent's ids to the capture's.
#[derive(Default)]
pub struct Encoder {
    /// `Some` where all addresses in a native function become one location.
    functions: Option<BTreeMap<SymbolKey, LocationId>>,
    interner: Interner,
    modules: BTreeMap<u32, u32>,
    cgroups: BTreeMap<u32, u32>,
    locations: BTreeMap<LocationId, LocationId>,
    stacks: BTreeMap<StackId, StackId>,
    threads: BTreeMap<ThreadId, ThreadId>,
}

impl Encoder {
    pub fn of_whole_functions() -> Self {
        Self { functions: Some(BTreeMap::new()), ..Self::default() }
    }

    /// Gives the events the capture's ids, and adds the definitions that are new.
    pub fn encode(&mut self, mut events: Chunk, definitions: &Definitions) -> Chunk {
        self.threads.retain(|id, _| definitions.threads.all.contains_key(id));
        for id in &definitions.stacks.resymbolized {
            let key = definitions.stacks.locations.get(id).and_then(|it| it.1);
            let symbol = key.and_then(|key| definitions.stacks.symbols.get(&key));
            if let Some((location, symbol)) = self.locations.get(id).zip(symbol) {
                self.interner.set_symbol(*location, symbol.clone());
            }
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

    /// Forgets what they have forgotten.
    pub fn keep_only(&mut self, Definitions { stacks, threads }: &Definitions) {
        self.modules.retain(|id, _| stacks.modules.contains_key(id));
        self.cgroups.retain(|id, _| threads.cgroups.contains_key(id));
        self.locations.retain(|id, _| stacks.locations.contains_key(id));
        self.stacks.retain(|id, _| stacks.nodes.contains_key(id));
    }
}

/// Copies each definition into the capture the first time that an event uses it.
struct Copier<'a> {
    encoder: &'a mut Encoder,
    definitions: &'a Definitions,
}

impl Copier<'_> {
    fn module(&mut self, number: u32) -> u32 {
        let (Encoder { interner, modules, .. }, from) =
            (&mut *self.encoder, &self.definitions.stacks);
        let module = || from.modules.get(&number).cloned().unwrap_or_default();
        *modules.entry(number).or_insert_with(|| interner.define_module(module()))
    }

    fn define_location(&mut self, id: LocationId) -> LocationId {
        let from = &self.definitions.stacks;
        let nameless = (Location { kind: LocationKind::Jit.into(), ..Location::default() }, None);
        let (mut location, key) = from.locations.get(&id).cloned().unwrap_or(nameless);
        if location.is_in_file() {
            location.module = self.module(location.module);
        }
        let Encoder { interner, functions, .. } = &mut *self.encoder;
        let symbol = key.and_then(|key| from.symbols.get(&key));
        let mut define = |location| {
            let id = interner.define_location(location);
            symbol.into_iter().for_each(|it| interner.set_symbol(id, it.clone()));
            id
        };
        let function = symbol.filter(|it| {
            location.kind() == LocationKind::Native
                && (it.function_start.is_some() || !it.frames.is_empty())
        });
        match (functions, key.zip(function)) {
            (Some(functions), Some((key, function))) => {
                let address = function.function_start.unwrap_or(location.address);
                *functions.entry(key).or_insert_with(|| define(Location { address, ..location }))
            }
            _ => define(location),
        }
    }
}

impl IdMap for Copier<'_> {
    fn thread(&mut self, id: ThreadId) -> ThreadId {
        let (Encoder { interner, threads, cgroups, .. }, from) =
            (&mut *self.encoder, &self.definitions.threads);
        *threads.entry(id).or_insert_with(|| {
            let thread = from.all.get(&id).cloned().unwrap_or_default();
            let cgroup = thread.cgroup.and_then(|it| {
                let cgroup = from.cgroups.get(&it)?;
                Some(*cgroups.entry(it).or_insert_with(|| interner.define_cgroup(cgroup.clone())))
            });
            interner.define_thread(Thread { cgroup, ..thread })
        })
    }

    fn stack(&mut self, id: StackId) -> StackId {
        let (mut missing, mut known) = (Vec::new(), id);
        while !self.encoder.stacks.contains_key(&known)
            && let Some(node) = self.definitions.stacks.nodes.get(&known)
        {
            missing.push((known, node.leaf));
            known = node.callers;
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
        self.encoder.locations.get(&id).copied().unwrap_or_else(|| {
            let copy = self.define_location(id);
            self.encoder.locations.insert(id, copy);
            copy
        })
    }
}
