//! Keeping the memory of an agent's recording level. What has not come up for a generation is forgotten.

use super::Recorder;
use crate::capture::InUse;
use anyhow::Result;

/// It is that many chunks, or fewer where they bring very many stacks.
const CHUNKS_IN_GENERATION: u32 = 10;
/// No chunk defines as many as are left after these.
const MOST_IDS: u32 = u32::MAX / 4 * 3;

impl Recorder {
    /// Once in each chunk. Returns whether a generation has ended.
    pub(super) fn evict_stacks(&mut self) -> bool {
        self.chunks_in_generation += 1;
        let is_endless = self.cx.sink.endless().is_some();
        let is_due = is_endless && self.chunks_in_generation >= CHUNKS_IN_GENERATION;
        self.cx.stacks.evict(is_due, &mut self.cx.capture.interner, &mut self.cx.tracker)
            && is_endless
    }

    /// Call this when a chunk has just been written, so that all ids are either written or held.
    pub(super) fn forget_unused(&mut self) -> Result<()> {
        self.chunks_in_generation = 0;
        let (cx, mut in_use) = (&mut self.cx, InUse::default());
        let modules = cx.tracker.forget_executables(|module| self.symbolizer.awaits(module));
        cx.capture.files.forget(&modules);
        self.collectors.iter().for_each(|it| it.mark(&mut in_use));
        in_use.locations.extend(cx.stacks.held_locations());
        cx.tracker.managed.keep_recent(&mut in_use);
        cx.capture.keep_only(&mut in_use);
        cx.tracker.jit.keep_only(&in_use);
        cx.sink.endless().into_iter().for_each(|it| it.keep_only(&in_use));
        cx.backend.probes().map_or(Ok(()), |it| it.forget_cgroups())
    }

    /// Ids are never used twice, and they have 32 bits.
    pub(super) fn has_ids_left(&self) -> bool {
        let interner = &self.cx.capture.interner;
        let counts =
            [interner.stacks().kept().end.0, interner.location_count(), interner.thread_count()];
        counts.iter().all(|count| *count < MOST_IDS)
    }
}
