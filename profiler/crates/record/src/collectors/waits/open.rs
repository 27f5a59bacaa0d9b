//! The waits that a sweep found still going on.
//!
//! An open wait is written once, and lasts until a closed one with the same start replaces it. So
//! an idle thread costs nothing for each further second, and a killed recorder leaves it counted.

use super::super::threads::{SWEEPS_UNTIL_GONE, ThreadKey};
use super::tally::Tally;
use crate::capture::CaptureBuilder;
use crate::generational::GenerationalMap;
use hotwait_capture::schema::Wait;
use hotwait_common::message::{Snapshot, snapshot};
use rustc_hash::FxHashMap;

struct OpenWait {
    start_ns: u64,
    /// Up to when it was last seen to go on.
    length_ns: u64,
    /// As it was written, once its stack was ready; and whether that stack is incomplete.
    written: Option<(Wait, bool)>,
    /// Sweeps that have ended since it was last seen to go on.
    sweeps_missed: u32,
}

#[derive(Default)]
pub struct OpenWaits {
    /// Both a sweep and the thread's own probe may report a wait: the first one counts.
    closed_until_ns: GenerationalMap<ThreadKey, u64>,
    open: FxHashMap<ThreadKey, OpenWait>,
}

impl OpenWaits {
    /// For every wait that is reported, open or not. Returns false if it has been closed before.
    pub fn admit(
        &mut self,
        thread: ThreadKey,
        &Wait { start_ns, length_ns, is_open, .. }: &Wait,
        tally: &mut Tally,
        capture: &mut CaptureBuilder,
    ) -> bool {
        let closed_until_ns = self.closed_until_ns.get(&thread).unwrap_or(0);
        if start_ns < closed_until_ns {
            return false;
        }
        self.closed_until_ns
            .insert(thread, if is_open { closed_until_ns } else { start_ns + length_ns });
        if let Some(earlier) = self.open.remove(&thread).filter(|open| open.start_ns != start_ns) {
            earlier.close_unreported(tally, capture);
        }
        if is_open {
            self.open
                .insert(thread, OpenWait { start_ns, length_ns, written: None, sweeps_missed: 0 });
        }
        true
    }

    /// Unless it has been closed while its stack was being finished.
    pub fn write(
        &mut self,
        thread: ThreadKey,
        wait: Wait,
        is_incomplete: bool,
        capture: &mut CaptureBuilder,
    ) {
        if let Some(open) = self.open.get_mut(&thread).filter(|it| it.start_ns == wait.start_ns) {
            open.written = Some((wait, is_incomplete));
            capture.chunk().waits.push(wait);
        }
    }

    pub fn written_of(&self, thread: ThreadKey) -> Option<Wait> {
        Some(self.open.get(&thread)?.written?.0)
    }

    pub fn written(&self) -> impl Iterator<Item = Wait> {
        self.open.values().filter_map(|it| Some(it.written?.0))
    }

    /// Notes whether the thread's open wait still goes on.
    pub fn update(&mut self, found: &Snapshot, tally: &mut Tally, capture: &mut CaptureBuilder) {
        let thread = ThreadKey::of(&found.thread);
        if found.flags & snapshot::LAST != 0 {
            self.closed_until_ns.remove(&thread);
        } else {
            self.closed_until_ns.renew(&thread);
        }
        if let Some(open) = self.open.get_mut(&thread)
            && capture.time(found.times.since_ns) == open.start_ns
        {
            open.length_ns = capture.time(found.time_ns).saturating_sub(open.start_ns);
            open.sweeps_missed = 0;
        }
        if found.flags & snapshot::LEFT != 0
            && let Some(open) = self.open.remove(&thread)
        {
            open.close(tally, capture);
        }
    }

    /// A wait that has ended unreported, because the ring was full, is closed where it was last seen.
    pub fn end_sweep(&mut self, tally: &mut Tally, capture: &mut CaptureBuilder) {
        let missed = self.open.extract_if(|_, open| {
            open.sweeps_missed += 1;
            open.sweeps_missed > SWEEPS_UNTIL_GONE
        });
        for (thread, open) in missed {
            if let Some(closed_ns) = self.closed_until_ns.get(&thread) {
                self.closed_until_ns
                    .insert(thread, (open.start_ns + open.length_ns).max(closed_ns));
            }
            open.close_unreported(tally, capture);
        }
        // A thread's end may go unreported too.
        self.closed_until_ns.rotate();
    }

    /// Those that lasted to the recording's end stay open.
    pub fn flush(&mut self, tally: &mut Tally, capture: &mut CaptureBuilder) {
        let end_ns = capture.time(u64::MAX);
        for (_, open) in self.open.drain() {
            if open.start_ns + open.length_ns < end_ns {
                open.close_unreported(tally, capture);
            } else if let Some((_, is_incomplete)) = open.written {
                tally.count(open.length_ns, is_incomplete);
            }
        }
    }
}

impl OpenWait {
    fn close_unreported(&self, tally: &mut Tally, capture: &mut CaptureBuilder) {
        tally.rescued_ns += self.written.map_or(0, |_| self.length_ns);
        self.close(tally, capture);
    }

    fn close(&self, tally: &mut Tally, capture: &mut CaptureBuilder) {
        if let Some((wait, is_incomplete)) = self.written {
            let closed = Wait { is_open: false, length_ns: self.length_ns, ..wait };
            tally.write(closed, is_incomplete, capture);
        }
    }
}
