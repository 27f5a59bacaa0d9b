//! Who holds a lock that has no owner, as Go's mutexes don't.
//!
//! A task stops waiting only by taking the lock, and each release wakes a waiter. So where one waiter has left
//! since the last instant and none of the others has stirred, that one holds it, until another stirs. The places
//! at which it is parked meanwhile lie inside the critical section, and name the holder when nothing else does.

use super::pace::{SECOND, Tick};
use super::sighting::SharedPlace;
use rustc_hash::FxHashMap;

const MAX_LOCKS: usize = 1 << 12;
const MAX_PLACES: usize = 8;
const KEPT_WITHOUT_WAITERS: Tick = 10 * SECOND;

/// A task's number and its serial.
pub type TaskId = (u32, u64);

/// What has become of a waiter since it was last read.
pub enum Fate {
    Stayed,
    /// It was woken, and waits again.
    Returned,
    Left(TaskId),
}

#[derive(Default)]
struct Queue {
    waiters: usize,
    holder: Option<TaskId>,
    inside: Vec<SharedPlace>,
    contended: Tick,
    /// At this instant.
    stayed: usize,
    returned: usize,
    left: Vec<TaskId>,
    joined: usize,
}

#[derive(Default)]
pub struct Holders(FxHashMap<u64, Queue>);

impl Holders {
    pub fn note_joined(&mut self, lock: u64) {
        if self.0.len() < MAX_LOCKS || self.0.contains_key(&lock) {
            self.0.entry(lock).or_default().joined += 1;
        }
    }

    pub fn note(&mut self, lock: u64, fate: Fate) {
        let Some(queue) = self.0.get_mut(&lock) else { return };
        match fate {
            Fate::Stayed => queue.stayed += 1,
            Fate::Returned => queue.returned += 1,
            Fate::Left(task) => queue.left.push(task),
        }
    }

    /// Each contended lock whose holder is known, with that one's place in `seen`: the tasks of this instant that
    /// have lately run, each with where it is parked.
    pub fn settle(
        &mut self,
        now: Tick,
        seen: &[(TaskId, Option<&SharedPlace>)],
    ) -> Vec<(u64, usize)> {
        let mut found = Vec::new();
        self.0.retain(|lock, queue| {
            found.extend(queue.settle(seen).map(|at| (*lock, at)));
            queue.contended = if queue.waiters > 0 { now } else { queue.contended };
            now < queue.contended + KEPT_WITHOUT_WAITERS
        });
        found
    }
}

impl Queue {
    fn settle(&mut self, seen: &[(TaskId, Option<&SharedPlace>)]) -> Option<usize> {
        let left = std::mem::take(&mut self.left);
        let [stayed, returned, joined] =
            [&mut self.stayed, &mut self.returned, &mut self.joined].map(std::mem::take);
        let is_witnessed = stayed > 0 && returned == 0 && stayed + left.len() == self.waiters;
        self.waiters = (self.waiters + joined).saturating_sub(left.len());
        self.holder = match left[..] {
            [] if is_witnessed => self.holder,
            [taker] if is_witnessed => Some(taker),
            _ => None,
        };
        if stayed + returned + joined == 0 {
            return None;
        }
        if let Some(at) = self.holder.and_then(|holder| seen.iter().position(|it| it.0 == holder)) {
            let new =
                seen[at].1.filter(|it| self.inside.len() < MAX_PLACES && !self.inside.contains(it));
            self.inside.extend(new.cloned());
            return Some(at);
        }
        let is_inside = |at: &usize| seen[*at].1.is_some_and(|it| self.inside.contains(it));
        let mut inside = (0..if self.inside.is_empty() { 0 } else { seen.len() }).filter(is_inside);
        inside.next().filter(|_| inside.next().is_none())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use hotwait_runtimes::tasks::{Kind, Place};

    #[test]
    fn a_holder_is_named_only_on_evidence() {
        let [inside, outside] = [(); 2].map(|()| {
            SharedPlace(Place { frames: Vec::new(), incomplete: None, kind: Kind::Sleep }.into())
        });
        let mut holders = Holders::default();
        let mut instant = |joined, fates: Vec<Fate>, places: [&SharedPlace; 2]| {
            (0..joined).for_each(|_| holders.note_joined(8));
            fates.into_iter().for_each(|it| holders.note(8, it));
            holders
                .settle(1, &[((1, 1), Some(places[0])), ((2, 1), Some(places[1]))])
                .pop()
                .map(|it| it.1)
        };
        use Fate::*;
        assert_eq!(instant(4, vec![], [&outside, &inside]), None);
        assert_eq!(
            instant(1, vec![Stayed, Stayed, Left((1, 1)), Left((2, 1))], [&outside, &inside]),
            None
        );
        assert_eq!(instant(0, vec![Stayed, Stayed, Left((2, 1))], [&outside, &inside]), Some(1));
        assert_eq!(instant(0, vec![Stayed, Stayed], [&outside, &inside]), Some(1));
        assert_eq!(instant(0, vec![Returned, Stayed], [&inside, &outside]), Some(0));
        assert_eq!(instant(0, vec![Returned, Stayed], [&inside, &inside]), None);
        assert_eq!(instant(0, vec![Stayed, Stayed], [&outside, &outside]), None);
    }
}
