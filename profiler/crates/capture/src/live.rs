//! A capture that is read as it is recorded, and keeps only its latest events.

use crate::Capture;
use crate::schema::{Chunk, ThreadState, Totals};
use anyhow::Result;
use rustc_hash::FxHashMap;

impl Capture {
    /// Adds a chunk, and forgets what ended more than `kept_ns` before it.
    pub fn advance(&mut self, chunk: Chunk, kept_ns: u64) -> Result<()> {
        self.append(chunk)?;
        self.close_open_waits();
        let from_ns = self.end_ns.saturating_sub(kept_ns);
        self.samples.retain(|it| it.end_ns >= from_ns);
        self.waits.retain(|it| it.times().end >= from_ns);
        self.causes.retain(|it| it.groups.iter().any(|it| it.times().end >= from_ns));
        self.runs.retain(|it| it.start_ns + it.length_ns >= from_ns);
        self.health_log.retain(|it| it.end_ns >= from_ns);

        // Totals run on from a thread's start, so its last earlier ones stay while it lives.
        let identity = |totals: &Totals| {
            let thread = &self.threads[totals.thread_id().index()];
            (thread.tid, thread.serial)
        };
        let mut last_earlier = FxHashMap::default();
        for it in self.totals.iter().filter(|it| it.time_ns < from_ns) {
            let last_ns = last_earlier.entry(identity(it)).or_default();
            *last_ns = it.time_ns.max(*last_ns);
        }
        self.totals.retain(|it| {
            it.time_ns >= from_ns
                || it.state() != ThreadState::Ended && last_earlier[&identity(it)] == it.time_ns
        });
        Ok(())
    }

    /// Later chunks may refer to any of these, so they are never forgotten.
    pub fn definitions(&self) -> usize {
        const STACKS_IN_SIZE_OF_THREAD: usize = 16;
        self.stacks.len() + STACKS_IN_SIZE_OF_THREAD * (self.threads.len() + self.locations.len())
    }
}
