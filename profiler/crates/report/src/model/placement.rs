//! Where in time a weight lies. It is spread evenly, except that a sum of thinned waits keeps out of the
//! waits of its thread whose times are known: a thread waits only once at a time.

use super::arithmetic::overlap;
use super::profile::Profile;
use hotwait_capture::scaled;
use hotwait_capture::schema::Wait;
use rustc_hash::FxHashMap;
use std::cell::OnceCell;
use std::ops::Range;

/// By thread, in order and apart from each other.
#[derive(Default)]
pub struct TakenTimes(OnceCell<FxHashMap<(u32, u64), Vec<Taken>>>);

struct Taken {
    times: Range<u64>,
    /// The length of all earlier ones.
    before_ns: u64,
}

/// The default is even throughout.
#[derive(Clone, Copy, Default)]
pub struct Placement<'a>(&'a [Taken]);

impl Placement<'_> {
    /// Of a weight that lies in `times`, the part before `time_ns`.
    pub fn before(self, ns: u64, times: &Range<u64>, time_ns: u64) -> u64 {
        let time_ns = time_ns.min(times.end).max(times.start);
        let [start, cut, end] = [times.start, time_ns, times.end].map(|it| self.free_before(it));
        if start < end {
            scaled(ns, cut - start, end - start)
        } else {
            scaled(ns, time_ns - times.start, times.end - times.start)
        }
    }

    fn free_before(self, time_ns: u64) -> u64 {
        let begun = &self.0[..self.0.partition_point(|it| it.times.start < time_ns)];
        let taken_ns = |it: &Taken| it.before_ns + (it.times.end.min(time_ns) - it.times.start);
        time_ns - begun.last().map_or(0, taken_ns)
    }
}

/// A sum of just one wait spans that wait and no more.
pub fn has_known_times(wait: &Wait) -> bool {
    wait.span_ns == 0 || wait.span_ns == wait.length_ns && !wait.is_of_tasks()
}

impl Profile {
    pub(super) fn placement_of(&self, wait: &Wait) -> Placement<'_> {
        // An agent's rows mix the waits of many threads.
        let is_summed = self.capture.span_of(wait.thread_id()).recording.is_summed;
        if has_known_times(wait) || is_summed || wait.is_of_tasks() {
            return Placement::default();
        }
        let all = self.taken_times.0.get_or_init(|| self.find_taken_times());
        Placement(all.get(&self.identity_of(wait.thread_id())).map_or(&[], Vec::as_slice))
    }

    /// The part of `amount`, which is spread evenly over `times`, that falls in the range.
    pub(crate) fn share_in_range(&self, amount: u64, times: Range<u64>) -> u64 {
        self.placed_in_range(amount, times, Placement::default)
    }

    /// The time that it stands for inside the range.
    pub(super) fn weight_in_range(&self, wait: &Wait) -> u64 {
        self.placed_in_range(wait.weight_ns(), wait.times(), || self.placement_of(wait))
    }

    /// Only what the range cuts needs its placement.
    fn placed_in_range<'a>(
        &self,
        amount: u64,
        times: Range<u64>,
        placement: impl FnOnce() -> Placement<'a>,
    ) -> u64 {
        if self.range.start <= times.start && times.end <= self.range.end {
            return amount;
        }
        if overlap(times.clone(), &self.range).is_empty() {
            return 0;
        }
        let placement = placement();
        let before = |time_ns| placement.before(amount, &times, time_ns);
        before(self.range.end) - before(self.range.start)
    }

    fn find_taken_times(&self) -> FxHashMap<(u32, u64), Vec<Taken>> {
        let mut all = FxHashMap::<_, Vec<Taken>>::default();
        for wait in self.capture.waits.iter().filter(|it| has_known_times(it)) {
            let taken = Taken { times: wait.times(), before_ns: 0 };
            all.entry(self.identity_of(wait.thread_id())).or_default().push(taken);
        }
        for of_thread in all.values_mut() {
            of_thread.sort_unstable_by_key(|it| it.times.start);
            let (mut end_ns, mut before_ns) = (0, 0);
            for it in of_thread {
                *it = Taken { times: overlap(it.times.clone(), &(end_ns..u64::MAX)), before_ns };
                (end_ns, before_ns) = (it.times.end, before_ns + (it.times.end - it.times.start));
            }
        }
        all
    }
}
