//! Stacks as a tree, in which they share their callers.
//!
//! It can forget them, so that its memory is bounded. A stack that comes again gets a new id.

use crate::ids::{LocationId, StackId};
use rustc_hash::FxHashMap;
use std::ops::Range;

/// A stack's callers, and its leaf.
type Node = (StackId, LocationId);

#[derive(Default)]
pub struct StackTree {
    /// Those since the last rotation, behind those of the one before.
    nodes: Vec<Node>,
    forgotten: u32,
    /// Only those since the last rotation.
    ids: FxHashMap<Node, StackId>,
}

impl StackTree {
    /// The stack of `leaf` called from `callers`, and whether it is new.
    pub fn insert(&mut self, callers: StackId, leaf: LocationId) -> (StackId, bool) {
        let next = StackId(self.forgotten + self.nodes.len() as u32 + 1);
        let id = *self.ids.entry((callers, leaf)).or_insert(next);
        self.nodes.extend((id == next).then_some((callers, leaf)));
        (id, id == next)
    }

    /// Its callers and its leaf; `None` if it is empty or forgotten.
    pub fn get(&self, stack: StackId) -> Option<(StackId, LocationId)> {
        self.nodes.get(stack.0.checked_sub(self.forgotten + 1)? as usize).copied()
    }

    /// Leaf first.
    pub fn locations(&self, stack: StackId) -> impl Iterator<Item = LocationId> {
        std::iter::successors(self.get(stack), |(callers, _)| self.get(*callers)).map(|it| it.1)
    }

    /// The ids of those that are not forgotten.
    pub fn kept(&self) -> Range<StackId> {
        StackId(self.forgotten + 1)..StackId(self.forgotten + self.nodes.len() as u32 + 1)
    }

    /// The locations in those, with repeats.
    pub fn leaves(&self) -> impl Iterator<Item = LocationId> {
        self.nodes.iter().map(|(_, leaf)| *leaf)
    }

    /// How many are new since the last rotation.
    pub fn recent(&self) -> usize {
        self.ids.len()
    }

    /// Forgets those that are older than the last rotation.
    pub fn rotate(&mut self) {
        let older = self.nodes.len() - self.ids.len();
        self.nodes.drain(..older);
        self.forgotten += older as u32;
        self.ids.clear();
    }
}
