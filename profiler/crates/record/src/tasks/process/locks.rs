//! The queues at one process's locks, and their holders.

use super::Process;
use crate::tasks::chains::Seen;
use crate::tasks::holders::{Fate, TaskId};
use crate::tasks::pace::Tick;
use crate::tasks::task::Task;
use hotwait_runtimes::tasks::Kind;
use rustc_hash::FxHashMap;

impl Process {
    pub(super) fn note_queue(&mut self, number: u32, before: Option<u64>, is_new: bool) {
        let task = &self.tasks[number as usize];
        let (now, id) = (awaited_lock(task), (number, task.serial));
        match before {
            _ if !self.traits.hands_over_locks => {}
            Some(lock) if now == before => {
                self.holders.note(lock, if is_new { Fate::Returned } else { Fate::Stayed })
            }
            _ => {
                before.into_iter().for_each(|lock| self.holders.note(lock, Fate::Left(id)));
                now.into_iter().for_each(|lock| self.holders.note_joined(lock));
            }
        }
    }

    /// `numbers` are those of the tasks in `seen` from `first` on.
    pub(super) fn find_holders(
        &mut self,
        numbers: &[u32],
        seen: &mut [Seen],
        first: usize,
        now: Tick,
    ) {
        let tasks = numbers.iter().map(|it| (*it, &self.tasks[*it as usize]));
        let holders = if self.traits.hands_over_locks {
            let places = Vec::<(TaskId, _)>::from_iter(tasks.map(|(number, it)| {
                ((number, it.serial), it.wait.as_ref().map(|it| &it.key.sighting.place))
            }));
            FxHashMap::from_iter(self.holders.settle(now, &places))
        } else {
            let held =
                tasks.enumerate().filter_map(|(at, it)| Some((it.1.wait.as_ref()?.held_lock, at)));
            held.filter(|it| it.0 != 0).collect()
        };
        for (at, number) in numbers.iter().enumerate().filter(|_| !holders.is_empty()) {
            let lock = awaited_lock(&self.tasks[*number as usize]);
            let Some(holder) = lock
                .and_then(|it| holders.get(&it))
                .filter(|it| awaited_lock(&self.tasks[numbers[**it] as usize]) != lock)
            else {
                continue;
            };
            seen[first + at].holder = Some(first + holder);
            let task = &mut self.tasks[numbers[*holder] as usize];
            task.suspect(now);
            task.wait.iter_mut().for_each(|it| it.key.holds_lock = true);
        }
    }
}

/// Only a mutex has one holder.
pub(super) fn awaited_lock(task: &Task) -> Option<u64> {
    let sighting = &task.wait.as_ref()?.key.sighting;
    (sighting.kind() == Kind::Mutex && sighting.lock != 0).then_some(sighting.lock)
}
