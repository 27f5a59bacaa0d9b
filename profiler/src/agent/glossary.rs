//! A recording's definitions, made coarser: a frame is a function, and threads that lived within one
//! interval are one with the others of their name. The rest of the agent uses these numbers.

use crate::capture::schema::{
    Cgroup, Chunk, Location, LocationKind, Module, SourceFrame, Symbol, Thread, ThreadState,
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::VecDeque;

/// An event can name a thread for this many intervals after its end.
const INTERVALS_AFTER_END: usize = 2;
const BRIEF_THREADS: &[u8] = b" [short-lived]";
const FORGOTTEN: &[u8] = b"[ended]";

/// A tid and a serial number.
pub type Identity = (u32, u64);
/// A pid, or 0 for any; a process's name; a cgroup.
type Family = (u32, Vec<u8>, Option<u32>);

#[derive(Default)]
pub struct Glossary {
    pub modules: Vec<Module>,
    pub cgroups: Vec<Cgroup>,
    pub locations: Vec<(Location, Option<Symbol>)>,
    /// Each stack's parent and leaf. They count from 1.
    pub nodes: Vec<(u32, u32)>,
    /// The recorder's keep their numbers, and groups count down from the top.
    pub threads: FxHashMap<u32, Thread>,
    /// What the last chunk has named late, and the threads that it has made the glossary forget.
    pub renamed: Vec<u32>,
    pub forgotten: Vec<u32>,
    /// By the recorder's numbers.
    of_locations: Vec<u32>,
    of_stacks: Vec<u32>,
    functions: FxHashMap<(Location, Vec<SourceFrame>), u32>,
    node_numbers: FxHashMap<(u32, u32), u32>,
    threads_defined: u32,
    groups: FxHashMap<Family, u32>,
    /// Of the threads that are in a group.
    members: FxHashMap<u32, u32>,
    /// Those that ended in each of the last intervals.
    ended: VecDeque<FxHashSet<Identity>>,
}

impl Glossary {
    /// Takes the chunk's definitions. It began at `start_ns`.
    pub fn add(&mut self, chunk: &mut Chunk, start_ns: u64) {
        self.modules.append(&mut chunk.modules);
        self.cgroups.append(&mut chunk.cgroups);
        let mut symbols: FxHashMap<u32, Symbol> =
            chunk.symbols.drain(..).map(|it| (it.location, it)).collect();
        for location in chunk.locations.drain(..) {
            let number = self.location(location, symbols.remove(&(self.of_locations.len() as u32)));
            self.of_locations.push(number);
        }
        self.renamed.clear();
        for (location, symbol) in symbols {
            let number = self.of_locations[location as usize];
            self.locations[number as usize].1 = Some(symbol);
            self.renamed.push(number);
        }
        for (back, location) in chunk.stack_parents_back.iter().zip(&chunk.stack_locations) {
            let node = (
                self.stack(self.of_stacks.len() as u32 + 1 - back),
                self.of_locations[*location as usize],
            );
            let number = *self.node_numbers.entry(node).or_insert_with(|| {
                self.nodes.push(node);
                self.nodes.len() as u32
            });
            self.of_stacks.push(number);
        }
        self.add_threads(chunk, start_ns);
    }

    pub fn stack(&self, recorded: u32) -> u32 {
        recorded.checked_sub(1).map_or(0, |index| self.of_stacks[index as usize])
    }

    pub fn variable(&self, recorded: u32) -> u32 {
        self.of_locations[recorded as usize]
    }

    pub fn thread(&mut self, recorded: u32) -> u32 {
        match self.members.get(&recorded) {
            Some(group) => *group,
            None if self.threads.contains_key(&recorded) => recorded,
            None => self.group((0, FORGOTTEN.to_vec(), None)),
        }
    }

    pub fn identity(&self, thread: u32) -> Identity {
        self.threads.get(&thread).map_or((0, 0), |it| (it.tid, it.serial))
    }

    /// A process's name and cgroup.
    pub fn program_of(&self, thread: u32) -> Option<(&[u8], Option<u32>)> {
        self.threads.get(&thread).map(|it| (&it.process_name[..], it.cgroup))
    }

    fn location(&mut self, location: Location, mut symbol: Option<Symbol>) -> u32 {
        let mut location = location;
        let key = match (location.kind(), &mut symbol) {
            (LocationKind::Kernel, _) => {
                location.address = 0;
                Some((location.clone(), Vec::new()))
            }
            (LocationKind::Native, Some(symbol))
                if symbol.function_start.is_some() || !symbol.frames.is_empty() =>
            {
                symbol
                    .frames
                    .iter_mut()
                    .for_each(|frame| (frame.file, frame.line) = (Vec::new(), 0));
                location.address = symbol.function_start.unwrap_or(location.address);
                Some((
                    Location { address: symbol.function_start.unwrap_or(0), ..location.clone() },
                    symbol.frames.clone(),
                ))
            }
            _ => None,
        };
        let next = self.locations.len() as u32;
        let number = key.map_or(next, |key| *self.functions.entry(key).or_insert(next));
        self.locations.extend((number == next).then_some((location, symbol)));
        number
    }

    fn add_threads(&mut self, chunk: &mut Chunk, start_ns: u64) {
        let gone = self.ended.split_off(INTERVALS_AFTER_END.min(self.ended.len()));
        let is_gone =
            |thread: &Thread| gone.iter().any(|all| all.contains(&(thread.tid, thread.serial)));
        self.forgotten = self
            .threads
            .extract_if(|_, thread| is_gone(thread))
            .map(|(number, _)| number)
            .collect();
        self.forgotten.iter().for_each(|number| _ = self.members.remove(number));

        let new = self.threads_defined..self.threads_defined + chunk.threads.len() as u32;
        self.threads.extend(new.clone().zip(chunk.threads.drain(..)));
        self.threads_defined = new.end;
        let endings = || chunk.totals.iter().filter(|it| it.state() == ThreadState::Ended);
        let brief: FxHashSet<Identity> = endings()
            .filter(|it| it.from_ns > start_ns)
            .map(|it| self.identity(it.thread))
            .collect();
        self.ended.push_front(endings().map(|it| self.identity(it.thread)).collect());
        let brief_tids: FxHashSet<u32> = brief.iter().map(|(tid, _)| *tid).collect();
        for number in new.filter(|it| brief.contains(&self.identity(*it))).collect::<Vec<_>>() {
            let Thread { pid, process_name, cgroup, .. } = self.threads[&number].clone();
            let group =
                self.group((if brief_tids.contains(&pid) { 0 } else { pid }, process_name, cgroup));
            self.members.insert(number, group);
        }
    }

    fn group(&mut self, family: Family) -> u32 {
        let next = u32::MAX - self.groups.len() as u32;
        *self.groups.entry(family).or_insert_with_key(|(pid, name, cgroup)| {
            // Later than any real thread's.
            let serial = u64::MAX << 32 | u64::from(next);
            let (process_name, thread_name) = (name.clone(), [name, BRIEF_THREADS].concat());
            self.threads.insert(
                next,
                Thread {
                    pid: *pid,
                    tid: 0,
                    serial,
                    process_name,
                    thread_name,
                    cgroup: *cgroup,
                    is_group: true,
                },
            );
            next
        })
    }
}
