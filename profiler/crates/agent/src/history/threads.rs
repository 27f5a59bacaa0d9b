//! A recording's threads. Those that lived within one interval become one group with the others of
//! their name, and those that have ended are forgotten.

use hotwait_capture::ThreadId;
use hotwait_capture::schema::{Cgroup, Chunk, Thread, ThreadState};
use hotwait_record::InUse;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::{BTreeMap, VecDeque};

/// An event can name a thread for this many intervals after its end.
pub const INTERVALS_AFTER_END: usize = 2;
/// Beyond this many groups, those that have had no new thread for longest are closed.
const KEPT_GROUPS: usize = 256;
const SHORT_LIVED: &[u8] = b" [short-lived]";
const FORGOTTEN: &[u8] = b"[ended]";

/// A tid and a serial number, which outlast a change of name or cgroup.
pub type ThreadKey = (u32, u64);
/// A pid, or 0 for any; a process's name; a cgroup.
type GroupKey = (u32, Vec<u8>, Option<u32>);

#[derive(Default)]
pub struct Threads {
    pub cgroups: BTreeMap<u32, Cgroup>,
    /// The recorder's keep their ids, and groups count down from the top.
    pub all: BTreeMap<ThreadId, Thread>,
    /// The groups that get no more threads, and that are forgotten with the next chunk.
    pub closed: Vec<ThreadId>,
    threads_defined: u32,
    cgroups_defined: u32,
    /// Each with the last interval in which it got a thread.
    groups: FxHashMap<GroupKey, (ThreadId, u32)>,
    groups_defined: u32,
    intervals: u32,
    /// The group of each thread that is in one.
    members: BTreeMap<ThreadId, ThreadId>,
    /// Those that ended in each of the last intervals.
    ended: VecDeque<FxHashSet<ThreadKey>>,
}

impl Threads {
    /// Takes the threads and cgroups of a chunk that began at `start_ns`.
    pub fn add(&mut self, chunk: &mut Chunk, start_ns: u64) {
        self.forget_ended();
        self.intervals += 1;
        let first = self.cgroups_defined;
        self.cgroups_defined += chunk.cgroups.len() as u32;
        self.cgroups.extend((first..).zip(chunk.cgroups.drain(..)));
        // A chunk is written a moment after its end, and has the threads that began in between.
        let known = FxHashSet::from_iter(self.all.values().map(|it| (it.tid, it.serial)));
        let first = self.threads_defined;
        self.threads_defined += chunk.threads.len() as u32;
        let new = (first..self.threads_defined).map(ThreadId);
        self.all.extend(new.clone().zip(chunk.threads.drain(..)));

        let endings = || chunk.totals.iter().filter(|it| it.state() == ThreadState::Ended);
        let short_lived: FxHashSet<ThreadKey> = endings()
            .filter(|it| it.from_ns > start_ns)
            .map(|it| self.key(it.thread_id()))
            .filter(|it| !known.contains(it))
            .collect();
        self.ended.push_front(endings().map(|it| self.key(it.thread_id())).collect());
        let tids: FxHashSet<u32> = short_lived.iter().map(|(tid, _)| *tid).collect();
        for id in new.filter(|it| short_lived.contains(&self.key(*it))).collect::<Vec<_>>() {
            let Thread { pid, process_name, cgroup, .. } = self.all[&id].clone();
            let group =
                self.group((if tids.contains(&pid) { 0 } else { pid }, process_name, cgroup));
            self.members.insert(id, group);
        }
        self.close_oldest_groups();
    }

    /// The thread itself, or the group that stands for it.
    pub fn resolve(&mut self, recorded: ThreadId) -> ThreadId {
        match self.members.get(&recorded) {
            Some(group) => *group,
            None if self.all.contains_key(&recorded) => recorded,
            None => self.group((0, FORGOTTEN.to_vec(), None)),
        }
    }

    pub fn key(&self, thread: ThreadId) -> ThreadKey {
        self.all.get(&thread).map_or((0, 0), |it| (it.tid, it.serial))
    }

    /// A process's name and cgroup.
    pub fn program_of(&self, thread: ThreadId) -> Option<(&[u8], Option<u32>)> {
        self.all.get(&thread).map(|it| (&it.process_name[..], it.cgroup))
    }

    /// Forgets the names that threads no longer have, and the threads whose ends are not recorded.
    pub fn keep_only(&mut self, in_use: &InUse, held: &InUse) {
        self.all.retain(|id, it| {
            it.is_group || in_use.threads.contains(id) || held.threads.contains(id)
        });
        let cgroups = FxHashSet::from_iter(self.all.values().filter_map(|it| it.cgroup));
        self.cgroups
            .retain(|number, _| cgroups.contains(number) || in_use.cgroups.contains(number));
    }

    fn forget_ended(&mut self) {
        let gone = self.ended.split_off(INTERVALS_AFTER_END.min(self.ended.len()));
        let is_gone =
            |thread: &Thread| gone.iter().any(|all| all.contains(&(thread.tid, thread.serial)));
        self.all.retain(|_, it| !is_gone(it));
        self.members.retain(|id, _| self.all.contains_key(id));
        self.closed.drain(..).for_each(|id| _ = self.all.remove(&id));
    }

    fn close_oldest_groups(&mut self) {
        let mut last_uses: Vec<u32> = self.groups.values().map(|(_, last)| *last).collect();
        last_uses.sort_unstable();
        let Some(oldest_kept) = last_uses.iter().nth_back(KEPT_GROUPS - 1) else { return };
        let in_use: FxHashSet<ThreadId> = self.members.values().copied().collect();
        // A wait that is still open may name the group of forgotten threads.
        let closed = self.groups.extract_if(|(_, name, _), (id, last)| {
            *last < *oldest_kept && !in_use.contains(id) && name != FORGOTTEN
        });
        self.closed.extend(closed.map(|(_, (id, _))| id));
    }

    fn group(&mut self, key: GroupKey) -> ThreadId {
        let next = ThreadId(u32::MAX - self.groups_defined);
        let group = self.groups.entry(key).or_insert_with_key(|(pid, name, cgroup)| {
            self.groups_defined += 1;
            let thread = Thread {
                pid: *pid,
                tid: 0,
                // Later than any real thread's.
                serial: u64::MAX << 32 | u64::from(next.0),
                process_name: name.clone(),
                thread_name: [name, SHORT_LIVED].concat(),
                cgroup: *cgroup,
                is_group: true,
            };
            self.all.insert(next, thread);
            (next, 0)
        });
        group.1 = self.intervals;
        group.0
    }
}
