//! The capture's stacks, as a tree in which they share their callers.
//!
//! It can forget them, so that memory levels off. A stack that comes again is then defined again.

use hotwait_capture::schema::Chunk;
use rustc_hash::FxHashMap;

/// A stack's parent and its leaf.
type Node = (u32, u32);

#[derive(Default)]
pub struct Tree {
    /// Those of this turn, behind those of the one before.
    nodes: Vec<Node>,
    forgotten: u32,
    /// Of this turn alone.
    numbers: FxHashMap<Node, u32>,
}

impl Tree {
    pub fn add(&mut self, root_first: impl Iterator<Item = u32>, chunk: &mut Chunk) -> u32 {
        root_first.fold(0, |parent, location| {
            *self.numbers.entry((parent, location)).or_insert_with(|| {
                self.nodes.push((parent, location));
                let number = self.forgotten + self.nodes.len() as u32;
                chunk.stack_parents_back.push(number - parent);
                chunk.stack_locations.push(location);
                number
            })
        })
    }

    /// Leaf first; empty if it has been forgotten.
    pub fn locations_of(&self, stack: u32) -> Vec<u32> {
        let node = |stack: u32| self.nodes.get(stack.checked_sub(self.forgotten + 1)? as usize);
        std::iter::successors(node(stack), |(parent, _)| node(*parent))
            .map(|(_, leaf)| *leaf)
            .collect()
    }

    pub fn count(&self) -> usize {
        self.numbers.len()
    }

    pub fn turn(&mut self) {
        let older = self.nodes.len() - self.numbers.len();
        self.nodes.drain(..older);
        self.forgotten += older as u32;
        self.numbers.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stack_outlives_one_turn_and_numbers_go_on() {
        let (mut tree, mut chunk) = (Tree::default(), Chunk::default());
        let first = tree.add([7, 8].into_iter(), &mut chunk);
        tree.turn();
        let second = tree.add([7, 9].into_iter(), &mut chunk);
        assert_eq!((tree.locations_of(first), second), (vec![8, 7], 4));
        tree.turn();
        assert_eq!([first, second].map(|stack| tree.locations_of(stack)), [vec![], vec![9, 7]]);
        assert_eq!(chunk.stack_parents_back, [1, 1, 3, 1]);
    }
}
