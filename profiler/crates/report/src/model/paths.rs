//! Many paths of frames with their weights, kept in one array so that passes over them are quick.

use super::names::NameId;
use hotwait_capture::sum;
use std::ops::Range;

#[derive(Default)]
pub struct Paths {
    frames: Vec<NameId>,
    rows: Vec<(Range<usize>, u64)>,
}

impl Paths {
    /// `write` appends the path's frames, root first.
    pub fn push(&mut self, weight: u64, write: impl FnOnce(&mut Vec<NameId>)) {
        let start = self.frames.len();
        write(&mut self.frames);
        self.rows.push((start..self.frames.len(), weight));
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[NameId], u64)> {
        self.rows.iter().map(|(frames, weight)| (&self.frames[frames.clone()], *weight))
    }

    /// Each distinct path once, in the order of its frames' ranks. Those are by [`NameId::index`],
    /// and count from 1.
    pub fn sorted(&self, ranks: &[u32]) -> Self {
        // Comparing two paths would mostly be waiting for memory. So as many ranks as fit are packed
        // into a key, and only rows with equal keys are looked at again.
        let bits = ranks.iter().max().map_or(1, |most| most.ilog2() + 1);
        let frames_in_key = (u128::BITS / bits) as usize;
        let mut order: Vec<(u128, &[NameId], u64)> =
            self.iter().map(|(path, weight)| (0, path, weight)).collect();
        let mut next = vec![(&mut order[..], 0)];
        while let Some((rows, depth)) = next.pop() {
            for (key, path, _) in rows.iter_mut() {
                let frames = &path[depth..path.len().min(depth + frames_in_key)];
                let packed = frames
                    .iter()
                    .fold(0u128, |key, id| key << bits | u128::from(ranks[id.index()]));
                *key = packed.unbounded_shl(bits * (frames_in_key - frames.len()) as u32);
            }
            rows.sort_unstable_by_key(|(key, ..)| *key);
            let ties = rows.chunk_by_mut(|first, second| first.0 == second.0);
            let ties = ties.filter(|tie| tie.len() > 1 && tie[0].1.len() >= depth + frames_in_key);
            next.extend(ties.map(|tie| (tie, depth + frames_in_key)));
        }

        let mut sorted = Self { frames: Vec::with_capacity(self.frames.len()), rows: Vec::new() };
        for same in order.chunk_by(|first, second| first.0 == second.0 && first.1 == second.1) {
            sorted.push(sum(same.iter().map(|(.., weight)| *weight)), |frames| {
                frames.extend_from_slice(same[0].1)
            });
        }
        sorted
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::names::Name;
    use crate::model::names::NameTable;
    use proptest::prelude::*;
    use std::collections::BTreeMap;

    proptest! {
        #[test]
        fn sorting_orders_and_merges_as_a_map_would(
            tails in prop::collection::vec(prop::collection::vec(0usize..3, 0..9), 0..60),
            highest_rank in 3u32..,
        ) {
            let mut names = NameTable::default();
            let ids = ["a", "b", "c"].map(|text| names.id(Name::label(text)));
            let (mut paths, mut expected) = (Paths::default(), BTreeMap::<Vec<NameId>, u64>::new());
            for (weight, tail) in (1..).zip(tails) {
                let path: Vec<NameId> = tail.into_iter().map(|index| ids[index]).collect();
                paths.push(weight, |frames| frames.extend(&path));
                *expected.entry(path).or_default() += weight;
            }
            let sorted = paths.sorted(&[1, 2, highest_rank]);
            let found: Vec<_> = sorted.iter().map(|(path, weight)| (path.to_vec(), weight)).collect();
            prop_assert_eq!(found, expected.into_iter().collect::<Vec<_>>());
        }
    }
}
