//! Threads' totals. Each row counts from its thread's start, so leaving one out keeps the sums exact and
//! only books their time later. The busiest threads are written in each interval, and the others as they add up.

use super::threads::{ThreadKey, Threads};
use hotwait_capture::schema::{ThreadState, Totals};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::ops::Range;

/// After a quiet of this length, its end is written too, or what follows would be spread over it.
const QUIET_NS: u64 = 60_000_000_000;

#[derive(Default)]
struct Entry {
    written: Option<Totals>,
    /// The first and the last since then.
    unwritten: Option<[Totals; 2]>,
    /// Of a group that gets no more threads.
    is_closed: bool,
}

#[derive(Default)]
pub struct TotalsBuffer(FxHashMap<ThreadKey, Entry>);

impl TotalsBuffer {
    pub fn add(&mut self, recorded: Vec<Totals>, times: &Range<u64>, threads: &mut Threads) {
        for totals in recorded {
            let thread = threads.resolve(totals.thread_id());
            let is_member = thread.0 != totals.thread;
            if is_member && totals.state() != ThreadState::Ended {
                continue;
            }
            let entry = self.0.entry(threads.key(thread)).or_default();
            let mut pair = [totals; 2];
            if is_member {
                let empty = Totals {
                    thread: thread.0,
                    from_ns: times.start,
                    state: ThreadState::Ended.into(),
                    ..Totals::default()
                };
                let before =
                    entry.unwritten.map(|[_, last]| last).or(entry.written).unwrap_or(empty);
                pair = [
                    Totals { time_ns: times.start, ..before },
                    Totals { time_ns: times.end, ..sum(before, totals) },
                ];
            }
            entry.unwritten = Some([entry.unwritten.map_or(pair[0], |[first, _]| first), pair[1]]);
        }
        for group in &threads.closed {
            self.0.entry(threads.key(*group)).or_default().is_closed = true;
        }
    }

    /// Those that can't wait, and the `most` busiest.
    pub fn take(&mut self, most: usize) -> Vec<Totals> {
        let busy_ns = |it: &Totals| it.running_ns + it.runnable_ns;
        let urgency = |entry: &Entry| {
            let ([_, last], written) = (entry.unwritten?, entry.written.unwrap_or_default());
            // A reader takes a thread to stay in the state that was written last.
            let cannot_wait = entry.written.is_none()
                || entry.is_closed
                || last.summed_ns == 0
                    && (last.state() == ThreadState::Ended
                        || written.state() != ThreadState::Blocked);
            Some(if cannot_wait {
                u64::MAX
            } else {
                busy_ns(&last).saturating_sub(busy_ns(&written))
            })
        };
        let mut entries: Vec<(u64, &mut Entry)> =
            self.0.values_mut().filter_map(|entry| Some((urgency(entry)?, entry))).collect();
        entries.sort_by_key(|(urgency, _)| Reverse(*urgency));
        let urgent = entries.partition_point(|(urgency, _)| *urgency == u64::MAX);
        let mut taken = Vec::new();
        for (_, entry) in entries.into_iter().take(urgent.max(most)) {
            let Some([first, last]) = entry.unwritten.take() else { continue };
            let was_quiet =
                entry.written.is_some_and(|it| first.time_ns.saturating_sub(it.time_ns) > QUIET_NS);
            taken.extend((was_quiet && first != last).then_some(first).into_iter().chain([last]));
            entry.written = Some(last);
        }
        self.0.retain(|_, entry| {
            let goes_on = |it: Totals| it.state() != ThreadState::Ended || it.summed_ns != 0;
            !entry.is_closed && entry.written.is_none_or(goes_on)
        });
        taken
    }
}

/// A group's totals, with those of one more of its threads.
fn sum(group: Totals, member: Totals) -> Totals {
    let both = |field: fn(&Totals) -> u64| field(&group) + field(&member);
    Totals {
        summed_ns: group.summed_ns + (member.time_ns - member.from_ns).max(1),
        running_ns: both(|it| it.running_ns),
        runnable_ns: both(|it| it.runnable_ns),
        blocked_ns: both(|it| it.blocked_ns),
        discarded_ns: both(|it| it.discarded_ns),
        probe_ns: both(|it| it.probe_ns),
        user_ticks_ns: both(|it| it.user_ticks_ns),
        system_ticks_ns: both(|it| it.system_ticks_ns),
        minor_faults: both(|it| it.minor_faults),
        major_faults: both(|it| it.major_faults),
        voluntary_switches: both(|it| it.voluntary_switches),
        involuntary_switches: both(|it| it.involuntary_switches),
        read_bytes: both(|it| it.read_bytes),
        written_bytes: both(|it| it.written_bytes),
        disk_read_bytes: both(|it| it.disk_read_bytes),
        disk_written_bytes: both(|it| it.disk_written_bytes),
        peak_rss_bytes: group.peak_rss_bytes.max(member.peak_rss_bytes),
        ..group
    }
}
