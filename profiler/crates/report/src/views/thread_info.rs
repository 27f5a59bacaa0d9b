//! A thread, as the tables of waits name it.

use crate::model::{Profile, thread_name};
use hotwait_capture::ThreadId;
use serde::Serialize;

#[derive(Serialize)]
pub struct ThreadInfo {
    pub pid: u32,
    pub tid: u32,
    pub comm: String,
}

impl ThreadInfo {
    pub fn of(profile: &Profile, thread: ThreadId) -> Self {
        let thread = profile.thread(thread);
        Self { pid: thread.pid, tid: thread.tid, comm: thread_name(thread) }
    }

    pub fn label(&self) -> String {
        format!("{} ({})", self.comm, self.tid)
    }
}
