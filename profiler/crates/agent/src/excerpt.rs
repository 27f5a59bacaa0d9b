//! Writing events as a capture of their own, which defines only what they use.

use crate::glossary::Glossary;
use hotwait_capture::schema::{Chunk, Location, LocationKind, Symbol, Thread};
use rustc_hash::FxHashMap;

/// From the glossary's numbers to the capture's.
#[derive(Default)]
pub struct Excerpt {
    modules: FxHashMap<u32, u32>,
    cgroups: FxHashMap<u32, u32>,
    locations: FxHashMap<u32, u32>,
    stacks: FxHashMap<u32, u32>,
    threads: FxHashMap<u32, u32>,
    threads_defined: u32,
}

impl Excerpt {
    /// Renumbers the chunk's events, and gives it the definitions that are new.
    pub fn complete(&mut self, mut events: Chunk, glossary: &Glossary) -> Chunk {
        glossary.forgotten.iter().for_each(|number| _ = self.threads.remove(number));
        let mut writer = Writer { excerpt: self, glossary, chunk: Chunk::default() };
        for (number, known) in glossary
            .renamed
            .iter()
            .filter_map(|it| Some((*it, *writer.excerpt.locations.get(it)?)))
            .collect::<Vec<_>>()
        {
            writer.name(number, known);
        }
        for samples in &mut events.samples {
            samples.threads.iter_mut().for_each(|it| writer.thread(it));
            samples.stacks.iter_mut().for_each(|it| writer.stack(it));
        }
        for wait in &mut events.waits {
            writer.stack(&mut wait.stack);
            wait.waker.iter_mut().for_each(|it| writer.stack(&mut it.stack));
            wait.threads_mut().for_each(|it| writer.thread(it));
            wait.futex
                .iter_mut()
                .flat_map(|it| &mut it.variable)
                .for_each(|it| *it = writer.location(*it));
        }
        for run in &mut events.runs {
            writer.thread(&mut run.thread);
            writer.stack(&mut run.stack);
        }
        events.totals.iter_mut().for_each(|it| writer.thread(&mut it.thread));
        let Chunk {
            modules,
            cgroups,
            locations,
            symbols,
            stack_parents_back,
            stack_locations,
            threads,
            ..
        } = writer.chunk;
        Chunk {
            modules,
            cgroups,
            locations,
            symbols,
            stack_parents_back,
            stack_locations,
            threads,
            ..events
        }
    }
}

struct Writer<'a> {
    excerpt: &'a mut Excerpt,
    glossary: &'a Glossary,
    chunk: Chunk,
}

fn number_of(numbers: &mut FxHashMap<u32, u32>, key: u32, define: impl FnOnce()) -> u32 {
    let next = numbers.len() as u32;
    *numbers.entry(key).or_insert_with(|| {
        define();
        next
    })
}

impl Writer<'_> {
    fn thread(&mut self, number: &mut u32) {
        let Self { excerpt: Excerpt { threads, threads_defined, cgroups, .. }, glossary, chunk } =
            self;
        *number = *threads.entry(*number).or_insert_with(|| {
            let thread = glossary.threads.get(number).cloned().unwrap_or_default();
            let cgroup = thread.cgroup.map(|it| {
                number_of(cgroups, it, || chunk.cgroups.push(glossary.cgroups[it as usize].clone()))
            });
            chunk.threads.push(Thread { cgroup, ..thread });
            *threads_defined += 1;
            *threads_defined - 1
        });
    }

    fn stack(&mut self, number: &mut u32) {
        let (mut missing, mut known) = (Vec::new(), *number);
        while known != 0 && !self.excerpt.stacks.contains_key(&known) {
            missing.push(known);
            known = self.glossary.nodes[known as usize - 1].0;
        }
        *number = self.excerpt.stacks.get(&known).copied().unwrap_or(0);
        for stack in missing.into_iter().rev() {
            let (leaf, next) = (
                self.location(self.glossary.nodes[stack as usize - 1].1),
                self.excerpt.stacks.len() as u32 + 1,
            );
            self.chunk.stack_parents_back.push(next - *number);
            self.chunk.stack_locations.push(leaf);
            self.excerpt.stacks.insert(stack, next);
            *number = next;
        }
    }

    fn location(&mut self, number: u32) -> u32 {
        if let Some(known) = self.excerpt.locations.get(&number) {
            return *known;
        }
        let Self { excerpt, glossary, chunk } = self;
        let (location, next) =
            (&glossary.locations[number as usize].0, excerpt.locations.len() as u32);
        let is_in_file = matches!(location.kind(), LocationKind::Native | LocationKind::Variable);
        let define = || chunk.modules.push(glossary.modules[location.module as usize].clone());
        let module =
            if is_in_file { number_of(&mut excerpt.modules, location.module, define) } else { 0 };
        chunk.locations.push(Location { module, ..location.clone() });
        excerpt.locations.insert(number, next);
        self.name(number, next);
        next
    }

    fn name(&mut self, number: u32, location: u32) {
        self.chunk.symbols.extend(
            self.glossary.locations[number as usize].1.clone().map(|it| Symbol { location, ..it }),
        );
    }
}
