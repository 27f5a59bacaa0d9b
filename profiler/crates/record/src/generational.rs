//! A map that keeps two generations of entries, and forgets the older at each rotation.

use rustc_hash::FxHashMap;
use std::hash::Hash;

pub struct GenerationalMap<K, V> {
    current: FxHashMap<K, V>,
    previous: FxHashMap<K, V>,
}

impl<K, V> Default for GenerationalMap<K, V> {
    fn default() -> Self {
        Self { current: FxHashMap::default(), previous: FxHashMap::default() }
    }
}

impl<K: Eq + Hash, V: Clone> GenerationalMap<K, V> {
    pub fn get(&self, key: &K) -> Option<V> {
        self.current.get(key).or_else(|| self.previous.get(key)).cloned()
    }

    /// As `get`, but what is found counts as inserted now.
    pub fn renew(&mut self, key: &K) -> Option<V> {
        if let Some((key, value)) = self.previous.remove_entry(key) {
            self.current.entry(key).or_insert(value);
        }
        self.current.get(key).cloned()
    }

    pub fn insert(&mut self, key: K, value: V) {
        self.current.insert(key, value);
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        self.current.remove(key).or_else(|| self.previous.remove(key))
    }

    /// Of those that were inserted since the last rotation.
    pub fn count(&self) -> usize {
        self.current.len()
    }

    pub fn retain(&mut self, is_kept: impl Fn(&K) -> bool) {
        [&mut self.current, &mut self.previous]
            .into_iter()
            .for_each(|it| it.retain(|key, _| is_kept(key)));
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.current.values().chain(self.previous.values())
    }

    pub fn rotate(&mut self) {
        self.previous = std::mem::take(&mut self.current);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_renewed_outlives_two_rotations() {
        let mut map = GenerationalMap::default();
        map.insert('a', 1);
        map.insert('b', 2);
        map.rotate();
        assert_eq!((map.renew(&'a'), map.get(&'b')), (Some(1), Some(2)));
        map.rotate();
        assert_eq!((map.get(&'a'), map.renew(&'b')), (Some(1), None));
    }
}
