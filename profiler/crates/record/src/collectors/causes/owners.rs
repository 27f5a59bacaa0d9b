//! The threads that open waits are for: a lock's owner, a thread that is joined, an only child.

use super::timeline::{Timeline, Timelines};
use hotwait_common::arch::SYSCALLS;
use hotwait_sys::procfs;
use rustc_hash::FxHashMap;
use std::cell::LazyCell;
use std::hash::Hash;

/// As of the last sweep.
pub fn find(timelines: &mut Timelines) {
    let alive = || {
        let alive = timelines.threads.values().filter(|it| it.ended_ns.is_none());
        alive.filter_map(|it| Some((it, it.info?)))
    };
    let by_inner_id = LazyCell::new(|| only(alive().map(|(it, info)| (it.inner_id, info))));
    let only_thread = LazyCell::new(|| only(alive().map(|(_, info)| (info.pid, info.tid))));
    let only_child = LazyCell::new(|| {
        let leaders = alive().filter(|(_, info)| info.pid == info.tid);
        only(leaders.map(|(it, info)| (it.parent_pid, info.tid)))
    });
    let file_locks = LazyCell::new(|| {
        // The holder is the process that took the lock, which may have left it to a child.
        only(procfs::file_lock_waits().into_iter().filter(|(waiter, holder)| waiter != holder))
    });
    let owner_of = |timeline: &Timeline, pid: u32| {
        let wait = timeline.open.as_ref()?.wait.as_ref().filter(|it| !it.is_runnable)?;
        match wait.syscall? as i32 {
            _ if timeline.awaited.tid != 0 => {
                let owner = (*by_inner_id.get(&(timeline.inner_id.0, timeline.awaited.tid))?)?;
                (owner.pid == pid || timeline.awaited.is_shared != 0).then_some(owner.tid)
            }
            call if SYSCALLS.wait.contains(&call) => *only_child.get(&pid)?,
            // Any thread of a process may release its lock.
            call if SYSCALLS.lock_file.contains(&call) => {
                *only_thread.get(&(*file_locks.get(&pid)?)?)?
            }
            _ => None,
        }
    };
    let owners = Vec::from_iter(alive().map(|(it, info)| (info.tid, owner_of(it, info.pid))));
    owners.into_iter().for_each(|(tid, owner_tid)| timelines.of(tid).owner_tid = owner_tid);
}

/// `None` for a key that comes more than once.
fn only<K: Eq + Hash, V>(pairs: impl Iterator<Item = (K, V)>) -> FxHashMap<K, Option<V>> {
    let mut map = FxHashMap::default();
    pairs.for_each(|(key, value)| {
        _ = map.entry(key).and_modify(|it| *it = None).or_insert(Some(value))
    });
    map
}
