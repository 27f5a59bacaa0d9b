//! Threads' totals. Each row counts from its thread's start or its file's, so leaving one out keeps the sums
//! exact and only books their time later. The busiest threads are written in each interval, and the others
//! as they add up.

use super::threads::{INTERVALS_AFTER_END, ThreadKey, Threads};
use hotwait_capture::ThreadId;
use hotwait_capture::schema::{ThreadState, Totals};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

/// After a quiet of this length, its end is written too, or what follows would be spread over it.
const QUIET_NS: u64 = 60_000_000_000;

/// The totals in it are the recorder's, which count from the thread's start.
#[derive(Default)]
struct Entry {
    /// At the file's start.
    base: Totals,
    written: Option<Totals>,
    /// The first and the last since then.
    unwritten: Option<[Totals; 2]>,
    is_group: bool,
    /// Of a group that gets no more threads.
    is_closed: bool,
    /// Without the scheduler's probes, a thread's totals come once more when its exit is complete.
    intervals_ended: usize,
}

#[derive(Default)]
pub struct TotalsBuffer {
    entries: BTreeMap<ThreadKey, Entry>,
    /// What each short-lived thread has added to its group, in this interval and in the one before.
    members: [BTreeMap<ThreadKey, Totals>; 2],
    file_start_ns: u64,
    has_waits: bool,
}

impl TotalsBuffer {
    /// All must have been taken. Each living thread gets a row at the start, which says that it is there.
    pub fn begin_file(&mut self, start_ns: u64, has_waits: bool) {
        (self.file_start_ns, self.has_waits) = (start_ns, has_waits);
        self.entries.retain(|_, entry| !entry.is_group);
        for entry in self.entries.values_mut() {
            entry.base = entry.written.unwrap_or_default().at(start_ns);
            if entry.base.state() != ThreadState::Ended {
                (entry.written, entry.unwritten) = (None, Some([entry.base; 2]));
            }
        }
    }

    pub fn add(&mut self, recorded: Vec<Totals>, times: &Range<u64>, threads: &mut Threads) {
        self.members = [BTreeMap::new(), std::mem::take(&mut self.members[0])];
        for totals in recorded {
            let thread = threads.resolve(totals.thread_id());
            let is_member = thread.0 != totals.thread;
            if is_member && totals.state() != ThreadState::Ended {
                continue;
            }
            let gain =
                is_member.then(|| self.gain_of_member(threads.key(totals.thread_id()), totals));
            let entry = self.entries.entry(threads.key(thread)).or_default();
            let mut pair = [totals; 2];
            if let Some(gain) = gain {
                let empty = Totals {
                    thread: thread.0,
                    from_ns: times.start,
                    state: ThreadState::Ended.into(),
                    ..Totals::default()
                };
                let before =
                    entry.unwritten.map(|[_, last]| last).or(entry.written).unwrap_or(empty);
                let peak_rss_bytes = before.peak_rss_bytes.max(gain.peak_rss_bytes);
                pair = [
                    Totals { time_ns: times.start, ..before },
                    Totals {
                        time_ns: times.end,
                        peak_rss_bytes,
                        ..before.combine(gain, u64::saturating_add)
                    },
                ];
            }
            entry.is_group = is_member;
            entry.unwritten = Some([entry.unwritten.map_or(pair[0], |[first, _]| first), pair[1]]);
        }
        for group in &threads.closed {
            self.entries
                .get_mut(&threads.key(*group))
                .into_iter()
                .for_each(|it| it.is_closed = true);
        }
    }

    /// Those that can't wait, and the `most` busiest, as the file has them.
    pub fn take(&mut self, most: usize) -> Vec<Totals> {
        let mut entries: Vec<(u64, &mut Entry)> =
            self.entries.values_mut().filter_map(|entry| Some((entry.urgency()?, entry))).collect();
        entries.sort_by_key(|(urgency, _)| Reverse(*urgency));
        let urgent = entries.partition_point(|(urgency, _)| *urgency == u64::MAX);
        let mut taken = Vec::new();
        for (_, entry) in entries.into_iter().take(urgent.max(most)) {
            let Some([first, last]) = entry.unwritten.take() else { continue };
            let was_quiet =
                entry.written.is_some_and(|it| first.time_ns.saturating_sub(it.time_ns) > QUIET_NS);
            let rows = (was_quiet && first != last).then_some(first).into_iter().chain([last]);
            taken.extend(rows.map(|it| entry.in_file(it, self.file_start_ns, self.has_waits)));
            entry.written = Some(last);
        }
        self.entries.retain(|_, entry| {
            let has_ended = entry.written.is_some_and(|it| it.state() == ThreadState::Ended);
            entry.intervals_ended += usize::from(has_ended && !entry.is_group);
            !entry.is_closed && entry.intervals_ended <= INTERVALS_AFTER_END
        });
        taken
    }

    /// Those that later rows may name.
    pub fn threads(&self) -> impl Iterator<Item = ThreadId> {
        let rows = self
            .entries
            .values()
            .flat_map(|it| it.unwritten.into_iter().flatten().chain(it.written));
        rows.map(|it| it.thread_id())
    }

    fn gain_of_member(&mut self, key: ThreadKey, totals: Totals) -> Totals {
        let totals = Totals { summed_ns: (totals.time_ns - totals.from_ns).max(1), ..totals };
        // The recorder may report the end of a thread that is forgotten already.
        let before = self.members[0].insert(key, totals).or_else(|| self.members[1].remove(&key));
        totals.combine(before.filter(|_| key != (0, 0)).unwrap_or_default(), u64::saturating_sub)
    }
}

impl Entry {
    /// `None` if there is nothing to write.
    fn urgency(&self) -> Option<u64> {
        let ([_, last], written) = (self.unwritten?, self.written.unwrap_or_default());
        // A reader takes a thread to stay in the state that was written last.
        let cannot_wait = self.written.is_none()
            || self.is_closed
            || !self.is_group
                && (last.state() == ThreadState::Ended || written.state() != ThreadState::Blocked);
        let busy_ns = |it: &Totals| it.running_ns + it.runnable_ns;
        Some(if cannot_wait { u64::MAX } else { busy_ns(&last).saturating_sub(busy_ns(&written)) })
    }

    fn in_file(&self, totals: Totals, start_ns: u64, has_waits: bool) -> Totals {
        let [from_ns, time_ns] =
            [totals.from_ns, totals.time_ns].map(|ns| ns.saturating_sub(start_ns));
        let mut row = Totals { from_ns, time_ns, ..totals.combine(self.base, u64::saturating_sub) };
        // The base is from a moment before the file's start, in which the thread's state may have changed.
        if !self.is_group {
            row.running_ns = row.running_ns.min(time_ns - from_ns);
            row.runnable_ns = row.runnable_ns.min(time_ns - from_ns - row.running_ns);
            row.blocked_ns =
                if has_waits { time_ns - from_ns - row.running_ns - row.runnable_ns } else { 0 };
        }
        row
    }
}
