//! A recording's definitions, made coarser: a frame is a function, and threads that lived within one
//! interval are one with the others of their name. The rest of the agent uses these numbers.

use hotwait_capture::schema::{
    Cgroup, Chunk, Location, LocationKind, Module, SourceFrame, Symbol, Thread, ThreadState,
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};

/// An event can name a thread for this many intervals after its end.
const INTERVALS_AFTER_END: usize = 2;
/// Beyond this many groups, those that have had no new thread for longest are closed.
const KEPT_GROUPS: usize = 256;
const BRIEF_THREADS: &[u8] = b" [short-lived]";
const FORGOTTEN: &[u8] = b"[ended]";

/// A tid and a serial number.
pub type Identity = (u32, u64);
/// A pid, or 0 for any; a process's name; a cgroup.
type Family = (u32, Vec<u8>, Option<u32>);

#[derive(PartialEq, Hash)]
enum Function<'a> {
    Kernel(&'a Location),
    Native { module: u32, start: Option<u64>, frames: &'a [SourceFrame] },
}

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
    /// The groups that get no more threads, and that the next chunk will make it forget.
    pub closed: Vec<u32>,
    /// By the recorder's numbers.
    of_locations: Vec<u32>,
    of_stacks: Vec<u32>,
    /// By the hash of each, which spares a second copy of its names.
    functions: FxHashMap<u64, u32>,
    hasher: RandomState,
    node_numbers: FxHashMap<(u32, u32), u32>,
    threads_defined: u32,
    /// Each with the last interval in which it got a thread.
    groups: FxHashMap<Family, (u32, u32)>,
    groups_defined: u32,
    intervals: u32,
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

    fn location(&mut self, mut location: Location, mut symbol: Option<Symbol>) -> u32 {
        if location.kind() == LocationKind::Kernel {
            location.address = 0;
        } else if let (LocationKind::Native, Some(symbol)) = (location.kind(), &mut symbol) {
            symbol.frames.iter_mut().for_each(|frame| (frame.file, frame.line) = (Vec::new(), 0));
            symbol.frames.shrink_to_fit();
            location.address = symbol.function_start.unwrap_or(location.address);
        }
        let (entry, next) = ((location, symbol), self.locations.len() as u32);
        if let Some(function) = function_of(&entry) {
            let number = *self.functions.entry(self.hasher.hash_one(&function)).or_insert(next);
            if self.locations.get(number as usize).and_then(function_of) == Some(function) {
                return number;
            }
        }
        self.locations.push(entry);
        next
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
        self.closed.iter().for_each(|number| _ = self.threads.remove(number));
        self.forgotten.append(&mut self.closed);
        self.intervals += 1;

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
        self.close_oldest_groups();
    }

    fn close_oldest_groups(&mut self) {
        let mut last_uses: Vec<u32> = self.groups.values().map(|(_, last)| *last).collect();
        last_uses.sort_unstable();
        let Some(oldest_kept) = last_uses.iter().nth_back(KEPT_GROUPS - 1) else { return };
        let in_use: FxHashSet<u32> = self.members.values().copied().collect();
        // A wait that is still open may name the group of forgotten threads.
        let closed = self.groups.extract_if(|(_, name, _), (number, last)| {
            *last < *oldest_kept && !in_use.contains(number) && name != FORGOTTEN
        });
        self.closed.extend(closed.map(|(_, (number, _))| number));
    }

    fn group(&mut self, family: Family) -> u32 {
        let next = u32::MAX - self.groups_defined;
        let group = self.groups.entry(family).or_insert_with_key(|(pid, name, cgroup)| {
            self.groups_defined += 1;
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
            (next, 0)
        });
        group.1 = self.intervals;
        group.0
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
        _ => None,
    }
}
