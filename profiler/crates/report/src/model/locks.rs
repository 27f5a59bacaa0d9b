//! The `locks` view: each contended lock, who waited for it, and who released it.

use super::tally::{Figures, Share, grouped, heaviest};
use super::waits::Waited;
use super::{NameKind, Profile, WaitKind, micros, process_name};
use serde::Serialize;
use std::cmp::Reverse;

/// The stacks that are listed for each lock, on each side.
const MAX_STACKS: usize = 20;
const UNSEEN: &str = "Locks that suspend a task without blocking its thread, such as Go's and \
    tokio's, are not shown. Nor are spinlocks.";

#[derive(Serialize)]
pub struct Locks {
    pub locks: Vec<Lock>,
    pub notes: Vec<String>,
}

#[derive(Serialize)]
pub struct Lock {
    pub name: String,
    pub kind: String,
    pub comm: String,
    #[serde(flatten)]
    pub figures: Figures,
    pub waiters: Vec<Share>,
    pub releasers: Vec<Share>,
}

#[derive(PartialEq, Eq, Hash)]
enum Identity {
    /// A futex: its process and address.
    Word(u32, u64),
    /// A kernel lock, known only by where it is taken.
    Place(String),
}

impl Profile {
    pub fn locks(&self) -> Locks {
        self.locks_with_waits().0
    }

    /// With each lock's waits.
    pub fn locks_with_waits(&self) -> (Locks, Vec<Vec<Waited<'_>>>) {
        let (contended, others): (Vec<_>, Vec<_>) = self.waits().partition(|it| {
            matches!(
                it.site.kind,
                WaitKind::Mutex | WaitKind::Rwlock | WaitKind::Gil | WaitKind::KernelLock
            )
        });
        let instances = grouped(contended, |it| (self.identity(it), it.site.kind));
        // Locks with one name, such as those of a table's rows, are one to the reader.
        let mut named = rustc_hash::FxHashMap::<_, Vec<Waited>>::default();
        for ((_, kind), waits) in instances {
            let process = process_name(self.thread(waits[0].wait.thread));
            named.entry((self.lock_name(&waits), kind, process)).or_default().extend(waits);
        }
        let lock = |((name, kind, comm), waits): ((_, WaitKind, _), Vec<_>)| {
            let (waiters, releasers) = (self.waiters(&waits), self.releasers(&waits));
            (
                Lock {
                    name,
                    kind: kind.name(),
                    comm,
                    figures: Figures::of(&waits),
                    waiters,
                    releasers,
                },
                waits,
            )
        };
        let mut locks: Vec<_> = named.into_iter().map(lock).collect();
        locks.sort_by_cached_key(|(lock, _)| (Reverse(lock.figures.wait_us), lock.name.clone()));
        let (locks, waits) = locks.into_iter().unzip();
        let mut notes = vec![UNSEEN.to_owned()];
        if others.iter().any(|it| {
            matches!(it.site.kind, WaitKind::Futex | WaitKind::Semaphore) && !it.site.is_idle
        }) {
            notes.push("A program's own locks may be among the futex and semaphore waits of --view stalls.".to_owned());
        }
        (Locks { locks, notes }, waits)
    }

    fn identity(&self, Waited { wait, site, .. }: &Waited) -> Identity {
        match (site.kind, wait.futex) {
            (WaitKind::Mutex, Some(futex)) => {
                Identity::Word(self.thread(wait.thread).pid, futex.address)
            }
            // Its readers and its writers wait on neighbouring words.
            (WaitKind::Rwlock, Some(futex)) => {
                Identity::Word(self.thread(wait.thread).pid, futex.address & !7)
            }
            (WaitKind::Gil, _) => Identity::Word(self.thread(wait.thread).pid, 0),
            _ => Identity::Place(site.place.clone()),
        }
    }

    fn lock_name(&self, waits: &[Waited]) -> String {
        if waits[0].site.kind == WaitKind::Gil {
            return "GIL".to_owned();
        }
        let futex = waits[0].wait.futex.filter(|_| waits[0].site.kind != WaitKind::KernelLock);
        let variable = futex.and_then(|futex| self.names.at(futex.variable?).first());
        match variable.map(|id| &self.names.table[*id]) {
            Some(name) if name.kind == NameKind::Function => name.text.clone(),
            _ => heaviest(waits, |it| it.wait.stack, |it| it.site.place.clone()).swap_remove(0).0,
        }
    }

    fn waiters(&self, waits: &[Waited]) -> Vec<Share> {
        shares(heaviest(
            waits,
            |it| it.wait.stack,
            |Waited { wait, site, .. }| {
                let process = process_name(self.thread(wait.thread));
                (site.place.clone(), [vec![process], self.folded(wait.stack)].concat())
            },
        ))
    }

    fn releasers(&self, waits: &[Waited]) -> Vec<Share> {
        shares(heaviest(
            waits,
            |it| (it.wait.waker, it.wait.is_open),
            |Waited { wait, .. }| {
                let frames = self.folded(wait.waker.map_or(0, |waker| waker.stack));
                (self.waker_place(wait), [vec![self.waker_name(wait)], frames].concat())
            },
        ))
    }
}

fn shares(totals: Vec<((String, Vec<String>), u64)>) -> Vec<Share> {
    let share = |((place, stack), ns)| Share { place, stack, wait_us: micros(ns) };
    totals.into_iter().take(MAX_STACKS).map(share).collect()
}
