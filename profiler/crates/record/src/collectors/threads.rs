//! What collectors need to tell threads apart, and to read their snapshots.

use hotwait_common::account::Window;
use hotwait_common::message::{Snapshot, ThreadInfo, snapshot};

/// A thread that this many sweeps in a row have ended without seeing is gone.
pub const SWEEPS_UNTIL_GONE: u32 = 2;

/// Tells apart the threads that have had one tid, and outlasts a change of name.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct ThreadKey {
    tid: u32,
    began_ns: u64,
}

impl ThreadKey {
    pub fn of(thread: &ThreadInfo) -> Self {
        Self { tid: thread.tid, began_ns: thread.began_ns }
    }
}

pub fn has_user_code(thread: &Snapshot) -> bool {
    thread.flags & (snapshot::KERNEL_THREAD | snapshot::LAST) == 0
}

/// Whether the snapshot is consistent, and of a thread that is being recorded.
pub fn is_recorded(snapshot: &Snapshot, window: Window) -> bool {
    snapshot.flags & (snapshot::DORMANT | snapshot::TORN) == 0
        && snapshot.time_ns >= window.start_ns
        && snapshot.thread.began_ns < window.stop_ns
}
