//! The capture's threads. One that is renamed, or moves to another cgroup, gets a new id.

use super::cgroups::Cgroups;
use super::in_use::InUse;
use crate::generational::GenerationalMap;
use hotwait_capture::schema::Thread;
use hotwait_capture::{Interner, ThreadId};
use hotwait_common::message::{CgroupId, Comm, ThreadInfo};

/// After this many new threads, those that have not come up meanwhile are forgotten.
const THREADS_IN_GENERATION: u32 = 1 << 11;

#[derive(Default)]
pub struct Threads {
    pub cgroups: Cgroups,
    ids: GenerationalMap<ThreadInfo, ThreadId>,
    count_at_rotation: u32,
}

impl Threads {
    pub fn intern(&mut self, thread: &ThreadInfo, interner: &mut Interner) -> ThreadId {
        // Some kernels leave old bytes behind a name's NUL.
        let name = |comm: &Comm| comm.split(|byte| *byte == 0).next().unwrap_or_default().to_vec();
        let cgroup = self.cgroups.intern(thread.cgroup, interner);
        let key = ThreadInfo { cgroup: cgroup.map_or(CgroupId(0), |_| thread.cgroup), ..*thread };
        self.ids.renew(&key).unwrap_or_else(|| {
            let id = interner.define_thread(Thread {
                pid: thread.pid,
                tid: thread.tid,
                serial: thread.began_ns,
                process_name: name(&thread.process_name),
                thread_name: name(&thread.thread_name),
                cgroup,
                is_group: thread.tid == 0 && thread.began_ns != 0,
            });
            self.ids.insert(key, id);
            id
        })
    }

    /// Forgets those that have not come up since the last call.
    pub fn keep_recent(&mut self, in_use: &mut InUse, interner: &mut Interner) {
        self.ids.rotate();
        in_use.threads.extend(self.ids.values());
        self.cgroups.keep_recent(in_use);
        let named = self.cgroups.identify_again(interner);
        self.ids.retain(|thread| !named.contains(&thread.cgroup));
    }

    pub fn evict(&mut self, interner: &Interner) {
        if interner.thread_count() - self.count_at_rotation > THREADS_IN_GENERATION {
            self.count_at_rotation = interner.thread_count();
            self.ids.rotate();
        }
    }
}
