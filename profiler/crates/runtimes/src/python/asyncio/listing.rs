//! Finding the event loops that run, and their tasks.

use super::layout::ThreadFields;
use super::objects::Objects;
use crate::managed::AddressSpace;
use crate::python::layouts::MAIN_INTERPRETER;
use crate::tasks::{Batch, bytes, value};
use hotwait_binary::bytes::at;
use rustc_hash::FxHashMap;

const MAX_THREADS: usize = 1024;
const RUNNING_LOOP: &str = "__asyncio_running_event_loop__";

/// A forked process has its parent's tasks in its memory, but runs none of them.
pub struct Loop {
    pub address: u64,
    thread: u64,
}

pub struct Listing {
    /// The variable that leads to the main interpreter.
    interpreter: u64,
    /// As the process itself knows it.
    inner_pid: u32,
    pub loops: Vec<Loop>,
    /// Until 3.13: the set of weak references to all tasks.
    set: Option<u64>,
    /// Since then: the nodes of the last walk.
    nodes: Vec<u64>,
}

impl Listing {
    pub fn new(interpreters: u64, inner_pid: u32) -> Self {
        let interpreter = interpreters.wrapping_add(MAIN_INTERPRETER.into());
        Self { interpreter, inner_pid, loops: Vec::new(), set: None, nodes: Vec::new() }
    }

    pub fn find_loops(&mut self, space: &dyn AddressSpace, objects: &mut Objects) {
        let python = objects.layout.python;
        let link = |from: &u64, offset: u32| {
            value(space, from.wrapping_add(offset.into())).filter(|it| *it != 0)
        };
        let first = link(&self.interpreter, 0).and_then(|it| link(&it, python.interpreter_threads));
        let threads =
            std::iter::successors(first, |it| link(it, python.thread_next)).take(MAX_THREADS);
        let with_loop =
            |thread| Some(Loop { address: self.loop_of(space, objects, thread)?, thread });
        self.loops = threads.filter_map(with_loop).collect();
    }

    /// `None` if they are not where they should be, as for a moment while they change.
    pub fn tasks(
        &mut self,
        space: &dyn AddressSpace,
        objects: &mut Objects,
        most: usize,
    ) -> Option<Vec<u64>> {
        match objects.layout.thread {
            _ if self.loops.is_empty() => Some(Vec::new()),
            ThreadFields::LoopAndTasks(_, head) => {
                self.in_lists(space, head, objects.layout.task_node(), most)
            }
            _ => self.in_set(space, objects, most),
        }
    }

    fn loop_of(&self, space: &dyn AddressSpace, objects: &mut Objects, thread: u64) -> Option<u64> {
        let field =
            |offset: u64| value::<u64>(space, thread.wrapping_add(offset)).filter(|it| *it != 0);
        let found = match objects.layout.thread {
            ThreadFields::Loop(offset) | ThreadFields::LoopAndTasks(offset, _) => field(offset)?,
            ThreadFields::Dictionary(offset) => {
                objects.item(space, field(offset)?, RUNNING_LOOP)?
            }
        };
        let found = match objects.layout.version() {
            ..=11 => {
                let [running, pid]: [u64; 2] = value(space, found.wrapping_add(16))?;
                (pid as u32 == self.inner_pid).then_some(running)?
            }
            _ => found,
        };
        objects.class_of(space, found).filter(|it| it.name() != "NoneType").map(|_| found)
    }

    /// A weak reference has its object's hash, and that is the object's address, rotated.
    fn in_set(
        &mut self,
        space: &dyn AddressSpace,
        objects: &mut Objects,
        most: usize,
    ) -> Option<Vec<u64>> {
        const UNUSED: [u64; 2] = [0, u64::MAX];
        self.set = self.set.or_else(|| self.find_set(space, objects));
        let [mask, table]: [u64; 2] = value(space, objects.layout.field(self.set?, 32))?;
        // Python keeps a set between a fifth and three fifths full as it grows.
        let entries = bytes(space, table, 16 * (mask as usize).saturating_add(1).min(4 * most))?;
        let hashes =
            entries.chunks(16).filter_map(|it| at::<u64>(it, 8)).filter(|it| !UNUSED.contains(it));
        Some(hashes.map(|it| it.rotate_left(4)).take(most).collect())
    }

    fn find_set(&self, space: &dyn AddressSpace, objects: &mut Objects) -> Option<u64> {
        let modules = value(
            space,
            value::<u64>(space, self.interpreter)?
                .wrapping_add(objects.layout.offsets.interpreter_modules),
        )?;
        objects.class_of(space, modules).filter(|it| it.name() == "dict")?;
        let module = objects.item(space, modules, "asyncio.tasks")?;
        let globals = value(space, objects.layout.field(module, 16))?;
        let name = if objects.layout.version() <= 11 { "_all_tasks" } else { "_scheduled_tasks" };
        let weak_set = objects.item(space, globals, name)?;
        let class = objects.class_of(space, weak_set)?;
        let set = objects.attributes(space, weak_set, &class, &["data"]).pop()?;
        objects.class_of(space, set).filter(|it| it.name() == "set").map(|_| set)
    }

    /// Most nodes were there the last time, so those are read in one go.
    fn in_lists(
        &mut self,
        space: &dyn AddressSpace,
        head: u64,
        node_at: u64,
        most: usize,
    ) -> Option<Vec<u64>> {
        let heads = Vec::from_iter(self.loops.iter().map(|it| it.thread.wrapping_add(head)));
        let mut known = [&heads[..], &std::mem::take(&mut self.nodes)].concat();
        known.sort_unstable();
        let batch = Batch::read(space, known.iter().map(|it| (*it, 16)));
        let known =
            known.iter().enumerate().filter_map(|(nth, it)| Some((*it, at(batch.get(nth)?, 0)?)));
        let mut links = FxHashMap::<u64, [u64; 2]>::from_iter(known);
        let mut is_whole = true;
        for head in heads {
            let mut link_of = |node: u64| links.remove(&node).or_else(|| value(space, node));
            let ([mut node, _], mut previous) = (link_of(head)?, head);
            while node != head && self.nodes.len() < most {
                let Some([next, _]) = link_of(node).filter(|it| it[1] == previous) else {
                    is_whole = false;
                    break;
                };
                self.nodes.push(node);
                (previous, node) = (node, next);
            }
        }
        (is_whole || !self.nodes.is_empty())
            .then(|| self.nodes.iter().map(|it| it.wrapping_sub(node_at)).collect())
    }
}
