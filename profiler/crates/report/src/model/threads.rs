//! Each thread's exact totals, for any time range of the recording.

use super::arithmetic::overlap;
use super::focus::Focus;
use super::profile::Profile;
use super::step_function::StepFunction;
use super::usage::Usage;
use hotwait_capture::schema::{Thread, ThreadState, Totals};
use hotwait_capture::{ThreadId, scaled};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// A pid, and the serial number of the leader that had it.
pub type ProcessKey = (u32, u64);

/// Tells the users of one pid apart.
pub struct Leaders(BTreeSet<ProcessKey>);

impl Leaders {
    pub fn of<'a>(threads: impl Iterator<Item = &'a Thread>) -> Self {
        Self(threads.filter(|it| it.pid == it.tid).map(|it| (it.pid, it.serial)).collect())
    }

    pub fn of_thread(&self, thread: &Thread) -> ProcessKey {
        self.at(thread.pid, thread.serial)
    }

    /// The last to have the pid when the thread with this serial number began.
    pub fn at(&self, pid: u32, serial: u64) -> ProcessKey {
        let before = self.0.range((pid, 0)..=(pid, serial)).next_back();
        before.or(self.0.range((pid, 0)..=(pid, u64::MAX)).next()).copied().unwrap_or((pid, 0))
    }
}

/// One thread's entries, in order of time. There is at least one.
pub struct ThreadSeries<'a> {
    /// Under its last names, in the last cgroup that passes the filters.
    pub thread: ThreadId,
    pub is_selected: bool,
    /// Whether its waits were recorded throughout.
    pub has_waits: bool,
    /// The times that it spent in the cgroups that pass the filters, each under its last names there.
    pub cgroup_spans: Vec<(ThreadId, Range<u64>)>,
    entries: Vec<&'a Totals>,
    end_ns: u64,
    identity: (u32, u64),
    focus: &'a Focus,
}

impl ThreadSeries<'_> {
    /// Exact at the times of its entries, and spread evenly between them.
    pub fn between(&self, times: Range<u64>) -> Usage {
        self.up_to(times.end).combine(self.up_to(times.start), u64::saturating_sub)
    }

    /// As [`ThreadSeries::between`], for only what passes the filters.
    pub fn shown_between(&self, times: Range<u64>) -> Usage {
        self.focus.narrow(self.identity, &times, self.in_cgroups_between(&times))
    }

    /// Its shown CPU time, which here is negative where more was sampled in excluded stacks than it ran.
    /// Unlike that of [`ThreadSeries::shown_between`], it adds up over ranges.
    pub fn running_balance_ns(&self, times: Range<u64>) -> i64 {
        match self.focus.excluded_running_ns(self.identity, &times) {
            Some(ns) => (self.in_cgroups_between(&times).running_ns as f64 - ns).round() as i64,
            None => self.shown_between(times).running_ns as i64,
        }
    }

    fn in_cgroups_between(&self, times: &Range<u64>) -> Usage {
        let parts =
            self.cgroup_spans.iter().map(|(_, span)| self.between(overlap(span.clone(), times)));
        parts.fold(Usage::default(), |sum, part| sum.combine(part, u64::saturating_add))
    }

    /// The times between which [`ThreadSeries::shown_between`] grows evenly, in no order.
    pub fn breakpoints(&self) -> impl Iterator<Item = u64> {
        let narrowed = self.focus.times.get(&self.identity).into_iter().flatten();
        self.intervals().map(|it| it.end).chain(narrowed.flat_map(StepFunction::times))
    }

    /// The time range in which it did anything.
    pub fn active(&self) -> Range<u64> {
        let last = self.entries[self.entries.len() - 1];
        let end_ns = if last.state() == ThreadState::Running { self.end_ns } else { last.time_ns };
        self.entries[0].from_ns..end_ns
    }

    /// From when it was first followed until it ended, or the capture did.
    pub fn life(&self) -> Range<u64> {
        let end_ns = if self.has_ended() {
            self.entries[self.entries.len() - 1].time_ns
        } else {
            self.end_ns
        };
        self.entries[0].from_ns..end_ns
    }

    pub fn has_ended(&self) -> bool {
        self.entries[self.entries.len() - 1].state() == ThreadState::Ended
    }

    pub fn parent_pid(&self) -> u32 {
        self.entries[0].parent_pid
    }

    pub fn creator_tid(&self) -> u32 {
        self.entries[0].creator_tid
    }

    /// The intervals over each of which its time is spread evenly.
    pub fn intervals(&self) -> impl Iterator<Item = Range<u64>> {
        let mut start_ns = self.entries[0].from_ns;
        let ends = self.entries.iter().map(|entry| entry.time_ns).chain([self.life().end]);
        ends.map(move |end_ns| std::mem::replace(&mut start_ns, end_ns)..end_ns)
            .filter(|it| !it.is_empty())
    }

    /// As first seen at or after the time.
    pub fn peak_rss_bytes(&self, time_ns: u64) -> u64 {
        let index = self.entries.partition_point(|entry| entry.time_ns < time_ns);
        self.entries[index.min(self.entries.len() - 1)].peak_rss_bytes
    }

    fn up_to(&self, time_ns: u64) -> Usage {
        let time_ns = time_ns.min(self.end_ns);
        let index = self.entries.partition_point(|entry| entry.time_ns <= time_ns);
        let (before_ns, used) = match index.checked_sub(1) {
            Some(before) => (self.entries[before].time_ns, Usage::of(self.entries[before])),
            None if time_ns <= self.entries[0].from_ns => return Usage::default(),
            None => (self.entries[0].from_ns, Usage::default()),
        };
        let since_ns = time_ns - before_ns;
        if let Some(after) = self.entries.get(index) {
            let part = |amount| scaled(amount, since_ns, after.time_ns - before_ns);
            return used.combine(Usage::of(after), |from, to| match to.checked_sub(from) {
                Some(gain) => from + part(gain),
                None => from - part(from - to),
            });
        }
        Usage::of(&self.entries[index - 1].at(time_ns))
    }
}

impl Profile {
    pub(crate) fn thread_series(&self) -> impl Iterator<Item = ThreadSeries<'_>> {
        let mut by_thread = BTreeMap::<_, Vec<&Totals>>::new();
        for totals in &self.capture.totals {
            by_thread.entry(self.identity_of(totals.thread_id())).or_default().push(totals);
        }
        by_thread.into_iter().filter_map(|(identity, mut entries)| {
            entries.sort_by_key(|entry| entry.time_ns);
            let cgroup = |entry: &Totals| self.thread(entry.thread_id()).cgroup;
            let (mut cgroup_spans, mut start_ns) = (Vec::new(), 0);
            let mut all = entries.chunk_by(|a, b| cgroup(a) == cgroup(b)).peekable();
            while let Some(span) = all.next() {
                let last = span.last()?;
                let end_ns = all.peek().map_or(u64::MAX, |_| last.time_ns);
                if span.iter().any(|entry| self.is_selected(entry.thread_id())) {
                    cgroup_spans.push((last.thread_id(), start_ns..end_ns));
                }
                start_ns = end_ns;
            }
            let thread =
                cgroup_spans.last().map_or(entries.last()?.thread_id(), |(thread, _)| *thread);
            let span_of = |entry: &Totals| self.capture.span_of(entry.thread_id());
            Some(ThreadSeries {
                thread,
                has_waits: entries.iter().all(|it| span_of(it).recording.has_waits),
                end_ns: span_of(entries.last()?).times.end,
                is_selected: !cgroup_spans.is_empty() && self.focus.keeps_thread(identity),
                cgroup_spans,
                entries,
                identity,
                focus: &self.focus,
            })
        })
    }
}
